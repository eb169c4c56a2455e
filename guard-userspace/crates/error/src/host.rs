//! The `host.*` failures that several crates report.

use crate::Failure;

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

/// For a command that has no rootless alternative.
pub fn needs_root() -> Failure {
    Failure {
        cure: "run it with sudo, or in a privileged container".into(),
        ..no_privilege()
    }
}

pub fn no_cgroup_v2() -> Failure {
    Failure::new(
        "host.cgroup-v1",
        "this host has only cgroup v1, so `cgroup`, `container` and `pod` selectors cannot work",
        "boot with `systemd.unified_cgroup_hierarchy=1`; `tag` and `executable` selectors work without it",
    )
}
