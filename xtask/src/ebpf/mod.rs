//! `build-ebpf` and `clippy-ebpf`: the kernel side, built the same from any checkout.

mod linker;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{process::CommandExt, toolchain::Toolchain, workspace};

/// The object's bytes depend on the compiler, so its version is pinned.
const RUST: &str = "1.95.0";
const TARGET: &str = "bpfel-unknown-none";
const OBJECT: &str = "guard-userspace/crates/bpf/guard.bpf.o";

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and fail if the checked-in object is stale
    #[arg(long)]
    check: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let fresh = compile()?;
        let path = workspace::root().join(OBJECT);
        if fs::read(&path).is_ok_and(|old| old == fresh) {
            eprintln!("{OBJECT} is up to date");
            return Ok(());
        }
        ensure!(
            !self.check,
            "{OBJECT} is stale: run `cargo xtask build-ebpf` and commit the result"
        );
        fs::write(&path, &fresh).with_context(|| format!("cannot write {OBJECT}"))?;
        eprintln!("wrote {OBJECT} ({} bytes)", fresh.len());
        Ok(())
    }
}

pub fn clippy() -> Result<()> {
    cargo_for_bpf("clippy", &Toolchain::release(RUST)?)?
        .args(["--", "--deny", "warnings"])
        .run()
}

fn compile() -> Result<Vec<u8>> {
    let toolchain = Toolchain::release(RUST)?;
    cargo_for_bpf("build", &toolchain)?
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", linker::install()?)
        .run()?;
    // BTF is derived from DWARF at link time; after that, DWARF is not needed.
    toolchain
        .tool("rust-objcopy")?
        .arg("--strip-debug")
        .arg(workspace::target_dir().join(TARGET).join("ebpf/guard-ebpf"))
        .arg("-")
        .bytes()
}

fn cargo_for_bpf(subcommand: &str, toolchain: &Toolchain) -> Result<Command> {
    let mut cargo = workspace::cargo();
    cargo
        .args([subcommand, "--package", "guard-ebpf", "--features", "bpf"])
        .args(["--profile", "ebpf", "--target", TARGET, "--target-dir"])
        .arg(workspace::target_dir())
        .env("CARGO_INCREMENTAL", "0");
    let library = toolchain.build_std(&mut cargo, "core")?;

    let mut flags = vec![
        // Only picks aya's register names. The hooks use none, so one object serves every CPU.
        r#"--cfg=bpf_target_arch="x86_64""#.to_owned(),
        // v3 would emit fetching atomics, which Linux 5.10 does not have.
        "-Ctarget-cpu=v2".to_owned(),
        "-Clink-arg=--btf".to_owned(),
        // A relative path lets the linker find the source lines that verifier logs quote.
        remap(workspace::root(), "."),
        remap(&library, "/rust"),
    ];
    flags.extend(registries()?.iter().map(|path| remap(path, "/crates")));
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(cargo)
}

fn remap(from: &Path, to: &str) -> String {
    format!("--remap-path-prefix={}={to}", from.display())
}

/// The directories of unpacked crates, whose names differ from one mirror to the next.
fn registries() -> Result<Vec<PathBuf>> {
    let home = env::var_os("CARGO_HOME").context("run this through `cargo xtask`")?;
    let Ok(entries) = fs::read_dir(Path::new(&home).join("registry/src")) else {
        return Ok(Vec::new());
    };
    let mut dirs: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    dirs.sort();
    Ok(dirs)
}
