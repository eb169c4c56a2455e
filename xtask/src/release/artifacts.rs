//! The files of a release, and the registry that they go to.

use std::path::PathBuf;

use crate::{dist, workspace::VERSION};

pub const IMAGE: &str = "-image.tar";
/// Not the name that Helm chooses, which the npm package has.
pub const PACKAGED_CHART: &str = "-chart.tgz";
pub const SBOM: &str = ".cdx.json";
pub const PROVENANCE: &str = ".intoto.json";

pub fn file(suffix: &str) -> PathBuf {
    dist::dir().join(format!("readguard-{VERSION}{suffix}"))
}

#[derive(clap::Args)]
pub struct ImageRegistry {
    /// Where the image goes, such as ghcr.io/OWNER/NAME; the chart goes to charts/readguard under it
    #[arg(long, value_parser = |name: &str| anyhow::Ok(name.to_lowercase()))]
    pub repository: String,
}

impl ImageRegistry {
    pub fn image(&self) -> String {
        format!("{}:{VERSION}", self.repository)
    }

    pub fn charts(&self) -> String {
        format!("oci://{}/charts", self.repository)
    }

    /// The flag for Helm and ORAS to go without TLS, which only a registry on loopback may.
    pub fn flags(&self) -> Option<&'static str> {
        let host = self.repository.split([':', '/']).next();
        matches!(host, Some("localhost" | "127.0.0.1")).then_some("--plain-http")
    }
}
