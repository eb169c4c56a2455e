//! Builds the `readguard` binary and its enforcement tests.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{arch::Arch, cache, host, process::CommandExt, toolchain::Toolchain, workspace};

/// The last release, whose stored state and clients must keep working.
pub const RELEASED: &str = "80f02a8";
/// The last release that pinned format 1. Its stored state must keep working, but not its clients.
pub const RELEASED_FORMAT_1: &str = "8285eaa";

pub struct TestBinaries {
    pub readguard: PathBuf,
    pub tests: PathBuf,
}

/// A cargo command on the product, which leaves out the slow features if `READGUARD_MINIMAL=1`.
pub fn cargo(subcommand: &str) -> Command {
    let mut cargo = workspace::cargo();
    cargo.arg(subcommand);
    cargo.args(is_minimal().then_some("--no-default-features"));
    cargo
}

/// An unoptimised build with only these features.
pub fn debug_binary(features: &[&str]) -> Result<PathBuf> {
    let mut cargo = build_command(features);
    // Optimising would take a third of the build, and only emulated tests need it. This setting
    // reaches every crate of the workspace that has no `[profile.dev.package]` of its own.
    cargo.arg("--config=profile.dev.opt-level=0");
    build(&mut cargo, "readguard")
}

pub fn given_or_debug(binary: Option<&Path>) -> Result<PathBuf> {
    binary.map_or_else(|| debug_binary(&[]), |binary| Ok(binary.canonicalize()?))
}

/// An optimised, statically linked binary.
pub fn static_binary(arch: Arch) -> Result<PathBuf> {
    let mut cargo = cargo("build");
    cargo.args(["--release", "--locked", "--bin", "readguard"]);
    link_statically(&mut cargo, arch)?;
    build(&mut cargo, "readguard")
}

/// The program that `bench` runs on the machine under test.
pub fn bench() -> Result<PathBuf> {
    let mut cargo = workspace::cargo();
    build(cargo.args(["build", "--package", "bench"]), "bench")
}

/// The binary of a release, built once from this repository's history. The release's `deploy` and
/// `policies` directories are beside it.
pub fn released(commit: &str, features: &[&str]) -> Result<PathBuf> {
    let name = [&["release", commit], features].concat().join("-");
    let dir = cache::entry(&name, |dir| {
        let source = tempfile::tempdir_in(dir)?;
        let archive = workspace::git(&["archive", commit])
            .bytes()
            .context("a shallow clone needs `git fetch --unshallow` first")?;
        tar::Archive::new(archive.as_slice()).unpack(&source)?;
        let mut cargo = build_command(features);
        cargo
            .arg("--locked")
            .env_remove("CARGO_TARGET_DIR")
            .current_dir(&source);
        let binary = build(&mut cargo, "readguard")?;
        for kept in ["deploy", "policies"] {
            fs::rename(source.path().join(kept), dir.join(kept))?;
        }
        Ok(fs::rename(binary, dir.join("readguard"))?)
    })?;
    Ok(dir.join("readguard"))
}

/// The tests and the binary that they drive, in a form that a guest of `arch` can run.
pub fn test_binaries(arch: Arch) -> Result<TestBinaries> {
    let mut cargo = cargo("test");
    cargo.args(["--test", "enforcement", "--no-run"]);
    if !arch.is_native() {
        // Such a guest has no libraries, and no container engine to test against.
        link_statically(&mut cargo, arch)?;
        cargo.args((!is_minimal()).then_some("--no-default-features"));
    }
    let artifacts = artifacts(&mut cargo)?;
    Ok(TestBinaries {
        readguard: executable(&artifacts, "readguard")?,
        tests: executable(&artifacts, "enforcement")?,
    })
}

fn build_command(features: &[&str]) -> Command {
    let mut cargo = workspace::cargo();
    cargo.args([
        "build",
        "--package",
        "guard-userspace",
        "--bin",
        "readguard",
    ]);
    cargo.args(["--no-default-features", "--features", &features.join(",")]);
    cargo
}

pub fn is_minimal() -> bool {
    env::var_os("READGUARD_MINIMAL").is_some_and(|value| value == "1")
}

pub fn link_statically(cargo: &mut Command, arch: Arch) -> Result<()> {
    let (name, debian) = (arch.name(), arch.debian_name());
    let target = format!("{name}-unknown-linux-gnu");
    let setting = format!("CARGO_TARGET_{}", target.to_uppercase().replace('-', "_"));
    Toolchain::current().build_for(cargo, &target)?;
    cargo
        // Either of these would silently replace the flag below.
        .env_remove("RUSTFLAGS")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env(
            format!("{setting}_RUSTFLAGS"),
            "-Ctarget-feature=+crt-static",
        );
    if !arch.is_native() {
        let package = format!("gcc-{name}-linux-gnu").replace('_', "-");
        let linker = host::require(&format!("{name}-linux-gnu-gcc"), &package)?;
        host::require(
            &format!("/usr/{name}-linux-gnu/lib/libc.a"),
            &format!("libc6-dev-{debian}-cross"),
        )?;
        cargo.env(format!("{setting}_LINKER"), linker);
    }
    Ok(())
}

/// Runs a cargo command, and returns the path of its executable `name`.
fn build(cargo: &mut Command, name: &str) -> Result<PathBuf> {
    executable(&artifacts(cargo)?, name)
}

fn artifacts(cargo: &mut Command) -> Result<Vec<Value>> {
    let messages = cargo
        .arg("--message-format=json-render-diagnostics")
        .text()?;
    let parsed = messages.lines().map(serde_json::from_str);
    Ok(parsed.filter_map(Result::ok).collect())
}

fn executable(artifacts: &[Value], name: &str) -> Result<PathBuf> {
    artifacts
        .iter()
        .filter(|artifact| artifact["target"]["name"] == name)
        .find_map(|artifact| artifact["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no `{name}`"))
}
