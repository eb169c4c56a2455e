//! `release`: all that a tag publishes. `.github/workflows/release.yml` calls these steps.

mod provenance;
mod publish;
mod sbom;

use std::{
    fs,
    path::PathBuf,
    process::{Command, ExitCode},
};

use anyhow::{Result, ensure};
pub use publish::{ATTACHMENTS, oras};

use crate::{
    cargo,
    chart::{CHART, Helm},
    dist::{self, Dist, VERSION},
    image::{self, oci},
    process::CommandExt,
};

const IMAGE: &str = "-image.tar";
/// Helm chooses this name.
const PACKAGED_CHART: &str = ".tgz";
const SBOM: &str = ".cdx.json";
const PROVENANCE: &str = ".intoto.json";

#[derive(clap::Subcommand)]
pub enum Release {
    /// Write the binaries, packages, image, chart, SBOM, provenance and checksums to target/dist
    Build {
        /// The git tag, which must be `v` and the workspace's version
        #[arg(long)]
        tag: String,
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        dist: Dist,
    },
    /// Push the image and the chart of the last build, with Docker's stored credentials
    Publish(Place),
}

#[derive(Clone, clap::Args)]
pub struct Place {
    /// Where the image goes, such as ghcr.io/OWNER/NAME; the chart goes to charts/readguard under it
    #[arg(long, value_parser = |name: &str| anyhow::Ok(name.to_lowercase()))]
    pub repository: String,
}

impl Place {
    pub fn image(&self) -> String {
        format!("{}:{VERSION}", self.repository)
    }

    pub fn charts(&self) -> String {
        format!("oci://{}/charts", self.repository)
    }

    /// For Helm and ORAS. Only a registry on loopback goes without TLS.
    pub fn flags(&self) -> Option<&'static str> {
        let host = self.repository.split([':', '/']).next();
        matches!(host, Some("localhost" | "127.0.0.1")).then_some("--plain-http")
    }
}

impl Release {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Build { tag, place, dist } => build(&tag, &place, &dist)?,
            Self::Publish(place) => publish::run(&place)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn file(suffix: &str) -> PathBuf {
    dist::folder().join(format!("readguard-{VERSION}{suffix}"))
}

fn build(tag: &str, place: &Place, dist: &Dist) -> Result<()> {
    ensure!(
        tag == format!("v{VERSION}"),
        "the tag is {tag}, but Cargo.toml has version {VERSION}"
    );
    let commit = provenance::clean_commit()?;
    let (binaries, name) = (dist.build()?, place.image());
    let images = binaries
        .iter()
        .map(|(arch, binary)| image::of(binary, *arch, &name));
    let digest = oci::write_index(&name, &images.collect::<Result<Vec<_>>>()?, &file(IMAGE))?;
    package_chart(place)?;
    fs::write(file(SBOM), format!("{:#}\n", sbom::of(&dist.arch)?))?;
    let statement = provenance::statement(&commit, tag, &place.repository, &digest)?;
    fs::write(file(PROVENANCE), format!("{statement:#}\n"))?;
    dist::write_checksums()?;
    println!("{}", dist::folder().display());
    Ok(())
}

/// The packaged chart knows where its image is.
fn package_chart(place: &Place) -> Result<()> {
    const UNSET: &str = "repository: \"\"";
    let copy = tempfile::tempdir()?;
    Command::new("cp")
        .arg("-rT")
        .arg(cargo::workspace().join(CHART))
        .arg(copy.path())
        .run()?;
    fs::remove_dir_all(copy.path().join("ci"))?;
    let path = copy.path().join("values.yaml");
    let values = fs::read_to_string(&path)?;
    ensure!(values.contains(UNSET), "values.yaml lacks `{UNSET}`");
    fs::write(
        path,
        values.replacen(UNSET, &format!("repository: {:?}", place.repository), 1),
    )?;
    Command::new(Helm::Four.program()?)
        .arg("package")
        .arg(copy.path())
        .arg("--destination")
        .arg(dist::folder())
        .run()
}
