//! Estimates how much of what a process has read came from one of its files.
//!
//! The kernel counts bytes only for the whole process. A file's position shows its part, but
//! devices have no position, and `pread` does not move it. Then the bytes are attributed to the
//! file if inotify says that it was read meanwhile, and they stay unverified until a trace check.

use std::time::Duration;

/// Fewer bytes than this are not worth checking the read notifier for.
const MIN_BYTES_TO_CHECK: u64 = 64 << 10;
/// `splice` is not counted in `/proc/PID/io`. It moves at most about this many bytes per ns of CPU.
const SPLICE_SPEED: u64 = 8;
/// A process that uses `read` can also spend a tick in the kernel with no byte counted, in a long
/// call or a write. Only after this much such time is it taken to have switched to `splice`.
const SWITCH_TO_SPLICE: Duration = Duration::from_millis(200);

/// What a process has done between two scans.
#[derive(Clone, Copy, Debug, Default)]
pub struct Interval {
    pub bytes: u64,
    pub calls: u64,
    /// Time in the kernel that no counted byte explains, which suggests `splice`.
    pub kernel_time: Duration,
}

/// What a file is found to have delivered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    None,
    /// The position has advanced from `offset`.
    Verified {
        offset: u64,
        bytes: u64,
    },
    Unverified {
        bytes: u64,
        /// Bytes that were guessed earlier, and are now taken back.
        disproved: u64,
    },
}

/// Whether the file has been read since the read notifier was armed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NotifierState {
    JustArmed,
    Read,
    NotRead,
}

#[derive(Debug, Default)]
pub struct Estimate {
    pub position: u64,
    /// The process's counter is read after the position, so it may have been ahead by this much.
    lead: u64,
    /// Bytes that the process read just before we found the file. They are a reason to arm the
    /// notifier, but are never counted, or the file could be refused short of its limit.
    before_found: u64,
    /// Bytes read just before the notifier was armed, which it could not report.
    before_armed: u64,
    /// The notifier has been armed again since it last found the file unread.
    is_newly_armed: bool,
    /// Reads that may be of this file, until the notifier has been checked.
    pending: Interval,
    /// Bytes attributed to the file that its position does not confirm, and their number of calls.
    pub unverified: u64,
    calls: u64,
    /// How many of the unverified bytes were guessed from kernel time.
    pub guessed: u64,
    /// The unexplained kernel time since counted bytes were last attributed to the
    /// file, if any were.
    time_since_read: Option<Duration>,
}

impl Estimate {
    /// The file was opened during `interval`. Also returns how much it has delivered from offset 0.
    pub fn for_new_file(position: u64, interval: Interval) -> (Self, u64) {
        // A position beyond what the process has read was reached by seeking.
        let lead = interval.bytes.checked_sub(position);
        let estimate = Self {
            position,
            lead: lead.unwrap_or(0),
            before_found: if position == 0 { interval.bytes } else { 0 },
            is_newly_armed: true,
            ..Self::default()
        };
        (estimate, lead.map_or(0, |_| position))
    }

    pub fn update(
        &mut self,
        position: u64,
        interval: Interval,
        check_notifier: impl FnOnce() -> NotifierState,
    ) -> Progress {
        let offset = std::mem::replace(&mut self.position, position);
        let most = interval.bytes + self.lead;
        if interval.bytes != 0 {
            self.lead = interval.bytes;
        }
        if position != offset {
            self.pending = Interval::default();
            return match position.checked_sub(offset) {
                Some(bytes) if bytes <= most => Progress::Verified { offset, bytes },
                _ => self.add_unverified(interval.bytes, interval.calls, 0),
            };
        }
        self.pending.bytes += interval.bytes;
        self.pending.calls += interval.calls;
        let guessed = self.guess_spliced(interval);
        let is_first_check =
            interval.bytes == 0 && self.unverified == 0 && self.has_pending_bytes();
        if self.pending.bytes + guessed < MIN_BYTES_TO_CHECK && !is_first_check {
            return Progress::None;
        }
        let state = check_notifier();
        self.is_newly_armed |= state != NotifierState::NotRead;
        match state {
            NotifierState::Read if interval.bytes + guessed != 0 => {
                let Interval { bytes, calls, .. } = std::mem::take(&mut self.pending);
                self.guessed += guessed;
                // The first counted bytes show that it does not splice after all.
                let is_first =
                    guessed == 0 && self.time_since_read.replace(Duration::ZERO).is_none();
                let disproved = if is_first { self.guessed } else { 0 };
                self.add_unverified(bytes + guessed, calls, disproved)
            }
            NotifierState::NotRead if interval.bytes != 0 => {
                if std::mem::take(&mut self.is_newly_armed) {
                    self.before_armed += self.before_found + self.pending.bytes;
                }
                (self.pending, self.before_found) = (Interval::default(), 0);
                Progress::None
            }
            _ => Progress::None,
        }
    }

