//! Finds the cgroup memory limits that apply to a process, and what is left under each. v1 or v2.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs, io,
    os::{
        fd::AsFd,
        unix::{ffi::OsStringExt, fs::MetadataExt},
    },
    path::{Component, Path, PathBuf},
    sync::OnceLock,
};

use guard_linux::{file, mounts::MountEntry, thread::Thread};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::judge::cushion;

/// cgroup v1 writes "no limit" as a number near `i64::MAX`.
const UNLIMITED: u64 = 1 << 62;
/// The parts of `kernel` in `memory.stat` that have always had lines of their own.
const KERNEL_PARTS: &[&str] = &[
    "slab_reclaimable",
    "slab_unreclaimable",
    "kernel_stack",
    "pagetables",
];

/// The names that one cgroup version gives its files and statistics.
pub(super) struct CgroupFiles {
    controller: &'static str,
    /// The one at which the kernel kills comes first.
    limits: &'static [&'static str],
    /// The lines of `memory.stat` that add up to unreclaimable memory. The kernel keeps
    /// tmpfs on the lists of anonymous memory.
    held: &'static [&'static str],
    /// The lines for reclaimable memory.
    cache: &'static [&'static str],
    usage: &'static str,
    /// The files for the swap limit and usage.
    swap: [&'static str; 2],
    swap_includes_memory: bool,
    /// At 0, a cgroup that is full does not swap.
    swappiness: &'static str,
}

/// On a hybrid host the controller is in v1, so that comes first.
const VERSIONS: [CgroupFiles; 2] = [
    CgroupFiles {
        controller: "memory",
        limits: &["memory.limit_in_bytes"],
        held: &[
            "total_active_anon",
            "total_inactive_anon",
            "total_unevictable",
        ],
        cache: &["total_active_file", "total_inactive_file"],
        usage: "memory.usage_in_bytes",
        swap: ["memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes"],
        swap_includes_memory: true,
        swappiness: "memory.swappiness",
    },
    CgroupFiles {
        controller: "",
        limits: &["memory.max", "memory.high"],
        held: &[
            "active_anon",
            "inactive_anon",
            "unevictable",
            "slab_unreclaimable",
            "kernel_stack",
            "pagetables",
            "sock",
        ],
        cache: &["active_file", "inactive_file", "slab_reclaimable"],
        usage: "memory.current",
        swap: ["memory.swap.max", "memory.swap.current"],
        swap_includes_memory: false,
        swappiness: "/proc/sys/vm/swappiness",
    },
];

/// Where the memory controller is mounted. The mounts are found on first use.
#[derive(Default)]
pub struct MemoryCgroups(OnceLock<Option<(&'static CgroupFiles, Vec<MountEntry>)>>);

/// A cgroup that limits memory.
pub struct CgroupLimit {
    pub cgroup: PathBuf,
    limit: u64,
    /// `None` if it only throttles, as `memory.high` does.
    oom_limit: Option<u64>,
    dir: PathBuf,
    /// The directories of the process's cgroup and all its ancestors, whose swap limits all apply.
    chain: Vec<PathBuf>,
    version: &'static CgroupFiles,
}

impl MemoryCgroups {
    /// Moves the calling thread to the cgroup namespace of pid 1. From inside the guard's own
    /// container, it could see no other cgroup.
    pub fn enter_host_namespace() {
        if !Thread(1).shares_namespace("cgroup")
            && let Ok(file) = fs::File::open("/proc/1/ns/cgroup")
        {
            let _ = move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::ControlGroup));
        }
    }

    pub(super) fn mounts(&self) -> Option<&(&'static CgroupFiles, Vec<MountEntry>)> {
        let views = [Path::new("/proc/self"), Path::new("/proc/1")];
        self.0.get_or_init(|| find_mounts(&views)).as_ref()
    }

    /// The limits on a process, innermost first. Fails if there may be limits that we cannot see.
    pub fn limits_of(&self, process: Thread) -> io::Result<Vec<CgroupLimit>> {
        let found = self.mounts();
        let cgroup = match found {
            Some((version, _)) => process.cgroup(version.controller),
            None => VERSIONS.iter().find_map(|it| process.cgroup(it.controller)),
        };
        // gVisor has no cgroups, and shows its own limit as the host's memory.
        if cgroup.is_none() && !Path::new("/proc/self/cgroup").exists() {
            return Ok(Vec::new());
        }
        let cgroup = PathBuf::from(OsString::from_vec(cgroup.ok_or(io::ErrorKind::NotFound)?));
        match found {
            Some((version, mounts)) if dir_of(&cgroup, mounts).is_some() => {
                limits(version, mounts, &cgroup)
            }
            _ if cgroup == Path::new("/") && is_in_initial_namespace() => Ok(Vec::new()),
            _ => Err(io::Error::other("no mount shows the cgroup")),
        }
    }
}

