//! Builds the `readguard` binary and its enforcement tests.

use std::{env, fs, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{arch::Arch, cache, cargo, host, process::CommandExt, toolchain::Toolchain};

/// The commit of the last release, whose stored state and clients must keep working.
const RELEASED: &str = "8285eaa";

pub struct Suite {
    pub readguard: PathBuf,
    pub tests: PathBuf,
}

/// A cargo command on the product, which leaves out the slow features if `READGUARD_MINIMAL=1`.
pub fn cargo(subcommand: &str) -> Command {
    let mut cargo = cargo::command();
    cargo.arg(subcommand);
    if is_minimal() {
        cargo.arg("--no-default-features");
    }
    cargo
}

/// A quick build, with none of the slow features but these.
pub fn debug_binary(features: &[&str]) -> Result<PathBuf> {
    let mut cargo = cargo::command();
    cargo.args(["build", "--bin", "readguard", "--no-default-features"]);
    // Optimising would take a third of the build, and only emulated tests need it.
    cargo.arg("--config=profile.dev.opt-level=0");
    cargo.args(
        features
            .iter()
            .map(|feature| format!("--features={feature}")),
    );
    executable(&build(&mut cargo)?, "readguard")
}

/// An optimised binary that needs no library.
pub fn static_binary(arch: Arch) -> Result<PathBuf> {
    let mut cargo = cargo("build");
    cargo.args(["--release", "--locked", "--bin", "readguard"]);
    link_statically(&mut cargo, arch)?;
    executable(&build(&mut cargo)?, "readguard")
}

/// The program that `bench` runs on the machine under test.
pub fn bench() -> Result<PathBuf> {
    let mut cargo = cargo::command();
    executable(
        &build(cargo.args(["build", "--package", "bench"]))?,
        "bench",
    )
}

/// The binary of the last release, built once from this repository's history. Its `deploy`
/// folder lies beside it.
pub fn released(features: &[&str]) -> Result<PathBuf> {
    let name = [&["released", RELEASED], features].concat().join("-");
    let folder = cache::entry(&name, |folder| {
        let source = tempfile::tempdir_in(folder)?;
        let archive = source.path().join("source.tar");
        Command::new("git")
            .args(["archive", RELEASED, "--output"])
            .arg(&archive)
            .current_dir(cargo::workspace())
            .run()
            .context("a shallow clone needs `git fetch --unshallow` first")?;
        Command::new("tar")
            .arg("-xf")
            .arg(archive)
            .current_dir(&source)
            .run()?;
        let mut cargo = cargo::command();
        cargo
            .args([
                "build",
                "--locked",
                "--bin",
                "readguard",
                "--no-default-features",
            ])
            .args(["--features", &features.join(",")])
            .env_remove("CARGO_TARGET_DIR")
            .current_dir(&source);
        let binary = executable(&build(&mut cargo)?, "readguard")?;
        fs::rename(source.path().join("deploy"), folder.join("deploy"))?;
        Ok(fs::rename(binary, folder.join("readguard"))?)
    })?;
    Ok(folder.join("readguard"))
}

/// The tests and the binary that they drive, in a form that a guest of `arch` can run.
pub fn suite(arch: Arch) -> Result<Suite> {
    let mut cargo = cargo("test");
    cargo.args(["--test", "enforcement", "--no-run"]);
    if !arch.is_native() {
        // Such a guest has no libraries, and no container engine to test against.
        link_statically(&mut cargo, arch)?;
        if !is_minimal() {
            cargo.arg("--no-default-features");
        }
    }
    let artifacts = build(&mut cargo)?;
    Ok(Suite {
        readguard: executable(&artifacts, "readguard")?,
        tests: executable(&artifacts, "enforcement")?,
    })
}

fn is_minimal() -> bool {
    env::var_os("READGUARD_MINIMAL").is_some_and(|value| value == "1")
}

fn link_statically(cargo: &mut Command, arch: Arch) -> Result<()> {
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

fn build(cargo: &mut Command) -> Result<Vec<Value>> {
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
