//! Facts about this host, and about our privilege on it.

use procfs::process::Process;
use rustix::{
    system::uname,
    thread::{CapabilitySet, capabilities},
    time::{ClockId, clock_gettime},
};

/// Opening a BPF map by its id or its pin takes `CAP_SYS_ADMIN`.
pub fn has_sys_admin() -> bool {
    capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_ADMIN))
}

pub fn is_root_or_self(uid: u32) -> bool {
    uid == 0 || uid == rustix::process::geteuid().as_raw()
}

pub fn kernel_release() -> String {
    uname().release().to_string_lossy().into_owned()
}

/// Selectors need the cgroup v2 tree, hierarchy 0, to identify cgroups, containers and pods.
pub fn has_cgroup_v2() -> bool {
    let cgroups = Process::myself().and_then(|it| it.cgroups());
    cgroups.is_ok_and(|all| all.0.iter().any(|it| it.hierarchy == 0))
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