/// In any other cgroup namespace, `/` is a container's cgroup.
fn is_in_initial_namespace() -> bool {
    const PROC_CGROUP_INIT_INO: u64 = 0xefff_fffb;
    fs::metadata("/proc/thread-self/ns/cgroup").map_or(true, |it| it.ino() == PROC_CGROUP_INIT_INO)
}

fn dir_of(cgroup: &Path, mounts: &[MountEntry]) -> Option<PathBuf> {
    mounts.iter().find_map(|mount| {
        let inside = cgroup.strip_prefix(&mount.root).ok()?;
        let stays_inside = inside.components().all(|it| it != Component::ParentDir);
        stays_inside.then(|| mount.access_path.join(inside))
    })
}

/// `views` are the `/proc` directories of the processes whose mounts may be used.
fn find_mounts(views: &[&Path]) -> Option<(&'static CgroupFiles, Vec<MountEntry>)> {
    VERSIONS.iter().find_map(|version| {
        let all = (views.iter()).flat_map(|view| MountEntry::of_cgroups(view, version.controller));
        let mounts: Vec<_> = all.filter(|mount| mount.access_path.is_dir()).collect();
        (!mounts.is_empty()).then_some((version, mounts))
    })
}

fn limits(
    version: &'static CgroupFiles,
    mounts: &[MountEntry],
    cgroup: &Path,
) -> io::Result<Vec<CgroupLimit>> {
    let chain: Vec<_> = (cgroup.ancestors().filter_map(|it| dir_of(it, mounts))).collect();
    for dir in &chain {
        // A cgroup without the controller has no such file, but its directory must exist.
        fs::metadata(dir)?;
        file::ignore_not_found(fs::File::open(dir.join(version.limits[0])).map(drop))?;
    }
    let limit = |cgroup: &Path| {
        let dir = dir_of(cgroup, mounts)?;
        let values = version.limits.iter().filter_map(|it| read_number(&dir, it));
        Some(CgroupLimit {
            cgroup: cgroup.to_owned(),
            limit: values.min()?,
            oom_limit: read_number(&dir, version.limits[0]),
            dir,
            chain: chain.clone(),
            version,
        })
    };
    Ok(cgroup.ancestors().filter_map(limit).collect())
}

/// `None` if the file is missing, or means "no limit".
fn read_number(dir: &Path, name: &str) -> Option<u64> {
    let text = fs::read_to_string(dir.join(name)).ok()?;
    text.trim().parse().ok().filter(|&it| it < UNLIMITED)
}

impl CgroupLimit {
    /// The room under the limit. Reclaimable cache counts as free, and so does the part of the
    /// host's `free_swap` that the cgroup may use.
    pub fn left(&self, free_swap: u64) -> Option<u64> {
        self.left_under(self.limit, free_swap)
    }

    /// The limit at which the kernel kills, and the room under that.
    pub fn left_until_oom(&self, free_swap: u64) -> Option<(u64, u64)> {
        let limit = self.oom_limit?;
        Some((limit, self.left_under(limit, free_swap)?))
    }

    fn left_under(&self, limit: u64, free_swap: u64) -> Option<u64> {
        let held = self.held()?;
        let may_swap = free_swap != 0 && read_number(&self.dir, self.version.swappiness) != Some(0);
        let swap = self.chain.iter().filter_map(|it| self.swap_left_in(it));
        let swap = may_swap.then(|| swap.fold(free_swap, Ord::min));
        Some(limit.saturating_sub(held) + swap.unwrap_or(0))
    }

    fn held(&self) -> Option<u64> {
        let text = fs::read_to_string(self.dir.join("memory.stat")).ok()?;
        let stats: HashMap<&str, u64> = (text.lines().filter_map(|line| line.split_once(' ')))
            .filter_map(|(name, bytes)| Some((name, bytes.parse().ok()?)))
            .collect();
        let sum = |names: &[&str]| -> u64 { names.iter().filter_map(|it| stats.get(it)).sum() };
        let held = sum(self.version.held);
        // Pipes and eBPF maps have no line of their own.
        let unlisted = match sum(&["kernel"]) {
            // Under v1, and before Linux 5.18, they show only in the total usage. Under v1 so do
            // reclaimable dentries, so count one cushion at most, which a harmless job can spare.
            0 => (read_number(&self.dir, self.version.usage).unwrap_or(0))
                .saturating_sub(held + sum(self.version.cache))
                .min(cushion(self.limit)),
            kernel => kernel.saturating_sub(sum(KERNEL_PARTS)),
        };
        Some(held + unlisted)
    }

