//! Finds the limit on the memory of a process.
//!
//! `status` warns when there is none, since readguard is no substitute for one. `run` sizes
//! the kernel tables to fit its own.

use std::{fs, path::Path};

use procfs::process::{LimitValue, Process};

/// cgroup v1 writes "no limit" as a number near `i64::MAX`.
const UNLIMITED: u64 = 1 << 62;

/// The lowest limit, in bytes, on the address space of the process or on any cgroup above it.
pub fn of(pid: u32) -> Option<u64> {
    let process = Process::new(i32::try_from(pid).ok()?).ok()?;
    let mut limits = Vec::new();
    let address_space = process.limits().map(|it| it.max_address_space.soft_limit);
    if let Ok(LimitValue::Value(bytes)) = address_space {
        limits.push(bytes);
    }
    for cgroup in process.cgroups().into_iter().flatten() {
        let (mount, file) = match cgroup.hierarchy {
            0 => ("/sys/fs/cgroup", "memory.max"),
            _ if cgroup.controllers.iter().any(|name| name == "memory") => {
                ("/sys/fs/cgroup/memory", "memory.limit_in_bytes")
            }
            _ => continue,
        };
        for level in Path::new(cgroup.pathname.trim_start_matches('/')).ancestors() {
            let text =
                fs::read_to_string(Path::new(mount).join(level).join(file)).unwrap_or_default();
            limits.extend(text.trim().parse::<u64>().ok());
        }
    }
    limits.into_iter().filter(|&bytes| bytes < UNLIMITED).min()
}
