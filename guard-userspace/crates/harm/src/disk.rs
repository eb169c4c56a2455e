//! Samples the free space of each filesystem that a stream's bytes are written to.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    os::fd::{AsRawFd, OwnedFd},
    path::PathBuf,
    sync::LazyLock,
    time::{Duration, Instant},
};

use guard_linux::{file::CachedStat, thread::Thread};
use rustix::fs::{AtFlags, StatFs, fstatfs, fstatvfs};

use crate::{
    btrfs,
    btrfs::UncommittedWrites,
    flow::{FilesystemWrites, Flow, FlowStage},
    judge::{HolderRole, HolderSample, PoolSample, ResourcePool},
    kubelet,
    statfs::{BackgroundQuery, bytes},
};

/// Local filesystems, whose `statfs` returns at once.
const LOCAL: [u32; 7] = [
    libc::EXT4_SUPER_MAGIC as u32,
    libc::BTRFS_SUPER_MAGIC as u32,
    libc::TMPFS_MAGIC as u32,
    libc::OVERLAYFS_SUPER_MAGIC as u32,
    libc::F2FS_SUPER_MAGIC as u32,
    0x5846_5342, // XFS
    0x2fc1_2fc1, // ZFS
];
/// As long as an idle stream lives. After an unmount, the kernel soon reuses the device number.
const CACHE_LIFETIME: Duration = Duration::from_secs(10);
/// Bounds the work on each filesystem: every tracked file costs a `statx` in each measurement.
const MAX_TRACKED_FILES: usize = 32;

/// False in a user namespace, whose root may not use a filesystem's reserved blocks.
static ROOT_IS_REAL: LazyLock<bool> = LazyLock::new(|| {
    let is_identity = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    fs::read_to_string("/proc/self/uid_map").map_or(true, is_identity)
});

/// The filesystems that any stream writes to, by device number.
#[derive(Default)]
pub struct FilesystemCache(HashMap<u64, CachedFilesystem>);

struct CachedFilesystem {
    used_at: Instant,
    status: BackgroundQuery<StatFs>,
    /// The files that streams write to, by inode: the writer and its descriptor.
    files: BTreeMap<u64, (Thread, u32)>,
    uncommitted: UncommittedWrites,
}

/// Samples disks for one stream. The keys are a stage's output id and a device number.
#[derive(Default)]
pub struct DiskSampler(HashMap<(u32, u64), DiskWriter>);

struct DiskWriter {
    is_root: bool,
    may_compress: bool,
    threshold: BackgroundQuery<u64>,
    grown: u64,
    /// The file that it last had open there.
    path: Option<PathBuf>,
}

impl DiskSampler {
    /// The file that the stream is filling on this filesystem.
    pub fn path_on(&self, flow: &Flow, device: u64) -> Option<PathBuf> {
        let path = |stage: &FlowStage| self.0.get(&(stage.output_id(), device))?.path.clone();
        flow.stages().into_iter().find_map(path)
    }

    /// `dirty` is what the host has yet to write back.
    pub fn sample(
        &mut self,
        flow: &Flow,
        dirty: u64,
        cache: &mut FilesystemCache,
    ) -> Vec<PoolSample> {
        let mut samples = Vec::<PoolSample>::new();
        for stage in flow.stages() {
            for writes in stage.filesystems() {
                let Some(found) = self.sample_one(stage, writes, dirty, cache) else {
                    continue;
                };
                match samples.iter_mut().find(|it| it.pool == found.pool) {
                    Some(known) => known.holders.extend(found.holders),
                    None => samples.push(found),
                }
            }
        }
        samples
    }

    fn sample_one(
        &mut self,
        stage: &FlowStage,
        writes: &FilesystemWrites,
        dirty: u64,
        cache: &mut FilesystemCache,
    ) -> Option<PoolSample> {
        // Between two output files the stage has none open, and the last `statfs` is used.
        let file = stage.process.open_path(&format!("fd/{}", writes.fd)).ok();
        let file =
            file.and_then(|fd| Some((CachedStat::of(&fd, "", AtFlags::EMPTY_PATH).ok()?, fd)));
        let filesystem = cache.find(writes.device);
        let (inode, size) = file.as_ref().map_or((0, 0), |it| (it.0.inode, it.0.size));
        let mut path = None;
        if let Some((known, file)) = file.filter(|it| it.0.device == writes.device) {
            // Read each time, since a rename keeps the inode and a new file may reuse it.
            path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok();
            filesystem.refresh(file);
            if filesystem.files.len() < MAX_TRACKED_FILES {
                (filesystem.files).insert(known.inode, (stage.process, writes.fd));
            }
        }
        // A filesystem that reports no blocks, such as ramfs, has no limit of its own.
        let status = filesystem.status.result.filter(|it| it.f_blocks != 0)?;
        let id = stage.output_id();
        let holder = HolderSample::output(HolderRole::Files, id, writes.written, writes.grown);
        let mut gain = 0;
        let writer = (self.0.entry((id, writes.device))).or_insert_with(|| {
            if btrfs::is_btrfs(&status) {
                let (output, written) = ((stage.process, inode), stage.counters.to_disk);
                gain = (filesystem.uncommitted).before_measuring(output, size, dirty, written);
            }
            let (mut threshold, process) = (BackgroundQuery::default(), stage.process);
            threshold.start(move || Some(kubelet::eviction_threshold(process, &status)));
            DiskWriter {
                is_root: *ROOT_IS_REAL && is_root(process),
                may_compress: btrfs::is_btrfs(&status) && btrfs::may_compress(process),
                threshold,
                grown: writes.grown,
                path: None,
            }
        });
        writer.path = path.or(writer.path.take());
        let is_known = !writer.threshold.is_pending();
        let threshold = writer.threshold.result.filter(|_| is_known).unwrap_or(0);
        gain += writes.grown - std::mem::replace(&mut writer.grown, writes.grown).min(writes.grown);
        let ordinary = bytes(&status, status.f_bavail).saturating_add(filesystem.preallocated());
        let left = match btrfs::is_btrfs(&status) {
            true => {
                let most = writer.may_compress.then_some(dirty);
                (filesystem.uncommitted).left_after(ordinary, gain, most, Instant::now())
            }
            false => ordinary,
        };
        // A kubelet's threshold applies to the space that an ordinary user has.
        let reserve = (writer.is_root && threshold == 0).then(|| root_reserve(&status));
        Some(PoolSample {
            pool: ResourcePool::Filesystem(writes.device),
            left: left.saturating_add(reserve.unwrap_or(0)),
            threshold,
            holders: vec![holder],
        })
    }
}