    fn swap_left_in(&self, dir: &Path) -> Option<u64> {
        let [limit, used] = self.version.swap;
        let (mut limit, mut used) = (read_number(dir, limit)?, read_number(dir, used)?);
        if self.version.swap_includes_memory {
            limit = limit.saturating_sub(read_number(dir, "memory.limit_in_bytes")?);
            used = used.saturating_sub(read_number(dir, "memory.usage_in_bytes")?);
        }
        Some(limit.saturating_sub(used))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is left in each cgroup around `cgroup`, for a process with these mounts and files.
    fn left(mounts: &str, files: &[(&str, &str)], cgroup: &str) -> Vec<(String, u64)> {
        let process = tempfile::tempdir().unwrap();
        fs::write(process.path().join("mountinfo"), mounts).unwrap();
        for (name, text) in files {
            let path = process.path().join("root").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let (version, mounts) = find_mounts(&[process.path()]).unwrap();
        let limits = limits(version, &mounts, Path::new(cgroup)).unwrap();
        (limits.iter())
            .map(|it| (it.cgroup.display().to_string(), it.left(5000).unwrap()))
            .collect()
    }

    #[test]
    fn every_limit_above_counts_and_cache_does_not() {
        let statistics = "file 900\nactive_anon 100\ninactive_anon 50\nactive_file 800\n";
        let files = [
            ("cg/pod/memory.max", "2000\n"),
            ("cg/pod/memory.stat", statistics),
            ("cg/pod/a/memory.max", "max\n"),
            ("cg/pod/a/memory.swap.max", "0\n"),
            ("cg/pod/a/memory.swap.current", "0\n"),
            ("cg/pod/a/b/memory.max", "5000\n"),
            ("cg/pod/a/b/memory.high", "1000\n"),
            ("cg/pod/a/b/memory.stat", statistics),
        ];
        let mounts = "1 0 0:1 / /cg rw shared:4 - cgroup2 none rw\n";
        let expected = [("/pod/a/b".into(), 850), ("/pod".into(), 1850)];
        assert_eq!(left(mounts, &files, "/pod/a/b"), expected);
        assert_eq!(left(mounts, &files, "/../cg/pod"), []);
    }

    #[test]
    fn the_kernels_own_memory_counts_unless_it_can_be_dropped() {
        let left_of_160 = |lines: &[(&str, u64)], usage: u64| {
            let line = |(name, mebibytes): &(&str, u64)| format!("{name} {}\n", mebibytes << 20);
            let files = [
                ("cg/a/memory.max", &*(160 << 20).to_string()),
                ("cg/a/memory.swap.max", "0"),
                ("cg/a/memory.swap.current", "0"),
                ("cg/a/memory.current", &(usage << 20).to_string()),
                (
                    "cg/a/memory.stat",
                    &lines.iter().map(line).collect::<String>(),
                ),
            ];
            left("1 0 0:1 / /cg rw - cgroup2 none rw\n", &files, "/a")[0].1 >> 20
        };
        let lines = [
            ("active_anon", 20),
            ("active_file", 30),
            ("slab_reclaimable", 15),
            ("pagetables", 2),
            ("kernel", 15 + 2 + 40),
        ];
        assert_eq!(left_of_160(&lines, 107), 160 - 22 - 40);
        assert_eq!(left_of_160(&lines[..4], 67 + 5), 160 - 22 - 5);
        assert_eq!(left_of_160(&lines[..4], 107), 160 - 22 - 10);
    }

    #[test]
    fn a_container_on_a_hybrid_host_finds_its_own_limit_and_its_swap() {
        let files = [
            ("v1/memory.usage_in_bytes", "900\n"),
            ("v1/memory.memsw.limit_in_bytes", "2000\n"),
            ("v1/memory.memsw.usage_in_bytes", "950\n"),
            ("v2/memory.max", "1\n"),
            ("v1/memory.limit_in_bytes", "1000\n"),
            (
                "v1/memory.stat",
                "active_anon 1\ntotal_active_anon 300\ntotal_active_file 600\n",
            ),
            ("v1/job/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        let mounts = "1 0 0:1 / /v2 rw - cgroup2 none rw\n\
                      2 0 0:2 /docker/c /v1 ro - cgroup cgroup rw,memory\n";
        assert_eq!(
            left(mounts, &files, "/docker/c/job"),
            [("/docker/c".into(), 700 + 950)]
        );
    }
}
