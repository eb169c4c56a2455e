//! The filesystem that pins live on.

use std::path::Path;

use procfs::process::{MountInfo, MountOptFields, Process};

use crate::{error::Failure, sys::pid_namespace};

pub const BPFFS: &str = "/sys/fs/bpf";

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
                "run `mount -t bpf bpf {BPFFS}` on the host, and bind that into the guard's container"
            ),
        ));
    };
    let init_is_the_hosts = pid_namespace::is_the_hosts();
    // A pid 1 that shares our very mount may be only this container's.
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
