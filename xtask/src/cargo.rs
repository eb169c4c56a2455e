//! Where the workspace is, and how to call cargo in it.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

pub fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

pub fn target_dir() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Cargo, as if started from a shell in the workspace.
pub fn command() -> Command {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(workspace());
    // `cargo run` describes xtask's own package in these. Build scripts that watch them would
    // rebuild whenever a plain `cargo build` and a chore take turns.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}
