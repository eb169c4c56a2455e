//! Programs that Debian lacks, from conda-forge.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{cache, host, process::CommandExt};

/// Installs `packages` into the cache entry `name`, and returns the directory with their programs.
pub fn programs(name: &str, packages: &[&str]) -> Result<PathBuf> {
    Ok(cache::entry(name, |prefix| install(prefix, packages))?.join("bin"))
}

/// Installs `packages` into the empty directory `prefix`.
pub fn install(prefix: &Path, packages: &[&str]) -> Result<()> {
    let micromamba = host::find("micromamba")
        .with_context(|| format!("install micromamba, to fetch {}", packages.join(", ")))?;
    // micromamba refuses an existing directory that is not already an environment.
    fs::remove_dir(prefix)?;
    Command::new(micromamba)
        .args(["create", "--yes", "--quiet", "--override-channels"])
        .args(["--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(packages)
        .run()
}
