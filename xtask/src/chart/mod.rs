//! `chart`: checks the Helm chart, and writes or checks the files that are derived from others.

mod alerts;
mod helm;
mod lint;
mod values_schema;

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
pub use helm::{CHART, Helm};

use crate::{
    process::CommandExt,
    product,
    workspace::{self, VERSION, read},
};

const GENERATED: &str = "# Written by `cargo xtask chart`. Do not edit.\n";
/// Files that are written by hand, and name the version.
const VERSIONED: [&str; 5] = [
    "deploy/Dockerfile",
    "deploy/cleanup.yaml",
    "deploy/compose.yaml",
    "deploy/preflight.yaml",
    "deploy/helm/readguard/Chart.yaml",
];

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and fail if a derived file is stale
    #[arg(long)]
    check: bool,
    /// Take the custom resource's schema from this binary instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let readguard = product::given_or_debug(self.binary.as_deref())?;
        let crd = Command::new(&readguard).args(["schema", "--crd"]).text()?;
        // Neither copy can be a symlink. Raw URLs and Kustomize need a real file in
        // `deploy/kubernetes`, and a chart that is copied or archived alone needs one in `crds`.
        self.derive_yaml(&format!("{CHART}/crds/readpolicies.yaml"), &crd)?;
        self.derive_yaml("deploy/kubernetes/crd.yaml", &crd)?;
        let default = read("policies/default.yaml")?;
        self.derive_yaml(&format!("{CHART}/files/default.yaml"), &default)?;

        let policy = serde_json::from_slice(&Command::new(&readguard).arg("schema").bytes()?)?;
        let schema = format!("{CHART}/values.schema.json");
        self.derive(
            &schema,
            &values_schema::with_policy(&read(&schema)?, &policy)?,
        )?;

        let mut manifests = Helm::Four.on_chart("template")?;
        manifests.args(["--set", "uninstallHook.enabled=false"]);
        self.derive_yaml("deploy/kubernetes/readguard.yaml", &manifests.text()?)?;

        for path in VERSIONED {
            ensure!(
                read(path)?.contains(VERSION),
                "{path} does not name version {VERSION}"
            );
        }
        for helm in Helm::ALL {
            lint::run(helm, &readguard)
                .with_context(|| format!("under Helm {}", helm.release()))?;
        }
        alerts::test()?;
        println!("The chart is sound, and the files derived from it are current.");
        Ok(())
    }

    fn derive_yaml(&self, path: &str, content: &str) -> Result<()> {
        self.derive(path, &format!("{GENERATED}{}\n", content.trim_end()))
    }

    fn derive(&self, path: &str, content: &str) -> Result<()> {
        if self.check {
            ensure!(
                read(path)? == content,
                "{path} is stale: run `cargo xtask chart`"
            );
            return Ok(());
        }
        Ok(fs::write(workspace::root().join(path), content)?)
    }
}
