//! What the hooks tell user space.

use bytemuck::{Pod, Zeroable};

use crate::{
    limits::stream::Gauge,
    matcher::subject::{MAX_CGROUP_IDS, Marks, Subject},
};

/// The size of the ring of records.
pub const RING_BYTES: usize = 512 << 10;
/// Repeats are folded within windows of `1 << WINDOW_SHIFT` nanoseconds.
pub const WINDOW_SHIFT: u32 = 30;
/// The most bytes that one name takes, with its terminating zero.
pub const NAME_BYTES: usize = 256;

/// Bits of [`FoldKey::flags`], and of an [`entry`](crate::matcher::table::entry).
pub mod flag {
    use crate::{abi::memo::cell_of, limits::verdict::Kind};

    /// The bits that hold a [`Kind`].
    pub const KIND: u32 = 0x43;
    pub const ENFORCED: u32 = 1 << 2;
    pub const OWN: u32 = 1 << 3;
    /// The run had no room left in the table of open files, or with `THREAD` in that of threads.
    pub const TABLE_FULL: u32 = 1 << 4;
    pub const THREAD: u32 = 1 << 5;
    pub const QUIET: u32 = 1 << 7;
    pub const KILL: u32 = 1 << 8;
    /// Only in an entry: its rule is in audit mode.
    pub const AUDITED_RULE: u32 = 1 << 9;
    /// Only in an entry: the bits that stand for the [`program`] that its rule spares, if any.
    pub const PROGRAM: u32 = u32::MAX << 10;

    /// For a thread's name as the kernel keeps it, padded with zeros.
    #[inline(always)]
    pub const fn program([start, end]: [u64; 2]) -> u32 {
        let hash = cell_of(
            start ^ (cell_of(end, 1 << 31) as u64).rotate_left(33),
            1 << 21,
        );
        (hash << 1 | 1) << 10
    }

    /// Whether it is an audited cap, whose file's total is reported when it is closed.
    #[inline(always)]
    pub fn awaits_total(flags: u32) -> bool {
        flags & (ENFORCED | TABLE_FULL) == 0 && Kind::from_bits(flags) != Kind::Deny
    }
}

/// Findings with one key share a record; the rest are counted under the key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct FoldKey {
    pub window: u64,
    pub run: u64,
    pub cgroup: u64,
    pub uid: u64,
    /// In audit mode the file's inode, so that every file is named.
    pub file: u64,
    pub policy_id: u32,
    pub rule_id: u32,
    /// The process, or 0 when the ring was too crowded to tell them apart.
    pub process: u32,
    pub flags: u32,
}

/// A path as zero-terminated names, leaf first.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PathHeader {
    pub len: u32,
    /// Non-zero when the names reach the root.
    pub complete: u32,
}

/// A finding, complete when it leaves the kernel: a one-shot process is gone
/// before anyone could ask about it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    pub key: FoldKey,
    /// On the monotonic clock. A later [`Total`] refers to the record by it.
    pub time_ns: u64,
    pub limit: u64,
    pub bytes: u64,
    pub marks: Marks,
    /// The run that its cgroup stands for, which lies around those of its marks.
    pub cgroup_run: u64,
    /// In the guard's pid namespace; 0 when it has none there.
    pub pid: u32,
    pub uid: u32,
    /// A [`Root`](crate::matcher::identity::Root).
    pub root: u32,
    pub device: u32,
    pub comm: [u8; 16],
    pub path_header: PathHeader,
    pub exe_header: PathHeader,
    pub cgroup_header: PathHeader,
    // These four are filled in order: a name that does not fit spills into the next.
    pub path: [u8; 384],
    pub exe: [u8; 384],
    pub cgroup: [u8; 512],
    /// The value of the policy's `taskEnv`, zero-terminated.
    pub task: [u8; NAME_BYTES],
    /// For a limit by harm, the measurement behind it; else zeros.
    pub gauge: Gauge,
}

/// A file that passed its cap in audit mode was closed.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Total {
    pub record_time_ns: u64,
    pub bytes: u64,
}

/// One selected process, as the hooks see it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CensusRow {
    pub pid: u64,
    pub subject: Subject,
    /// The keys of its pod and container, then zeros.
    pub ids: [u64; MAX_CGROUP_IDS],
    pub run: u64,
}
