//! Says what a release was built from, as a SLSA statement. Signing it is left to the workflow.

use std::{env, process::Command};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{dist, process::CommandExt, workspace};

/// The commit that is checked out. Fails if there are uncommitted changes.
pub fn clean_commit() -> Result<String> {
    let changes = workspace::git(&["status", "--porcelain"]).text()?;
    ensure!(
        changes.is_empty(),
        "a release names its commit, so commit these first:\n{changes}"
    );
    workspace::git(&["rev-parse", "HEAD"]).text()
}

/// The statement's subjects are the image, and the files that have been written so far.
pub fn statement(commit: &str, tag: &str, repository: &str, image_digest: &str) -> Result<Value> {
    let checksums = dist::checksums()?;
    let files = checksums.lines().filter_map(|line| line.split_once("  "));
    let subjects: Vec<_> = (files
        .chain([(image_digest.trim_start_matches("sha256:"), repository)]))
    .map(|(digest, name)| json!({ "name": name, "digest": { "sha256": digest } }))
    .collect();
    let on_github = |variable| {
        Some(format!(
            "{}/{}",
            env::var("GITHUB_SERVER_URL").ok()?,
            env::var(variable).ok()?
        ))
    };
    let mut source = json!({ "name": "source", "digest": { "gitCommit": commit } });
    if let Some(address) = on_github("GITHUB_REPOSITORY") {
        source["uri"] = format!("git+{address}@refs/tags/{tag}").into();
    }
    Ok(json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": subjects,
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": "urn:readguard:xtask-release",
                "externalParameters": { "tag": tag, "repository": repository },
                "internalParameters": { "rustc": Command::new("rustc").arg("--version").text()? },
                "resolvedDependencies": [source],
            },
            "runDetails": {
                "builder": { "id": on_github("GITHUB_WORKFLOW_REF").unwrap_or("urn:readguard:local-build".into()) },
            },
        },
    }))
}
