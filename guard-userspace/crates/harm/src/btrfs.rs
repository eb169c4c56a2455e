//! Corrects the free space of btrfs, which reflects a write only after the next commit.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use guard_linux::thread::Thread;
use procfs::process::Process;
use rustix::fs::StatFs;

/// The default of the `commit` mount option.
const COMMIT_INTERVAL: Duration = Duration::from_secs(30);
/// Three times what a stream wrote before a starved watcher first measured it.
const MAX_UNMEASURED: u64 = 128 << 20;

/// What streams have written to one filesystem that `statfs` does not show yet.
pub struct UncommittedWrites {
    /// The free space after the next commit, if only streams have written.
    expected: Option<u64>,
    /// Bytes written in the previous commit interval, and in the one that began at `since`.
    written: [u64; 2],
    since: Instant,
    fsid: Option<u64>,
    /// The writers that were charged for earlier writes in those intervals, each with the inode.
    charged: [HashSet<(Thread, u64)>; 2],
}

impl UncommittedWrites {
    pub fn new(now: Instant) -> Self {
        Self {
            expected: None,
            written: [0; 2],
            since: now,
            fsid: None,
            charged: Default::default(),
        }
    }

    /// Forgets the writes if they went to another filesystem, which had the same device number.
    pub fn note_fsid(&mut self, fsid: u64) {
        if self.fsid.replace(fsid).is_some_and(|it| it != fsid) {
            (self.expected, self.written) = (None, [0; 2]);
            self.charged = Default::default();
        }
    }

    /// How much of a file may be uncommitted when its stream is first measured. The host's `dirty`
    /// bytes leave out what has been written back, as happens early under a memory limit. So what
    /// its writer has `written` counts too, but once and within a bound, since it may be old.
    pub fn before_measuring(
        &mut self,
        output: (Thread, u64),
        size: u64,
        dirty: u64,
        written: u64,
    ) -> u64 {
        let is_new = !self.charged[0].contains(&output) && self.charged[1].insert(output);
        let written = if is_new { written } else { 0 };
        size.min(dirty.max(written.min(MAX_UNMEASURED)))
    }

    /// The real free space, when `statfs` shows `left` and streams have written `gain` more.
    /// At most `limit` is uncommitted; by default, what the last two intervals wrote.
    pub fn left_after(&mut self, left: u64, gain: u64, limit: Option<u64>, now: Instant) -> u64 {
        if now >= self.since + COMMIT_INTERVAL {
            (self.written, self.since) = ([self.written[1], 0], now);
            self.charged = [std::mem::take(&mut self.charged[1]), HashSet::new()];
        }
        self.written[1] += gain;
        let pending = limit.unwrap_or(self.written[0] + self.written[1]);
        let expected = self.expected.unwrap_or(left).saturating_sub(gain);
        *(self.expected).insert(expected.clamp(left.saturating_sub(pending), left))
    }
}

/// btrfs reports no inodes, which identifies it even under an overlay.
pub fn is_btrfs(status: &StatFs) -> bool {
    status.f_files == 0
}

/// Whether any of the process's mounts compresses. Bytes written then say little of space taken.
/// All mounts count, since a file under an overlay does not show which btrfs it is on.
pub fn may_compress(process: Thread) -> bool {
    let mounts = Process::new(process.0.cast_signed()).and_then(|it| it.mountinfo());
    let mounts = mounts.into_iter().flatten();
    let mut options = mounts.flat_map(|it| it.super_options.into_keys());
    options.any(|it| it.starts_with("compress"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_counts_at_once_and_only_once() {
        let start = Instant::now();
        let mut uncommitted = UncommittedWrites::new(start);
        let mut left = |shown, gain, intervals| {
            uncommitted.left_after(shown, gain, None, start + COMMIT_INTERVAL * intervals)
        };
        assert_eq!([left(900, 100, 0), left(900, 200, 0)], [800, 600]);
        assert_eq!(left(600, 100, 1), 500, "the first is committed");
        assert_eq!(
            [left(600, 0, 2), left(600, 0, 3)],
            [500, 600],
            "the second was deleted"
        );
    }

    #[test]
    fn what_was_written_back_before_the_first_measurement_counts_once() {
        let mut uncommitted = UncommittedWrites::new(Instant::now());
        let mut at_first = |inode, mib: [u64; 3]| {
            let [size, dirty, written] = mib.map(|it| it << 20);
            uncommitted.before_measuring((Thread(1), inode), size, dirty, written) >> 20
        };
        assert_eq!(at_first(1, [33, 6, 33]), 33);
        assert_eq!(at_first(2, [9000, 6, 1]), 6, "an old file is appended to");
        assert_eq!(at_first(3, [9000, 6, 9000]), 128, "by its old writer");
        assert_eq!(at_first(3, [9001, 6, 9001]), 6, "in another stream");
        assert_eq!(at_first(4, [1, 600, 9000]), 1, "other files were written");
    }

    #[test]
    fn each_writer_of_a_file_is_charged_again_only_when_its_charge_has_ended() {
        let start = Instant::now();
        let mut uncommitted = UncommittedWrites::new(start);
        let charges =
            [(1, 0), (2, 0), (1, 1), (1, 1), (1, 2), (1, 2)].map(|(writer, intervals)| {
                uncommitted.left_after(900, 0, None, start + COMMIT_INTERVAL * intervals);
                uncommitted.before_measuring((Thread(writer), 7), 50, 0, 50)
            });
        assert_eq!(charges, [50, 50, 0, 0, 50, 0]);
    }

    #[test]
    fn a_new_filesystem_inherits_no_writes() {
        let now = Instant::now();
        let mut uncommitted = UncommittedWrites::new(now);
        let left = [(1, 800), (1, 10), (2, 10)].map(|(fsid, gain)| {
            uncommitted.note_fsid(fsid);
            uncommitted.left_after(900, gain, None, now)
        });
        assert_eq!(left, [100, 90, 890]);
    }
}
