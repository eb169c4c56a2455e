//! What is left of each filesystem that a stream's bytes are written to.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    os::fd::OwnedFd,
    sync::LazyLock,
    time::{Duration, Instant},
};

use guard_linux::{file::Cached, thread::Thread};
use rustix::fs::{AtFlags, FsWord, StatFs, fstatfs};

use crate::{
    btrfs,
    btrfs::Backlog,
    errand::Errand,
    flow::{Flow, Stage, Store},
    judge::{Holding, Pool, Role, Size, Supply},
    kubelet,
};

const EXT4: FsWord = 0xef53;
/// These answer at once: ext4, XFS, btrfs, tmpfs, overlayfs, ZFS and F2FS.
const LOCAL: [u32; 7] = [
    EXT4 as u32,
    0x5846_5342,
    0x9123_683e,
    0x0102_1994,
    0x794c_7630,
    0x2fc1_2fc1,
    0xf2f5_2010,
];
/// A device's number passes to another filesystem soon after it is unmounted.
const MEMORY_SPAN: Duration = Duration::from_secs(10);
/// How many files on one filesystem are asked what they have been lent.
const MAX_BORROWERS: usize = 32;

/// In a user namespace, root is not the one for whom blocks are reserved.
static ROOT_IS_REAL: LazyLock<bool> = LazyLock::new(|| {
    let map = fs::read_to_string("/proc/self/uid_map");
    map.map_or(true, |it| {
        it.split_whitespace().eq(["0", "0", "4294967295"])
    })
});

/// By device, for all streams.
#[derive(Default)]
pub struct Filesystems(HashMap<u64, Filesystem>);

struct Filesystem {
    used: Instant,
    status: Errand<StatFs>,
    /// The files that streams write to, by inode.
    files: BTreeMap<u64, (Thread, u32)>,
    backlog: Backlog,
}

/// Finds the supplies of one stream.
#[derive(Default)]
pub struct Disk(HashMap<(u32, u64), Writer>);

/// One stage, on one filesystem.
struct Writer {
    is_root: bool,
    may_compress: bool,
    threshold: Errand<u64>,
    grown: u64,
}

impl Disk {
    /// `dirty` is what the host has yet to write back.
    pub fn supplies(&mut self, flow: &Flow, dirty: u64, all: &mut Filesystems) -> Vec<Supply> {
        let mut supplies = Vec::<Supply>::new();
        for stage in flow.stages() {
            for store in stage.stores() {
                let Some(found) = self.supply(stage, store, dirty, all) else {
                    continue;
                };
                match supplies.iter_mut().find(|it| it.pool == found.pool) {
                    Some(known) => known.holdings.extend(found.holdings),
                    None => supplies.push(found),
                }
            }
        }
        supplies
    }

    fn supply(
        &mut self,
        stage: &Stage,
        store: &Store,
        dirty: u64,
        all: &mut Filesystems,
    ) -> Option<Supply> {
        // Between two files, it has none open, and the last answer stands.
        let file = stage.process.handle(&format!("fd/{}", store.number)).ok();
        let file = file.and_then(|it| Some((Cached::of(&it, "", AtFlags::EMPTY_PATH).ok()?, it)));
        let filesystem = all.find(store.device);
        let size = file.as_ref().map_or(0, |it| it.0.size);
        if let Some((known, file)) = file.filter(|it| it.0.device == store.device) {
            filesystem.ask(file);
            if filesystem.files.len() < MAX_BORROWERS {
                (filesystem.files).insert(known.inode, (stage.process, store.number));
            }
        }
        // Without blocks, it has no bound of its own.
        let status = filesystem.status.answer.filter(|it| it.f_blocks != 0)?;
        let holding = stage.for_its_place(Holding {
            role: Role::Files,
            process: stage.process.0,
            intake: store.written,
            size: Size {
                now: store.grown,
                ..Size::default()
            },
        });
        // What it wrote before it was first measured may not show yet either.
        let mut gain = 0;
        let writer = (self.0.entry((holding.process, store.device))).or_insert_with(|| {
            gain = size.min(dirty);
            let (mut threshold, process) = (Errand::default(), stage.process);
            threshold.send(move || Some(kubelet::eviction_threshold(process, &status)));
            Writer {
                is_root: *ROOT_IS_REAL && is_root(process),
                may_compress: status.f_files == 0 && btrfs::may_compress(process),
                threshold,
                grown: store.grown,
            }
        });
        let is_known = !writer.threshold.is_open();
        let threshold = writer.threshold.answer.filter(|_| is_known).unwrap_or(0);
        gain += store.grown - std::mem::replace(&mut writer.grown, store.grown).min(store.grown);
        let ordinary = bytes(&status, status.f_bavail).saturating_add(filesystem.lent());
        // btrfs counts no inodes, which shows through an overlay too.
        let left = match status.f_files {
            0 => {
                let most = writer.may_compress.then_some(dirty);
                (filesystem.backlog).left_after(ordinary, gain, most, Instant::now())
            }
            _ => ordinary,
        };
        // The kubelet goes by what an ordinary user has.
        let reserve = (writer.is_root && threshold == 0).then(|| roots_reserve(&status));
        Some(Supply {
            pool: Pool::Filesystem(store.device),
            left: left.saturating_add(reserve.unwrap_or(0)),
            threshold,
            holdings: vec![holding],
        })
    }
}

impl Filesystems {
    fn find(&mut self, device: u64) -> &mut Filesystem {
        let now = Instant::now();
        // One that hangs is remembered, or each stream would leave another thread waiting for it.
        (self.0).retain(|_, it| now < it.used + MEMORY_SPAN || it.status.is_open());
        let found = self.0.entry(device).or_insert_with(|| Filesystem {
            used: now,
            status: Errand::default(),
            files: BTreeMap::new(),
            backlog: Backlog::new(now),
        });
        found.used = now;
        found
    }
}

impl Filesystem {
    fn ask(&mut self, file: OwnedFd) {
        match (self.status.answer).is_some_and(|it| LOCAL.contains(&(it.f_type as u32))) {
            true => self.status.answer = fstatfs(file).ok(),
            false => self.status.send(move || fstatfs(file).ok()),
        }
    }

    /// XFS sets aside up to twice a growing file, and takes back what is not used.
    fn lent(&mut self) -> u64 {
        let mut lent = 0;
        self.files.retain(|&inode, (process, number)| {
            let status = process.cached(*number).ok().filter(|it| it.inode == inode);
            lent += status.map_or(0, |it| it.stored().saturating_sub(it.size));
            status.is_some()
        });
        lent
    }
}

/// By the id that it uses for files.
fn is_root(process: Thread) -> bool {
    (process.status()).is_ok_and(|it| it.numbers::<u32>("Uid").last() == Some(&0))
}

/// What ext4 lets only root use. It keeps a fiftieth, up to 4,096 blocks, from root as well.
fn roots_reserve(status: &StatFs) -> u64 {
    let withheld = status.f_bfree.saturating_sub(status.f_bavail);
    let usable = withheld.saturating_sub((status.f_blocks / 50).min(4096));
    u64::from(status.f_type == EXT4) * bytes(status, usable)
}

/// A server can claim any figure, so this is kept low enough to add to.
pub fn bytes(status: &StatFs, blocks: u64) -> u64 {
    blocks.saturating_mul(status.f_frsize as u64).min(1 << 60)
}
