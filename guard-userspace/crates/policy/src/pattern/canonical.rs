//! Resolves well-known symlinks in a pattern, and refuses a pattern that goes through any other.
//!
//! An engine sees a file's real path within its filesystem, never the path that was opened. So a
//! pattern through a symlink would load and then protect nothing.

use guard_common::matcher::identity::PathRoot;

use super::{
    device,
    glob::{DEEP, may_be_pid},
    unmatchable::Unmatchable,
};

/// Symlinks and second mounts that lead to the same place on every host.
const ALIASES: [(&str, &str); 7] = [
    ("/proc/thread-self", "/proc/self/task/*"),
    ("/proc/net", "/proc/self/net"),
    ("/proc/mounts", "/proc/self/mounts"),
    ("/proc/device-tree", "/sys/firmware/devicetree/base"),
    ("/dev/core", "/proc/kcore"),
    ("/sys/kernel/debug/tracing", "/sys/kernel/tracing"),
    ("/sys/fs/cgroup/unified", "/sys/fs/cgroup"),
];

/// Mount points of filesystems that are not a [`PathRoot`].
const OTHER_FILESYSTEMS: [&str; 13] = [
    "/dev/hugepages",
    "/dev/mqueue",
    "/dev/shm",
    "/proc/fs/nfsd",
    "/proc/sys/fs/binfmt_misc",
    "/sys/firmware/efi/efivars",
    "/sys/fs/bpf",
    "/sys/fs/fuse/connections",
    "/sys/fs/pstore",
    "/sys/fs/resctrl",
    "/sys/fs/selinux",
    "/sys/fs/smackfs",
    "/sys/kernel/config",
];

/// Where cgroup v1 hierarchies are mounted, under `/sys/fs/cgroup`.
const CGROUP_V1: [&str; 16] = [
    "blkio",
    "cpu",
    "cpu,cpuacct",
    "cpuacct",
    "cpuset",
    "devices",
    "freezer",
    "hugetlb",
    "memory",
    "net_cls",
    "net_cls,net_prio",
    "net_prio",
    "perf_event",
    "pids",
    "rdma",
    "systemd",
];

/// Symlinks that the driver core puts in a device's directory.
const DEVICE_LINKS: [&str; 5] = ["device", "driver", "firmware_node", "of_node", "subsystem"];

fn beneath<'a, 'n>(names: &'a [&'n str], dir: &str) -> Option<&'a [&'n str]> {
    let mut dir = dir.split('/').skip(1);
    dir.try_fold(names, |rest, name| match rest {
        [first, rest @ ..] if *first == name => Some(rest),
        _ => None,
    })
}

/// The same path, without the symlinks that every host has.
pub fn resolve_aliases<'n>(names: &[&'n str]) -> Vec<&'n str> {
    let resolved = ALIASES.iter().find_map(|(alias, target)| {
        let rest = beneath(names, alias)?.iter().copied();
        Some(target.split('/').skip(1).chain(rest).collect())
    });
    resolved.unwrap_or_else(|| names.to_vec())
}

/// Why a path, with aliases resolved, could never match the files that it seems to name.
pub fn why_unmatchable(names: &[&str]) -> Option<Unmatchable> {
    let is_beneath = |dir: &&str| beneath(names, dir).is_some();
    match names {
        _ if OTHER_FILESYSTEMS.iter().any(is_beneath) => Some(Unmatchable::OtherFilesystem),
        [_, ..] if is_mount_point(names) => Some(Unmatchable::Directory),
        ["proc", inside @ ..] => in_proc(inside),
        ["sys", inside @ ..] => in_sys(inside),
        ["dev", inside @ ..] => device::why_unmatchable(inside),
        [top, ..] if top.contains(['*', '?']) => Some(Unmatchable::WildcardAtTop),
        _ => Some(Unmatchable::OtherFilesystem),
    }
}

fn is_mount_point(names: &[&str]) -> bool {
    let is_at = |root: &PathRoot| beneath(names, root.mount_point()).is_some_and(<[_]>::is_empty);
    PathRoot::ALL.iter().any(is_at)
}

fn in_proc(names: &[&str]) -> Option<Unmatchable> {
    match names {
        ["sys" | "bus" | "driver" | "fs" | "irq" | "sysvipc" | "tty" | "self"] => {
            Some(Unmatchable::Directory)
        }
        [pid] if pid.bytes().all(|byte| byte.is_ascii_digit()) => Some(Unmatchable::Directory),
        [pid, inside @ ..] if *pid == "self" || may_be_pid(pid) => in_process(inside),
        [pid, ..] if pid.eq_ignore_ascii_case("pid") || pid.starts_with(['$', '<', '.', '\\']) => {
            Some(Unmatchable::Placeholder)
        }
        _ => None,
    }
}

fn in_process(names: &[&str]) -> Option<Unmatchable> {
    match names {
        ["root" | "cwd" | "exe" | "fd" | "map_files" | "ns", ..] => Some(Unmatchable::ProcessLink),
        ["task", DEEP] => None,
        ["task" | "net" | "attr" | "fdinfo"] | ["task", _] => Some(Unmatchable::Directory),
        ["task", _, inside @ ..] => in_process(inside),
        _ => None,
    }
}

fn in_sys(names: &[&str]) -> Option<Unmatchable> {
    let link = |rest: &[&str]| {
        let fixed = rest.rsplit(|name| *name == DEEP).next().unwrap_or(rest);
        let rest = fixed.iter().flat_map(|name| ["/", name]).collect();
        Some(Unmatchable::DeviceLink(rest))
    };
    match names {
        [name] if *name != DEEP => Some(Unmatchable::Directory),
        ["fs", "cgroup", hierarchy, _, ..] if CGROUP_V1.contains(hierarchy) => {
            Some(Unmatchable::OtherFilesystem)
        }
        // Nearly every file deep in these two trees is behind a symlink.
        ["class" | "bus", rest @ ..] if rest.contains(&DEEP) => link(rest),
        ["class", _, _, rest @ ..] | ["bus", _, "drivers", _, _, rest @ ..] if !rest.is_empty() => {
            link(rest)
        }
        ["block", _, rest @ ..]
        | ["dev", _, _, rest @ ..]
        | ["bus", _, "devices", _, rest @ ..] => link(rest),
        ["dev", ..] => link(&[]),
        ["devices", "system", "cpu", cpu, "cpufreq", rest @ ..] if *cpu != DEEP => {
            link(&[&["cpufreq", "policy*"], rest].concat())
        }
        ["devices", dirs @ .., _] => {
            let at = dirs.iter().rposition(|it| DEVICE_LINKS.contains(it))?;
            link(&names[at + 2..])
        }
        _ => None,
    }
}