    fn guess_spliced(&mut self, interval: Interval) -> u64 {
        self.time_since_read = self.time_since_read.map(|it| it + interval.kernel_time);
        match self.time_since_read {
            Some(time) if time < SWITCH_TO_SPLICE => 0,
            _ => interval.kernel_time.as_nanos() as u64 * SPLICE_SPEED,
        }
    }

    fn add_unverified(&mut self, bytes: u64, calls: u64, disproved: u64) -> Progress {
        self.unverified = self.unverified + bytes - disproved;
        self.guessed -= disproved;
        self.calls += calls;
        Progress::Unverified { bytes, disproved }
    }

    pub fn is_guess(&self) -> bool {
        self.guessed != 0
    }

    /// Unlike `is_guess`, which one tick in the kernel sets until the next trace check, this turns
    /// false again once counted bytes outweigh the guess.
    pub fn is_mostly_guess(&self) -> bool {
        self.guessed > self.unverified / 2
    }

    /// Bytes that the file may have delivered, but that were never attributed to it.
    pub fn uncounted(&self) -> u64 {
        self.before_found + self.before_armed
    }

    /// Whether there are bytes that the next scan may attribute to the file.
    pub fn has_pending_bytes(&self) -> bool {
        self.pending.bytes + self.before_found >= MIN_BYTES_TO_CHECK
    }

    /// The largest fraction of the unverified bytes that reads of this size can account for.
    pub fn fraction_in_reads_of(&self, size: u64) -> f64 {
        match self.is_guess() || self.unverified == 0 {
            true => 1.0,
            false => (size.saturating_mul(self.calls) as f64 / self.unverified as f64).min(1.0),
        }
    }

    pub fn clear_unverified(&mut self) {
        *self = Self {
            position: self.position,
            time_since_read: self.time_since_read,
            ..Self::default()
        };
    }
}

#[cfg(test)]
mod tests {
    use super::{NotifierState::*, *};

    const MIB: u64 = 1 << 20;

    #[test]
    fn counted_bytes_outweigh_a_stall_in_the_kernel() {
        let (mut estimate, _) = Estimate::for_new_file(0, Interval::default());
        let stall = Interval {
            kernel_time: SWITCH_TO_SPLICE,
            ..Interval::default()
        };
        estimate.update(0, read(MIB), || Read);
        estimate.update(0, stall, || Read);
        assert!(estimate.is_mostly_guess());
        estimate.update(0, read(2048 * MIB), || Read);
        assert!(estimate.is_guess() && !estimate.is_mostly_guess());
        assert_eq!(estimate.unverified - estimate.guessed, 2049 * MIB);
    }

    fn unverified(bytes: u64, disproved: u64) -> Progress {
        Progress::Unverified { bytes, disproved }
    }

    fn read(bytes: u64) -> Interval {
        Interval {
            bytes,
            calls: bytes.div_ceil(MIB),
            ..Interval::default()
        }
    }