impl FilesystemCache {
    fn find(&mut self, device: u64) -> &mut CachedFilesystem {
        let now = Instant::now();
        // Keep a filesystem that hangs, or each new stream would leave another thread blocked.
        (self.0).retain(|_, it| now < it.used_at + CACHE_LIFETIME || it.status.is_pending());
        let found = self.0.entry(device).or_insert_with(|| CachedFilesystem {
            used_at: now,
            status: BackgroundQuery::default(),
            files: BTreeMap::new(),
            uncommitted: UncommittedWrites::new(now),
        });
        found.used_at = now;
        found
    }
}

impl CachedFilesystem {
    fn refresh(&mut self, file: OwnedFd) {
        if !(self.status.result).is_some_and(|it| LOCAL.contains(&(it.f_type as u32))) {
            return self.status.start(move || fstatfs(file).ok());
        }
        self.status.result = fstatfs(&file).ok();
        if self.status.result.as_ref().is_some_and(btrfs::is_btrfs)
            && let Ok(status) = fstatvfs(file)
        {
            self.uncommitted.note_fsid(status.f_fsid);
        }
    }

    /// This counts as free: XFS allocates up to twice a growing file, and reclaims the excess.
    fn preallocated(&mut self) -> u64 {
        let mut preallocated = 0;
        self.files.retain(|&inode, (process, fd)| {
            let status = process.fd_stat(*fd).ok().filter(|it| it.inode == inode);
            preallocated += status.map_or(0, |it| it.allocated_bytes().saturating_sub(it.size));
            status.is_some()
        });
        preallocated
    }
}

/// Whether the process's filesystem uid is 0.
fn is_root(process: Thread) -> bool {
    (process.status()).is_ok_and(|it| it.numbers::<u32>("Uid").last() == Some(&0))
}

/// The space that ext4 lets only root use. It withholds 2%, up to 4,096 blocks, from root too.
fn root_reserve(status: &StatFs) -> u64 {
    let withheld = status.f_bfree.saturating_sub(status.f_bavail);
    let usable = withheld.saturating_sub((status.f_blocks / 50).min(4096));
    u64::from(status.f_type as u32 == libc::EXT4_SUPER_MAGIC as u32) * bytes(status, usable)
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Write},
        process::{Command, Stdio},
    };

    use super::*;

    #[test]
    fn between_two_files_the_last_is_named() {
        let dir = tempfile::tempdir().unwrap();
        let mut shell = (Command::new("sh").current_dir(&dir))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut replies = BufReader::new(shell.stdout.take().unwrap()).lines();
        let writer = Thread(shell.id());
        let (mut flow, mut sampler) = (Flow::new(writer), DiskSampler::default());
        let mut cache = FilesystemCache::default();
        let device = rustix::fs::stat(dir.path()).unwrap().st_dev;
        let write = "printf %1000000s >&3";
        let steps = [
            (format!("exec 3>first; {write}"), "first"),
            ("exec 3>&-".into(), "first"),
            (format!("exec 3>second; {write}"), "second"),
            (format!("mv second renamed; {write}"), "renamed"),
            ("exec 3</dev/zero".into(), "renamed"),
        ];
        for (count, (step, name)) in (1..).zip(steps) {
            writeln!(shell.stdin.as_ref().unwrap(), "{step}; echo").unwrap();
            replies.next().unwrap().unwrap();
            flow.advance(writer, 1 << (20 + count)).unwrap();
            sampler.sample(&flow, 0, &mut cache);
            let expected = dir.path().canonicalize().unwrap().join(name);
            assert_eq!(sampler.path_on(&flow, device), Some(expected), "{step}");
        }
        shell.wait().unwrap();
    }
}
