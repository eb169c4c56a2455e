//! Facts about this host, and about our privilege on it.

use std::fs;

use guard_error::Failure;
use rustix::{
    thread::CapabilitySet,
    time::{ClockId, clock_gettime},
};

/// What to do on a host where the guard cannot run.
pub const ADVICE: &str = "without the guard, give the agent a memory limit (`docker run --memory 4g`, \
    `systemd-run --scope -p MemoryMax=4G`, or `ulimit -v`), and start its searches in the project's \
    folder, never at `/`";

pub fn no_privilege() -> Failure {
    Failure::new(
        "host.no-privilege",
        "this process may not use the kernel's BPF interface",
        "run it with sudo, or in a privileged container; `readguard exec` without `--engine bpf` needs neither",
    )
}

/// Looking a map up by its id or its pin takes full privilege.
pub fn check_root() -> Result<(), Failure> {
    let held = rustix::thread::capabilities(None).map(|held| held.effective);
    if held.is_ok_and(|held| held.contains(CapabilitySet::SYS_ADMIN)) {
        Ok(())
    } else {
        Err(Failure {
            cure: "run it with sudo, or in a privileged container".into(),
            ..no_privilege()
        })
    }
}

pub fn is_root_or_self(uid: u32) -> bool {
    uid == 0 || uid == rustix::process::geteuid().as_raw()
}

pub fn release() -> String {
    rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned()
}

/// Cgroups, containers and pods are told apart in the cgroup v2 tree.
pub fn check_cgroup_v2() -> Result<(), Failure> {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    if memberships.lines().any(|line| line.starts_with("0::")) {
        return Ok(());
    }
    Err(Failure::new(
        "host.cgroup-v1",
        "this host has only cgroup v1, so `cgroup`, `container` and `pod` selectors cannot work",
        "boot with `systemd.unified_cgroup_hierarchy=1`; `tag` and `executable` selectors work without it",
    ))
}

pub fn monotonic_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Unlike the monotonic clock, this one runs on while the host is suspended.
pub fn since_boot_ns() -> u64 {
    let now = clock_gettime(ClockId::Boottime);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

pub fn node_name() -> String {
    let host = || {
        rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned()
    };
    std::env::var("NODE_NAME").unwrap_or_else(|_| host())
}
