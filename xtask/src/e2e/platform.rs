//! What `e2e` can test, and the scenarios of each.

use anyhow::{Context, Result};

use super::agents;
use crate::{process::value_name, workspace};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Platform {
    /// A cluster with containerd, and a second node that is a container, as in kind
    Kubernetes,
    /// A Docker engine with Compose
    Docker,
    /// The Debian package, under systemd
    Deb,
    /// Coding agents and their hooks, against a mock model
    Agents,
    /// A release of the last commit, pushed to a registry on loopback and pulled back
    Release,
}

impl Platform {
    /// In the order in which they run. A guest's script lists its own in `SCENARIOS`.
    pub fn scenarios(self) -> Result<Vec<String>> {
        let names = match self {
            Self::Agents => agents::NAMES.into(),
            Self::Release => String::new(),
            _ => {
                let path = format!("xtask/src/e2e/guest/{}.sh", value_name(self));
                let script = workspace::read(&path)?;
                let list =
                    (script.split_once("\nSCENARIOS=(")).and_then(|(_, rest)| rest.split_once(')'));
                list.context("the script has no SCENARIOS")?.0.to_owned()
            }
        };
        Ok(names.split_whitespace().map(str::to_owned).collect())
    }
}
