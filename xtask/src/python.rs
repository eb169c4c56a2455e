//! Packages from PyPI, each in a virtual environment in the cache.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{cache, host, process::CommandExt};

/// Returns a virtual environment that has `package`, given as `NAME==VERSION`.
pub fn venv(package: &str) -> Result<PathBuf> {
    cache::entry(&package.replace("==", "-venv-"), |venv| {
        // Another user could not run a Python that is in a home directory, as pyenv's is.
        let python = host::require("/usr/bin/python3", "python3-venv")?;
        Command::new(python).args(["-m", "venv"]).arg(venv).run()?;
        pip_install(venv, package)
    })
}

pub fn pip_install(prefix: &Path, package: &str) -> Result<()> {
    let mut pip = Command::new(prefix.join("bin/pip"));
    pip.args(["install", "--quiet", package]).run()
}
