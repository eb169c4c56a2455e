//! `bench --peers`: readguard beside earlyoom, sandlock, nono and bubblewrap.
//!
//! The cost is timed on this machine. The accidents fill memory, so they happen in a guest.

use std::{
    env,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use super::rootfs::RootFs;
use crate::{
    arch::Arch,
    cache,
    debian::DebianArchive,
    guest::{Guest, GuestCommand, GuestKernel},
    host,
    process::CommandExt,
    python, workspace,
};

const SANDLOCK: &str = "sandlock-cli@0.9.0";
const NONO: &str = "nono-py==0.16.0";
const GUEST_MIB: u32 = 1024;
const GUEST_SECONDS: u64 = 3600;

pub fn run(rootfs: &RootFs) -> Result<()> {
    host::require("bwrap", "bubblewrap")?;
    let mut dirs = vec![rootfs.bin(), sandlock()?, earlyoom()?];
    dirs.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let path = env::join_paths(dirs)?;
    let python = python::venv(NONO)?.join("bin/python");
    let scripts = workspace::root().join("xtask/src/bench/peers");
    let script = |name| -> [OsString; 3] {
        [
            python.clone().into(),
            "-B".into(),
            scripts.join(name).into(),
        ]
    };

    let mut cost = Command::new("env");
    cost.args(script("cost.py")).env("PATH", &path);
    cost.current_dir(rootfs.work()).run()?;

    let agent = workspace::root().join("guard-userspace/tests/enforcement/hazards/agent.py");
    let job = GuestCommand {
        command: script("accidents.py")
            .into_iter()
            .chain([agent.into()])
            .collect(),
        env: vec![("PATH", path)],
        dir: Path::new("/").into(),
    };
    let guest = Guest {
        memory: GUEST_MIB,
        timeout: GUEST_SECONDS,
        ..Guest::new(GuestKernel::default())
    };
    ensure!(
        guest.run(&job, io::stdout(), io::stderr())? == 0,
        "the accidents could not be run"
    );
    Ok(())
}

fn sandlock() -> Result<PathBuf> {
    let prefix = cache::entry(SANDLOCK, |prefix| {
        let mut cargo = Command::new("cargo");
        cargo.args(["install", "--locked", "--quiet", SANDLOCK, "--root"]);
        cargo.arg(prefix).current_dir(prefix).run()
    })?;
    Ok(prefix.join("bin"))
}

/// It is only unpacked, since installing the package would start it on this machine.
fn earlyoom() -> Result<PathBuf> {
    let root = cache::entry("earlyoom-bookworm", |root| {
        DebianArchive::open("bookworm", Arch::native()?)?.unpack("earlyoom", root)
    })?;
    Ok(root.join("usr/bin"))
}
