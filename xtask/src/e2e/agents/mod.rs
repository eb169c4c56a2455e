//! `e2e agents`: real coding agents, a mock model, and no network but loopback.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{cache, host, incident, process::CommandExt, python, workspace};

pub const NAMES: &[&str] = &["claude", "codex", "gemini", "copilot", "deepagents"];
const PACKAGES: [&str; 4] = [
    "@anthropic-ai/claude-code@2.1.358",
    "@openai/codex@0.177.3",
    "@google/gemini-cli@0.72.0",
    "@github/copilot@1.0.102",
];

pub fn run(names: &[String], readguard: &Path) -> Result<()> {
    let mut dirs = vec![
        readguard
            .parent()
            .context("the binary has no directory")?
            .to_owned(),
    ];
    if names.iter().any(|name| name != "deepagents") {
        dirs.push(install()?);
    }
    let python = match names.iter().any(|name| name == "deepagents") {
        true => python::venv(incident::PACKAGE)?.join("bin/python"),
        false => host::require("python3", "python3")?,
    };
    dirs.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));

    let mut isolated = Command::new("unshare");
    if !host::is_root() {
        isolated.arg("--map-root-user");
    }
    isolated
        .args(["--net", "--pid", "--fork", "--kill-child", "--mount-proc"])
        .arg(python)
        .arg("-B")
        .arg(workspace::root().join("xtask/src/e2e/agents/scenario.py"))
        .args(names)
        .env("PATH", env::join_paths(dirs)?)
        .run()
}

/// Installs the agents from npm, and returns the directory of their programs.
fn install() -> Result<PathBuf> {
    let versions = PACKAGES.map(|package| package.rsplit('@').next().unwrap_or_default());
    let prefix = cache::entry(&format!("agents-{}", versions.join("-")), |prefix| {
        Command::new(host::require("npm", "npm")?)
            .args(["install", "--no-audit", "--no-fund", "--loglevel=error"])
            .arg("--prefix")
            .arg(prefix)
            .args(PACKAGES)
            .run()
    })?;
    Ok(prefix.join("node_modules/.bin"))
}
