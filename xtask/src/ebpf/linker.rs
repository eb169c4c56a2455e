//! Installs bpf-linker into the cache.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{cache, host, process::CommandExt, workspace};

const VERSION: &str = "0.13.0";
/// The linker reads the compiler's bitcode, so this follows the LLVM of the pinned Rust.
const LLVM: &str = "22";

pub fn install() -> Result<PathBuf> {
    let root = cache::entry(&format!("bpf-linker-{VERSION}"), |root| {
        let llvm = llvm_prefix()?;
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = std::iter::once(llvm.join("bin")).chain(env::split_paths(&inherited));
        workspace::cargo()
            .args(["install", "bpf-linker", "--locked", "--version", VERSION])
            .args(["--no-default-features", "--features"])
            .arg(format!("llvm-{LLVM}"))
            .arg("--root")
            .arg(root)
            // The work is done inside LLVM's shared library; optimising its caller only takes time.
            .arg("--debug")
            .env("PATH", env::join_paths(path)?)
            .env("LLVM_PREFIX", llvm)
            .run()
    })?;
    Ok(root.join("bin/bpf-linker"))
}

fn llvm_prefix() -> Result<PathBuf> {
    if let Some(prefix) = env::var_os("LLVM_PREFIX") {
        return Ok(prefix.into());
    }
    let prefix = format!("/usr/lib/llvm-{LLVM}");
    host::require(
        &format!("{prefix}/lib/libLLVM.so"),
        &format!("llvm-{LLVM}-dev"),
    )?;
    Ok(Path::new(&prefix).to_owned())
}
