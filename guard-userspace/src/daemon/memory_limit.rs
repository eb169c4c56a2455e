//! Whether anything bounds a process's memory. The guard stops the accidents
//! that it knows; a limit stops the rest.

use std::{fs, path::Path};

use procfs::process::{LimitValue, Process};

/// cgroup v1 spells "no limit" as a number near `i64::MAX`.
const UNLIMITED: u64 = 1 << 62;

/// The lowest limit, in bytes, of its address space or of any cgroup above it.
pub fn of(pid: u32) -> Option<u64> {
    let process = Process::new(i32::try_from(pid).ok()?).ok()?;
    let mut limits = Vec::new();
    if let Ok(LimitValue::Value(bytes)) = process
        .limits()
        .map(|limits| limits.max_address_space.soft_limit)
    {
        limits.push(bytes);
    }
    for cgroup in process
        .cgroups()
        .map(|cgroups| cgroups.0)
        .unwrap_or_default()
    {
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
