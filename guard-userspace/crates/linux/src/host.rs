//! Facts about this host, and about our privilege on it.

use guard_error::{Failure, host::no_privilege};
use procfs::process::Process;
use rustix::{
    system::uname,
    thread::{CapabilitySet, capabilities},
    time::{ClockId, clock_gettime},
};

/// Opening a BPF map by its id or its pin takes `CAP_SYS_ADMIN`.
pub fn require_sys_admin() -> Result<(), Failure> {
    if capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_ADMIN)) {
        return Ok(());
    }
    // The commands that ask have no rootless alternative to suggest.
    Err(Failure {
        cure: "run it with sudo, or in a privileged container".into(),
        ..no_privilege()
    })
}

pub fn is_root_or_self(uid: u32) -> bool {
    uid == 0 || uid == rustix::process::geteuid().as_raw()
}

pub fn kernel_release() -> String {
    uname().release().to_string_lossy().into_owned()
}

/// Selectors need the cgroup v2 tree, hierarchy 0, to identify cgroups, containers and pods.
pub fn require_cgroup_v2() -> Result<(), Failure> {
    let cgroups = Process::myself().and_then(|it| it.cgroups());
    if cgroups.is_ok_and(|all| all.0.iter().any(|it| it.hierarchy == 0)) {
        return Ok(());
    }
    Err(Failure::new(
        "host.cgroup-v1",
        "this host has only cgroup v1, so `cgroup`, `container` and `pod` selectors cannot work",
        "boot with `systemd.unified_cgroup_hierarchy=1`; `tag` and `executable` selectors work without it",
    ))
}

pub fn monotonic_ns() -> u64 {
    clock_ns(ClockId::Monotonic)
}

/// Unlike the monotonic clock, this one runs on while the host is suspended.
pub fn boottime_ns() -> u64 {
    clock_ns(ClockId::Boottime)
}

fn clock_ns(clock: ClockId) -> u64 {
    let now = clock_gettime(clock);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

pub fn node_name() -> String {
    std::env::var("NODE_NAME").unwrap_or_else(|_| uname().nodename().to_string_lossy().into())
}
