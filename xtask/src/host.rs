//! The machine that xtask runs on: its programs, and how to become root.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::process::CommandExt;

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A command that runs `program` as root, through `sudo` if need be.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    sudo
}

pub fn find(program: impl AsRef<Path>) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|dir| dir.join(&program))
        .find(|path| path.is_file())
}

/// Finds `file` (a program's name, or an absolute path), installing its Debian `package` first if
/// it is missing.
pub fn require(file: &str, package: &str) -> Result<PathBuf> {
    if let Some(path) = find(file) {
        return Ok(path);
    }
    ensure!(
        find("apt-get").is_some(),
        "{file} is missing: install what Debian calls `{package}`"
    );
    eprintln!("xtask: {file} is missing, so installing the package {package}");
    apt_get().arg("update").run()?;
    apt_get()
        .args(["install", "--yes", "--no-install-recommends", package])
        .stdout(std::io::stderr())
        .run()?;
    find(file).with_context(|| format!("{file} is still missing after installing {package}"))
}

fn apt_get() -> Command {
    let mut command = as_root("env");
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    command
}

/// The shared libraries that `program` loads. `ldd` lists none for a static program.
pub fn libraries(program: &Path) -> Result<Vec<PathBuf>> {
    let listing = Command::new("ldd").arg(program).output()?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    let name = program.display();
    ensure!(
        !listing.contains("not found"),
        "{name} lacks a library:\n{listing}"
    );
    Ok(absolute_paths(&listing))
}

pub fn absolute_paths(text: &str) -> Vec<PathBuf> {
    let paths = text.split_whitespace().filter(|word| word.starts_with('/'));
    paths.map(PathBuf::from).collect()
}

/// Copies a file or a tree. Times are kept, so that Python trusts its compiled files.
pub fn copy(source: &Path, target: &Path) -> Result<()> {
    Command::new("cp").arg("-aH").args([source, target]).run()
}
