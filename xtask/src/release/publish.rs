//! Pushes a built release to a registry.

use std::{fs, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::artifacts::{IMAGE, ImageRegistry, PACKAGED_CHART, PROVENANCE, SBOM, file};
use crate::{chart::Helm, conda, dist, process::CommandExt, workspace::VERSION};

/// The files that are attached to the image, with their media types.
pub const ATTACHMENTS: [(&str, &str); 2] = [
    (SBOM, "application/vnd.cyclonedx+json"),
    (PROVENANCE, "application/vnd.in-toto+json"),
];

pub fn oras() -> Result<Command> {
    Ok(Command::new(
        conda::programs("oras-1.2", &["oras=1.2"])?.join("oras"),
    ))
}

pub fn run(registry: &ImageRegistry) -> Result<()> {
    let statement = fs::read(file(PROVENANCE)).context("run `cargo xtask release build` first")?;
    let statement: Value = serde_json::from_slice(&statement)?;
    let built_for = &statement["predicate"]["buildDefinition"]["externalParameters"]["repository"];
    ensure!(
        *built_for == registry.repository,
        "the chart in target/dist pulls its image from {built_for}: build it again for this repository"
    );
    Command::new("sha256sum")
        .args(["--check", "--quiet", dist::CHECKSUMS])
        .current_dir(dist::dir())
        .run()?;

    oras()?
        .args(["cp", "--from-oci-layout"])
        .args(registry.flags().map(|_| "--to-plain-http"))
        .arg(format!("{}:{VERSION}", file(IMAGE).display()))
        .arg(registry.image())
        .run()?;
    for (suffix, media_type) in ATTACHMENTS {
        oras()?
            .args(["attach", "--artifact-type", media_type, &registry.image()])
            .args(registry.flags())
            .arg(format!("readguard-{VERSION}{suffix}:{media_type}"))
            .current_dir(dist::dir())
            .run()?;
    }
    // Last, so that no chart ever points at an image that is missing.
    Command::new(Helm::Four.program()?)
        .arg("push")
        .arg(file(PACKAGED_CHART))
        .arg(registry.charts())
        .args(registry.flags())
        .run()
}
