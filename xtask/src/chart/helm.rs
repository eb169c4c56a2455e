//! The releases of Helm that the chart is checked with.

use std::{path::PathBuf, process::Command};

use anyhow::Result;

use crate::{conda, host, image, process::CommandExt, workspace};

pub const CHART: &str = "deploy/helm/readguard";

#[derive(Clone, Copy)]
pub enum Helm {
    Three,
    Four,
}

impl Helm {
    pub const ALL: [Self; 2] = [Self::Three, Self::Four];

    /// Pinned, so that the plain manifests come out the same everywhere.
    pub fn release(self) -> &'static str {
        match self {
            Self::Three => "3.19.0",
            Self::Four => "4.2.0",
        }
    }

    /// The installed Helm if it is the right release, or else conda-forge's.
    pub fn program(self) -> Result<PathBuf> {
        let release = self.release();
        if let Some(helm) = host::find("helm") {
            let mut version = Command::new(&helm);
            version.args(["version", "--template={{.Version}}"]);
            if version.text()?.trim_start_matches('v') == release {
                return Ok(helm);
            }
        }
        let package = format!("kubernetes-helm={release}");
        Ok(conda::programs(&format!("helm-{release}"), &[&package])?.join("helm"))
    }

    pub fn on_chart(self, verb: &str) -> Result<Command> {
        let mut helm = Command::new(self.program()?);
        helm.current_dir(workspace::root())
            .args([verb, CHART, "--namespace", "readguard", "--set"])
            .arg(format!("image.repository={}", image::REPOSITORY));
        Ok(helm)
    }
}
