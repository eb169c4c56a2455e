//! `release`: all that a tag publishes. `.github/workflows/release.yml` calls these steps.

mod artifacts;
mod provenance;
pub mod publish;
mod sbom;

use std::{fs, process::Command};

use anyhow::{Result, ensure};
pub use artifacts::ImageRegistry;
use artifacts::{IMAGE, PACKAGED_CHART, PROVENANCE, SBOM, file};

use crate::{
    chart::{CHART, Helm},
    dist, host,
    image::{self, oci},
    process::CommandExt,
    workspace::{self, VERSION},
};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Write the binaries, packages, image, chart, SBOM, provenance and checksums to target/dist
    Build {
        /// The git tag, which must be `v` and the workspace's version
        #[arg(long)]
        tag: String,
        #[command(flatten)]
        registry: ImageRegistry,
        #[command(flatten)]
        dist: dist::Args,
    },
    /// Push the image and the chart of the last build, with Docker's stored credentials
    Publish(ImageRegistry),
}

impl Args {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Build {
                tag,
                registry,
                dist,
            } => build(&tag, &registry, &dist),
            Self::Publish(registry) => publish::run(&registry),
        }
    }
}

pub fn build(tag: &str, registry: &ImageRegistry, dist: &dist::Args) -> Result<()> {
    ensure!(
        tag == format!("v{VERSION}"),
        "the tag is {tag}, but Cargo.toml has version {VERSION}"
    );
    let commit = provenance::clean_commit()?;
    let (binaries, name) = (dist.build()?, registry.image());
    let images = binaries
        .iter()
        .map(|(arch, binary)| image::build(binary, *arch, &name));
    let digest = oci::write_index(&name, &images.collect::<Result<Vec<_>>>()?, &file(IMAGE))?;
    package_chart(registry)?;
    fs::write(file(SBOM), format!("{:#}\n", sbom::of(&dist.arch)?))?;
    let statement = provenance::statement(&commit, tag, &registry.repository, &digest)?;
    fs::write(file(PROVENANCE), format!("{statement:#}\n"))?;
    dist::write_checksums()?;
    println!("{}", dist::dir().display());
    Ok(())
}

/// Packages the chart with `image.repository` filled in.
fn package_chart(registry: &ImageRegistry) -> Result<()> {
    const UNSET: &str = "repository: \"\"";
    let copy = tempfile::tempdir()?;
    host::copy(&workspace::root().join(CHART).join("."), copy.path())?;
    fs::remove_dir_all(copy.path().join("ci"))?;
    let path = copy.path().join("values.yaml");
    let values = fs::read_to_string(&path)?;
    ensure!(values.contains(UNSET), "values.yaml lacks `{UNSET}`");
    fs::write(
        path,
        values.replacen(UNSET, &format!("repository: {:?}", registry.repository), 1),
    )?;
    Command::new(Helm::Four.program()?)
        .arg("package")
        .arg(copy.path())
        .arg("--destination")
        .arg(copy.path())
        .run()?;
    let packaged = copy.path().join(format!("readguard-{VERSION}.tgz"));
    fs::copy(packaged, file(PACKAGED_CHART))?;
    Ok(())
}
