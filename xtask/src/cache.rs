//! Downloads and tools that every checkout shares, in `~/.cache/readguard`.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

pub fn root() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|base| base.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("set HOME or XDG_CACHE_HOME, so that downloads can be kept")?;
    Ok(base.join("readguard"))
}

/// Returns the directory `name`, which `fill` is asked to fill the first time.
///
/// Concurrent callers wait for each other, and an interrupted fill starts afresh. The directory is
/// filled in place, because installers record their prefix.
pub fn entry(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let root = root()?;
    let dir = root.join(name);
    let unfinished = root.join(format!(".{name}.unfinished"));
    fs::create_dir_all(&root).with_context(|| format!("cannot create {}", root.display()))?;
    let lock = File::create(root.join(format!(".{name}.lock")))?;
    lock.lock()?;

    if unfinished.exists() && dir.exists() {
        fs::remove_dir_all(&dir)?;
    }
    if !dir.exists() {
        eprintln!("xtask: preparing {} (once)", dir.display());
        File::create(&unfinished)?;
        fs::create_dir(&dir)?;
        fill(&dir).with_context(|| format!("cannot prepare {name}"))?;
        fs::remove_file(&unfinished)?;
    }
    Ok(dir)
}
