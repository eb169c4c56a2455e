//! `chart`: lints the Helm chart, and writes or checks the files that are derived from others.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use crate::dist::VERSION;
use crate::process::CommandExt;
use crate::{cargo, conda, host, image, product};

/// One release, so that the plain manifests come out the same everywhere.
const HELM: &str = "4.2.0";
const CHART: &str = "deploy/helm/readguard";
/// Turns on every optional part.
const ALL_OPTIONS: &str = "deploy/helm/readguard/ci/all-options-values.yaml";
const GENERATED: &str = "# Written by `cargo xtask chart`. Do not edit.\n";
/// Files that are written by hand, and name the version.
const VERSIONED: [&str; 4] = [
    "deploy/Dockerfile",
    "deploy/cleanup.yaml",
    "deploy/compose.yaml",
    "deploy/helm/readguard/Chart.yaml",
];
/// Each is a mistake that would leave a cluster less guarded than its operator thinks.
const REFUSED_VALUES: [&str; 7] = [
    "mode=enforcing",
    "holdUnknown=soon",
    "holdUnknown=90m",
    "holdUnkown=10s",
    "policies.empty.mode=audit",
    "policies.default.workloads[0].tag=agent",
    "image.repository=",
];

#[derive(clap::Args)]
pub struct Chart {
    /// Change nothing, and fail if a derived file is stale
    #[arg(long)]
    check: bool,
    /// Take the custom resource's schema from this binary instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

impl Chart {
    pub fn run(self) -> Result<ExitCode> {
        let readguard = self
            .binary
            .clone()
            .map_or_else(|| product::debug_binary(&[]), Ok)?;
        let crd = Command::new(&readguard).args(["schema", "--crd"]).text()?;
        self.derive(&format!("{CHART}/crds/readpolicies.yaml"), &crd)?;
        self.derive("deploy/kubernetes/crd.yaml", &crd)?;
        let default = read("policies/default.yaml")?;
        self.derive(&format!("{CHART}/files/default.yaml"), &default)?;

        let mut manifests = helm("template")?;
        manifests.args(["--set", "uninstallHook.enabled=false"]);
        self.derive("deploy/kubernetes/readguard.yaml", &manifests.text()?)?;

        lint(&readguard)?;
        println!("The chart is sound, and the files derived from it are current.");
        Ok(ExitCode::SUCCESS)
    }

    fn derive(&self, path: &str, content: &str) -> Result<()> {
        let content = format!("{GENERATED}{}\n", content.trim_end());
        if self.check {
            ensure!(
                read(path)? == content,
                "{path} is stale: run `cargo xtask chart`"
            );
            return Ok(());
        }
        Ok(fs::write(cargo::workspace().join(path), content)?)
    }
}

/// The installed Helm if it is the right release, or else conda-forge's.
pub fn helm_program() -> Result<PathBuf> {
    if let Some(helm) = host::find("helm") {
        let mut version = Command::new(&helm);
        version.args(["version", "--template={{.Version}}"]);
        if version.text()?.trim_start_matches('v') == HELM {
            return Ok(helm);
        }
    }
    let package = format!("kubernetes-helm={HELM}");
    Ok(conda::programs(&format!("helm-{HELM}"), &[&package])?.join("helm"))
}

fn lint(readguard: &Path) -> Result<()> {
    helm("lint")?.args(["--strict", "--quiet"]).run()?;
    let mut all_options = helm("lint")?;
    (all_options.args(["--strict", "--quiet", "--values", ALL_OPTIONS])).run()?;

    let mut policies = helm("template")?;
    policies.args(["--values", ALL_OPTIONS]);
    policies.args(["--show-only", "templates/policies.yaml"]);
    let file = tempfile::NamedTempFile::with_suffix(".yaml")?;
    fs::write(&file, policies.bytes()?)?;
    Command::new(readguard)
        .arg("check")
        .arg(file.path())
        .run()?;

    for value in REFUSED_VALUES {
        let accepted = helm("template")?.args(["--set", value]).succeeds();
        ensure!(!accepted, "the chart accepts `--set {value}`");
    }
    for path in VERSIONED {
        ensure!(
            read(path)?.contains(VERSION),
            "{path} does not name version {VERSION}"
        );
    }
    Ok(())
}

fn helm(verb: &str) -> Result<Command> {
    let mut helm = Command::new(helm_program()?);
    helm.current_dir(cargo::workspace())
        .args([verb, CHART, "--namespace", "readguard", "--set"])
        .arg(format!("image.repository={}", image::REPOSITORY));
    Ok(helm)
}

fn read(path: &str) -> Result<String> {
    fs::read_to_string(cargo::workspace().join(path)).with_context(|| format!("cannot read {path}"))
}
