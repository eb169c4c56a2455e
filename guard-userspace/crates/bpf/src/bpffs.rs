//! Mounts and checks the BPF filesystem, which holds the pins.

use std::{fs::File, os::fd::OwnedFd, path::Path, thread};

use anyhow::{Result, anyhow};
use guard_error::Failure;
use guard_linux::pid_namespace;
use nix::sched::{CloneFlags, setns, unshare};
use procfs::process::{MountInfo, MountOptFields, Process};
use rustix::{
    fs::CWD,
    mount::{self, MountFlags, MoveMountFlags, OpenTreeFlags},
};

pub const BPFFS: &str = "/sys/fs/bpf";

/// Mounts a BPF filesystem if there is none. It is mounted in pid 1's namespace, to outlast this
/// container, and then bound here. It is never unmounted, since others may come to use it.
pub fn mount_if_missing() -> Result<()> {
    if is_mounted() {
        return Ok(());
    }
    // On a new thread, because a thread cannot come back from the other namespace.
    let mounting = thread::Builder::new().spawn(mount_beside_init)?;
    let copy = mounting.join().map_err(|_| anyhow!("a thread crashed"))??;
    // The mount may have propagated to us, or that namespace is ours.
    if !is_mounted() {
        mount::move_mount(
            copy,
            "",
            CWD,
            BPFFS,
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
        )?;
    }
    Ok(())
}

/// Returns a detached copy of the mount.
fn mount_beside_init() -> Result<OwnedFd> {
    unshare(CloneFlags::CLONE_FS)?;
    setns(File::open("/proc/1/ns/mnt")?, CloneFlags::CLONE_NEWNS)?;
    if !is_mounted() {
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        mount::mount("bpf", BPFFS, "bpf", flags, c"mode=700")?;
        tracing::info!("mounted a BPF filesystem at {BPFFS}, which had none");
    }
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(mount::open_tree(CWD, BPFFS, flags)?)
}

fn is_mounted() -> bool {
    rustix::fs::statfs(BPFFS).is_ok_and(|found| found.f_type == libc::BPF_FS_MAGIC)
}

/// Refuses a BPF filesystem that would go away with this process's container,
/// and take enforcement with it.
pub fn check_durable() -> Result<(), Failure> {
    let mounts = |process: procfs::ProcResult<Process>| -> Vec<MountInfo> {
        process
            .and_then(|process| process.mountinfo())
            .map(|mounts| mounts.0)
            .unwrap_or_default()
    };
    let on_top = mounts(Process::myself())
        .into_iter()
        .rfind(|mount| mount.mount_point == Path::new(BPFFS));
    let Some(ours) = on_top.filter(|mount| mount.fs_type == "bpf") else {
        return Err(Failure::new(
            "persist.no-bpffs",
            format_args!("`--persist` needs a BPF filesystem at {BPFFS}"),
            format_args!(
                "add `--mount-bpffs`, or run `mount -t bpf bpf {BPFFS}` on the host and bind that into the guard's container"
            ),
        ));
    };
    let init_is_the_hosts = pid_namespace::is_initial();
    // If pid 1 has our very mount, it may be only this container's init.
    let outlives_us = |mount: &MountInfo| {
        mount.majmin == ours.majmin && (init_is_the_hosts || mount.mnt_id != ours.mnt_id)
    };
    let propagated = ours
        .opt_fields
        .iter()
        .any(|field| matches!(field, MountOptFields::Master(_)));
    if propagated || mounts(Process::new(1)).iter().any(outlives_us) {
        return Ok(());
    }
    Err(Failure::new(
        "persist.volatile-bpffs",
        format_args!(
            "the BPF filesystem at {BPFFS} is not the host's, so enforcement would end with this container"
        ),
        format_args!(
            "bind the host's {BPFFS} into the container, and share the host's pid namespace"
        ),
    ))
}
