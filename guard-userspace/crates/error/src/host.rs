//! The `host.*` failures that several crates report.

use crate::Failure;

/// What to do on a host where the guard cannot run.
pub const ADVICE: &str = "without the guard, give the agent a memory limit (`docker run --memory 4g`, \
    `systemd-run --scope -p MemoryMax=4G`, or `ulimit -v`), and start its searches in the project's \
    directory, never at `/`";

pub fn no_privilege() -> Failure {
    Failure::new(
        "host.no-privilege",
        "this process may not use the kernel's BPF interface",
        "run it with sudo, or in a privileged container; `readguard exec` without `--engine bpf` needs neither",
    )
}
