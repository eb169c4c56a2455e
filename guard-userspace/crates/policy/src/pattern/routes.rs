//! Which conventional paths lead to a file that the kernel side can know.
//!
//! It sees a file's real place in its filesystem, never the route taken, so a
//! pattern through a symlink would load and then protect nothing.

use guard_common::matcher::identity::Root;

use super::{DEEP, Glob, PatternError, device, may_be_pid};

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

/// Mount points of filesystems that are not a [`Root`].
const FOREIGN: [&str; 13] = [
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

/// Symlinks that the driver core puts in a device's folder.
const DEVICE_LINKS: [&str; 5] = ["device", "driver", "firmware_node", "of_node", "subsystem"];

const GUARDABLE: &str = "rules cover proc, sysfs, tracefs, debugfs, securityfs, cgroup v2 and \
     character devices; for other files use permissions, mounts or Landlock";

fn beneath<'a, 'n>(names: &'a [&'n str], folder: &str) -> Option<&'a [&'n str]> {
    let mut folder = folder.split('/').skip(1);
    folder.try_fold(names, |rest, name| match rest {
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

/// Why these names, with aliases resolved, could never match what they seem to name.
pub fn fault(names: &[&str]) -> Option<Fault> {
    let is_beneath = |folder: &&str| beneath(names, folder).is_some();
    match names {
        _ if FOREIGN.iter().any(is_beneath) => Some(Fault::Foreign),
        [_, ..] if is_mount_point(names) => Some(Fault::Folder),
        ["proc", inside @ ..] => in_proc(inside),
        ["sys", inside @ ..] => in_sys(inside),
        ["dev", inside @ ..] => device::fault(inside, &Glob::new(names)),
        [top, ..] if top.contains(['*', '?']) => Some(Fault::Unrooted),
        _ => Some(Fault::Foreign),
    }
}

fn is_mount_point(names: &[&str]) -> bool {
    let is_at = |root: &Root| beneath(names, root.mount_point()).is_some_and(<[_]>::is_empty);
    Root::ALL.iter().any(is_at)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Foreign,
    Unrooted,
    Folder,
    Placeholder,
    ProcessLink,
    /// With the part of the pattern that follows the link.
    DeviceLink(String),
    Terminal,
    Disk,
    DeviceAlias,
    DeviceNumber,
    /// With the name of the device that it resembles.
    Misspelled(&'static str),
}

impl Fault {
    pub(super) fn explained(self, written: &str) -> PatternError {
        let (cause, cure) = match self {
            Self::Foreign => (
                "is not on a pseudo-filesystem that can be guarded",
                GUARDABLE.to_owned(),
            ),
            Self::Unrooted => (
                "would take in ordinary files, which no rule can match",
                "start it with `/proc/`, `/sys/` or `/dev/`".to_owned(),
            ),
            Self::Folder => (
                "names a directory, and rules apply to files",
                format!(
                    "for every file beneath it, write `{}/**`",
                    written.trim_end_matches(['/', '*'])
                ),
            ),
            Self::Placeholder => (
                "names no directory of /proc",
                "write `*` for any process, or `self` for the reader's own".to_owned(),
            ),
            Self::ProcessLink => (
                "goes through a link to some other file",
                "name that file itself; its rule holds however it is reached".to_owned(),
            ),
            Self::DeviceLink(rest) => (
                "goes through a symlink, and a file is known by its real place",
                format!("write `/sys/devices/**{rest}`, or the path that `realpath` prints"),
            ),
            Self::Terminal => (
                "is the caller's own terminal, which is left alone",
                "to stop a read that waits for ever, use `readguard exec --timeout`".to_owned(),
            ),
            Self::Disk => (
                "names disks, and rules cover only character devices",
                "use permissions, or the device cgroup".to_owned(),
            ),
            Self::DeviceAlias => (
                "goes through a symlink, and a device is known by the kernel's name for it",
                "write the path that `realpath` prints, such as `/dev/ttyUSB*`".to_owned(),
            ),
            Self::DeviceNumber => (
                "is not a device number",
                "write `/dev/char/MAJOR:MINOR` or `/dev/char/MAJOR:*`".to_owned(),
            ),
            Self::Misspelled(name) => (
                "names no known device",
                format!("did you mean `/dev/{name}`? If not, write `/dev/char/MAJOR:MINOR`"),
            ),
        };
        PatternError::unmatchable(format_args!("`{written}` {cause}"), cure)
    }
}

fn in_proc(names: &[&str]) -> Option<Fault> {
    match names {
        ["sys" | "bus" | "driver" | "fs" | "irq" | "sysvipc" | "tty" | "self"] => {
            Some(Fault::Folder)
        }
        [pid] if pid.bytes().all(|byte| byte.is_ascii_digit()) => Some(Fault::Folder),
        [pid, inside @ ..] if *pid == "self" || may_be_pid(pid) => in_process(inside),
        [pid, ..] if pid.eq_ignore_ascii_case("pid") || pid.starts_with(['$', '<', '.', '\\']) => {
            Some(Fault::Placeholder)
        }
        _ => None,
    }
}

fn in_process(names: &[&str]) -> Option<Fault> {
    match names {
        ["root" | "cwd" | "exe" | "fd" | "map_files" | "ns", ..] => Some(Fault::ProcessLink),
        ["task", DEEP] => None,
        ["task" | "net" | "attr" | "fdinfo"] | ["task", _] => Some(Fault::Folder),
        ["task", _, inside @ ..] => in_process(inside),
        _ => None,
    }
}

fn in_sys(names: &[&str]) -> Option<Fault> {
    let link = |rest: &[&str]| {
        let fixed = rest.rsplit(|name| *name == DEEP).next().unwrap_or(rest);
        let rest = fixed.iter().flat_map(|name| ["/", name]).collect();
        Some(Fault::DeviceLink(rest))
    };
    match names {
        [name] if *name != DEEP => Some(Fault::Folder),
        ["fs", "cgroup", hierarchy, _, ..] if CGROUP_V1.contains(hierarchy) => Some(Fault::Foreign),
        // Nearly all that lies deep in these two trees is behind a link.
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
        ["devices", folders @ .., _] => {
            let at = folders.iter().rposition(|it| DEVICE_LINKS.contains(it))?;
            link(&names[at + 2..])
        }
        _ => None,
    }
}
