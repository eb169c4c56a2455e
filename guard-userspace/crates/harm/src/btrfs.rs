//! btrfs shows a write in its free space only once that is committed.

use std::time::{Duration, Instant};

use guard_linux::thread::Thread;

/// The default of its `commit` option.
const COMMIT_INTERVAL: Duration = Duration::from_secs(30);

/// What streams have written to one filesystem, and it has yet to show.
pub struct Backlog {
    /// What will be left, if nothing but streams has taken any.
    expected: Option<u64>,
    /// In the last interval and in this one, and when this one began.
    written: [u64; 2],
    since: Instant,
}

impl Backlog {
    pub fn new(now: Instant) -> Self {
        Self {
            expected: None,
            written: [0; 2],
            since: now,
        }
    }

    /// It shows `left`, and streams have written `gain` more. No more than `most` is awaited.
    pub fn left_after(&mut self, left: u64, gain: u64, most: Option<u64>, now: Instant) -> u64 {
        if now >= self.since + COMMIT_INTERVAL {
            (self.written, self.since) = ([self.written[1], 0], now);
        }
        self.written[1] += gain;
        let awaited = most.unwrap_or(self.written[0] + self.written[1]);
        let expected = self.expected.unwrap_or(left).saturating_sub(gain);
        *(self.expected).insert(expected.clamp(left.saturating_sub(awaited), left))
    }
}

/// If so, what is written says little of what it will take.
pub fn may_compress(process: Thread) -> bool {
    let mounts =
        procfs::process::Process::new(process.0.cast_signed()).and_then(|it| it.mountinfo());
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
        let mut backlog = Backlog::new(start);
        let mut left = |shown, gain, intervals| {
            backlog.left_after(shown, gain, None, start + COMMIT_INTERVAL * intervals)
        };
        assert_eq!([left(900, 100, 0), left(900, 200, 0)], [800, 600]);
        assert_eq!(left(600, 100, 1), 500, "the first is committed");
        assert_eq!(
            [left(600, 0, 2), left(600, 0, 3)],
            [500, 600],
            "the second was deleted"
        );
    }
}