    #[test]
    fn a_position_verifies_bytes_unless_it_has_jumped() {
        let (mut estimate, streamed) = Estimate::for_new_file(3 * MIB, read(4 * MIB));
        assert_eq!(streamed, 3 * MIB);
        let step = estimate.update(5 * MIB, read(90 * MIB), || unreachable!());
        assert_eq!(
            step,
            Progress::Verified {
                offset: 3 * MIB,
                bytes: 2 * MIB
            }
        );
        let jump = estimate.update(1 << 38, read(4096), || unreachable!());
        assert_eq!(jump, unverified(4096, 0));
        assert_eq!(Estimate::for_new_file(1 << 38, read(4 * MIB)).1, 0);
    }

    #[test]
    fn a_counter_that_was_ahead_of_the_position_breaks_no_stream() {
        let (mut estimate, _) = Estimate::for_new_file(3 * MIB, read(5 * MIB));
        estimate.update(3 * MIB, read(0), || unreachable!());
        let step = estimate.update(6 * MIB, read(MIB), || unreachable!());
        assert_eq!(
            step,
            Progress::Verified {
                offset: 3 * MIB,
                bytes: 3 * MIB
            }
        );
    }

    #[test]
    fn a_file_that_nobody_reads_is_blamed_for_nothing() {
        let (mut estimate, _) = Estimate::for_new_file(0, read(9 * MIB));
        for state in [JustArmed, NotRead, NotRead] {
            assert_eq!(
                estimate.update(0, read(900 * MIB), || state),
                Progress::None
            );
        }
        assert_eq!(estimate.update(0, read(MIB), || Read), unverified(MIB, 0));
    }

    #[test]
    fn a_reader_that_is_off_its_cpu_for_one_scan_may_still_have_streamed_from_the_start() {
        let (mut estimate, _) = Estimate::for_new_file(0, read(9 * MIB));
        estimate.update(0, read(MIB), || NotRead);
        estimate.update(0, read(900 * MIB), || NotRead);
        assert_eq!((estimate.uncounted(), estimate.unverified), (10 * MIB, 0));
    }

    #[test]
    fn a_stream_is_charged_from_when_it_was_seen_and_however_slow() {
        let (mut estimate, _) = Estimate::for_new_file(0, read(9 * MIB));
        assert_eq!(estimate.update(0, read(0), || JustArmed), Progress::None);
        assert_eq!(
            estimate.update(0, read(0), || Read),
            Progress::None,
            "another's read"
        );
        assert_eq!(estimate.update(0, read(MIB), || Read), unverified(MIB, 0));
        (0..64).for_each(|_| _ = estimate.update(0, read(1024), || Read));
        assert_eq!(estimate.unverified, MIB + 64 * 1024);
    }

    #[test]
    fn a_moment_in_the_kernel_is_not_taken_for_a_switch_to_splice() {
        let kernel_time = |milliseconds| Interval {
            kernel_time: Duration::from_millis(milliseconds),
            ..Interval::default()
        };
        let (mut estimate, _) = Estimate::for_new_file(0, read(0));
        for interval in [read(MIB), kernel_time(150), read(MIB), kernel_time(150)] {
            estimate.update(0, interval, || Read);
        }
        assert_eq!((estimate.unverified, estimate.is_guess()), (2 * MIB, false));
        estimate.update(0, kernel_time(50), || Read);
        assert!(estimate.is_guess());
    }

    #[test]
    fn a_guess_before_the_first_counted_read_is_disproved() {
        let tick = Interval {
            kernel_time: Duration::from_millis(10),
            ..Interval::default()
        };
        let (mut estimate, _) = Estimate::for_new_file(0, read(0));
        let [_, first, second] =
            [tick, read(MIB), read(MIB)].map(|it| estimate.update(0, it, || Read));
        assert_eq!(
            [first, second],
            [unverified(MIB, 80_000_000), unverified(MIB, 0)]
        );
        assert_eq!((estimate.unverified, estimate.is_guess()), (2 * MIB, false));
    }

    #[test]
    fn small_reads_cannot_account_for_many_bytes_in_few_calls() {
        let (mut estimate, _) = Estimate::for_new_file(0, read(0));
        estimate.update(0, read(4096 * MIB), || Read);
        assert!(estimate.fraction_in_reads_of(32) < 0.001);
        assert_eq!(estimate.fraction_in_reads_of(MIB), 1.0);
    }
}
