//! What the eBPF programs send to user space.
//!
//! A finding is one refusal, or one call that audit mode let through. Repeats of a finding are
//! folded: they are counted under a [`FoldKey`], and only the first gets a [`Record`].

use bytemuck::{Pod, Zeroable};

use crate::{
    limits::stream::Measurement,
    matcher::{
        marks::Marks,
        selection::{ApplicablePolicies, MAX_CGROUP_IDS},
    },
};

/// The size of the ring of records.
pub const RING_BYTES: usize = 512 << 10;
/// Repeats are folded within windows of `1 << WINDOW_SHIFT` nanoseconds.
pub const WINDOW_SHIFT: u32 = 30;
/// The most bytes that one name takes, with its terminating zero.
pub const NAME_BYTES: usize = 256;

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
    /// The process, or 0 if the ring was too full to give each process a record.
    pub process: u32,
    /// Its [`flag`](crate::matcher::flag)s.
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

/// A finding. It is complete when it leaves the kernel, because a short-lived process is gone
/// before the guard could look at it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    pub key: FoldKey,
    /// On the monotonic clock. A later [`Total`] refers to the record by it.
    pub time_ns: u64,
    pub limit: u64,
    pub bytes: u64,
    pub marks: Marks,
    /// The run of the reader's cgroup, which encloses the runs in its marks.
    pub cgroup_run: u64,
    /// In the guard's pid namespace; 0 when it has none there.
    pub pid: u32,
    pub uid: u32,
    /// A [`PathRoot`](crate::matcher::identity::PathRoot).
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
    pub measurement: Measurement,
}

/// Sent when a file that passed its cap in audit mode is closed.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Total {
    pub record_time_ns: u64,
    pub bytes: u64,
}

/// One selected process, as the `rg_scan` iterator writes it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ProcessRow {
    pub pid: u64,
    pub policies: ApplicablePolicies,
    /// The keys of its pod and container, then zeros.
    pub ids: [u64; MAX_CGROUP_IDS],
    pub run: u64,
}
