//! Works out how much of what a process has read came from one of its files.
//!
//! The kernel counts bytes for the whole process. A file's position shows its part, but
//! devices have none, and `pread` leaves it alone. Those bytes are put down to the file if
//! somebody has read it meanwhile, and stay unproven until a probation.

use std::time::Duration;

/// Fewer bytes than this are not worth asking the witness about.
const WORTH_ASKING: u64 = 64 << 10;
/// `splice` is in no count. It moves at most about this many bytes in a nanosecond of CPU time.
const SPLICE_SPEED: u64 = 8;

/// A reader by `read` is silent too, for a tick in a long call or a write. It takes this much to
/// show that it has changed its way.
const LONG_SILENCE: Duration = Duration::from_millis(200);

/// What a process has done between two looks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Interval {
    pub bytes: u64,
    pub calls: u64,
    /// Time in the kernel, if that is all there is to show for it.
    pub silent: Duration,
}

/// What a file is found to have delivered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    None,
    /// Its position has moved on, from this offset.
    Proven {
        offset: u64,
        bytes: u64,
    },
    Unproven {
        bytes: u64,
    },
}

/// What the witness says of the time since it was last asked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Testimony {
    NotAskedYet,
    Read,
    NotRead,
}

#[derive(Debug, Default)]
pub struct Estimate {
    pub position: u64,
    /// The counter is read after the position, and so may have been ahead by this much.
    lead: u64,
    /// What the process read just before the file was seen. It is reason to ask the witness, but is
    /// never counted, or a file could be refused short of its limit.
    before_sight: u64,
    /// What was read just before the witness was asked, and so is unknown to it.
    unwitnessed: u64,
    /// The witness has been asked anew since it last found the file unread.
    is_asked_anew: bool,
    /// What may be the file's, and awaits the witness.
    pending: Interval,
    /// What has been put down to it without proof, and in how many calls.
    pub unproven: u64,
    calls: u64,
    /// How much of that was inferred from CPU time.
    pub guessed: u64,
    /// Once the counter has shown it to be streamed: the silent time since it last did.
    silence: Option<Duration>,
}

impl Estimate {
    /// For a file that was not open at the start of `interval`. Also returns how much it has delivered from offset 0.
    pub fn at_first_sight(position: u64, interval: Interval) -> (Self, u64) {
        let mut estimate = Self {
            position,
            ..Self::default()
        };
        estimate.before_sight = if position == 0 { interval.bytes } else { 0 };
        estimate.is_asked_anew = true;
        // Where it is further than the process has read, it has been moved there.
        let lead = interval.bytes.checked_sub(position);
        estimate.lead = lead.unwrap_or(0);
        (estimate, lead.map_or(0, |_| position))
    }

    pub fn update(
        &mut self,
        position: u64,
        interval: Interval,
        witness: impl FnOnce() -> Testimony,
    ) -> Progress {
        let offset = std::mem::replace(&mut self.position, position);
        let most = interval.bytes + self.lead;
        if interval.bytes != 0 {
            self.lead = interval.bytes;
        }
        if position != offset {
            self.pending = Interval::default();
            return match position.checked_sub(offset) {
                Some(bytes) if bytes <= most => Progress::Proven { offset, bytes },
                _ => Progress::Unproven {
                    bytes: self.suspect(interval.bytes, interval.calls),
                },
            };
        }
        self.pending.bytes += interval.bytes;
        self.pending.calls += interval.calls;
        let guessed = self.guess(interval);
        let is_new = interval.bytes == 0 && self.unproven == 0 && self.awaits_witness();
        if self.pending.bytes + guessed < WORTH_ASKING && !is_new {
            return Progress::None;
        }
        let testimony = witness();
        self.is_asked_anew |= testimony != Testimony::NotRead;
        match testimony {
            Testimony::Read if interval.bytes + guessed != 0 => {
                let Interval { bytes, calls, .. } = std::mem::take(&mut self.pending);
                self.guessed += guessed;
                if guessed == 0 {
                    self.silence = Some(Duration::ZERO);
                }
                Progress::Unproven {
                    bytes: self.suspect(bytes + guessed, calls),
                }
            }
            Testimony::NotRead if interval.bytes != 0 => {
                if std::mem::take(&mut self.is_asked_anew) {
                    self.unwitnessed += self.before_sight + self.pending.bytes;
                }
                (self.pending, self.before_sight) = (Interval::default(), 0);
                Progress::None
            }
            _ => Progress::None,
        }
    }

    /// What it may have spliced.
    fn guess(&mut self, interval: Interval) -> u64 {
        let silence = self.silence.as_mut().map(|silence| {
            *silence += interval.silent;
            *silence
        });
        match silence {
            Some(silence) if silence < LONG_SILENCE => 0,
            _ => interval.silent.as_nanos() as u64 * SPLICE_SPEED,
        }
    }

    fn suspect(&mut self, bytes: u64, calls: u64) -> u64 {
        self.unproven += bytes;
        self.calls += calls;
        bytes
    }

    pub fn is_guess(&self) -> bool {
        self.guessed != 0
    }

    /// One silent tick makes a guess, which only a probation takes back. Counted bytes can outweigh it.
    pub fn is_mostly_guess(&self) -> bool {
        self.guessed > self.unproven / 2
    }

    /// How much the file may have delivered that is in no count.
    pub fn uncounted(&self) -> u64 {
        self.before_sight + self.unwitnessed
    }

    /// Whether there are bytes that the next look may put down to the file.
    pub fn awaits_witness(&self) -> bool {
        self.pending.bytes + self.before_sight >= WORTH_ASKING
    }

    /// The largest part of the unproven bytes that reads of this size can account for.
    pub fn share_in_reads_of(&self, size: u64) -> f64 {
        match self.is_guess() || self.unproven == 0 {
            true => 1.0,
            false => (size.saturating_mul(self.calls) as f64 / self.unproven as f64).min(1.0),
        }
    }

    /// Leaves nothing unproven.
    pub fn settle(&mut self) {
        *self = Self {
            position: self.position,
            silence: self.silence,
            ..Self::default()
        };
    }
}

#[cfg(test)]
mod tests {
    use super::{Testimony::*, *};

    const MIB: u64 = 1 << 20;

    #[test]
    fn counted_bytes_outweigh_a_silent_tick() {
        let (mut estimate, _) = Estimate::at_first_sight(0, Interval::default());
        let tick = Interval {
            silent: Duration::from_millis(10),
            ..Interval::default()
        };
        estimate.update(0, tick, || Read);
        assert!(estimate.is_mostly_guess());
        estimate.update(0, read(100 * MIB), || Read);
        assert!(estimate.is_guess() && !estimate.is_mostly_guess());
        assert_eq!(estimate.unproven - estimate.guessed, 100 * MIB);
    }

    fn read(bytes: u64) -> Interval {
        Interval {
            bytes,
            calls: bytes.div_ceil(MIB),
            ..Interval::default()
        }
    }

    #[test]
    fn a_position_is_proof_unless_it_has_leapt() {
        let (mut estimate, streamed) = Estimate::at_first_sight(3 * MIB, read(4 * MIB));
        assert_eq!(streamed, 3 * MIB);
        let step = estimate.update(5 * MIB, read(90 * MIB), || unreachable!());
        assert_eq!(
            step,
            Progress::Proven {
                offset: 3 * MIB,
                bytes: 2 * MIB
            }
        );
        let leap = estimate.update(1 << 38, read(4096), || unreachable!());
        assert_eq!(leap, Progress::Unproven { bytes: 4096 });
        assert_eq!(Estimate::at_first_sight(1 << 38, read(4 * MIB)).1, 0);
    }

    #[test]
    fn a_counter_that_was_ahead_of_the_position_breaks_no_stream() {
        let (mut estimate, _) = Estimate::at_first_sight(3 * MIB, read(5 * MIB));
        estimate.update(3 * MIB, read(0), || unreachable!());
        let step = estimate.update(6 * MIB, read(MIB), || unreachable!());
        assert_eq!(
            step,
            Progress::Proven {
                offset: 3 * MIB,
                bytes: 3 * MIB
            }
        );
    }

    #[test]
    fn a_file_that_nobody_reads_is_blamed_for_nothing() {
        let (mut estimate, _) = Estimate::at_first_sight(0, read(9 * MIB));
        for testimony in [NotAskedYet, NotRead, NotRead] {
            assert_eq!(
                estimate.update(0, read(900 * MIB), || testimony),
                Progress::None
            );
        }
        assert_eq!(
            estimate.update(0, read(MIB), || Read),
            Progress::Unproven { bytes: MIB }
        );
    }

    #[test]
    fn a_reader_that_is_off_its_cpu_for_one_look_may_still_have_streamed_from_the_start() {
        let (mut estimate, _) = Estimate::at_first_sight(0, read(9 * MIB));
        estimate.update(0, read(MIB), || NotRead);
        estimate.update(0, read(900 * MIB), || NotRead);
        assert_eq!((estimate.uncounted(), estimate.unproven), (10 * MIB, 0));
    }

    #[test]
    fn a_stream_is_charged_from_when_it_was_seen_and_however_slow() {
        let (mut estimate, _) = Estimate::at_first_sight(0, read(9 * MIB));
        assert_eq!(estimate.update(0, read(0), || NotAskedYet), Progress::None);
        assert_eq!(
            estimate.update(0, read(0), || Read),
            Progress::None,
            "another's read"
        );
        assert_eq!(
            estimate.update(0, read(MIB), || Read),
            Progress::Unproven { bytes: MIB }
        );
        (0..64).for_each(|_| _ = estimate.update(0, read(1024), || Read));
        assert_eq!(estimate.unproven, MIB + 64 * 1024);
    }

    #[test]
    fn a_reader_by_read_is_not_taken_to_splice_for_a_moment_of_silence() {
        let silent = |milliseconds| Interval {
            silent: Duration::from_millis(milliseconds),
            ..Interval::default()
        };
        let (mut estimate, _) = Estimate::at_first_sight(0, read(0));
        for interval in [read(MIB), silent(150), read(MIB), silent(150)] {
            estimate.update(0, interval, || Read);
        }
        assert_eq!((estimate.unproven, estimate.is_guess()), (2 * MIB, false));
        estimate.update(0, silent(50), || Read);
        assert!(estimate.is_guess());
    }

    #[test]
    fn small_reads_cannot_account_for_many_bytes_in_few_calls() {
        let (mut estimate, _) = Estimate::at_first_sight(0, read(0));
        estimate.update(0, read(4096 * MIB), || Read);
        assert!(estimate.share_in_reads_of(32) < 0.001);
        assert_eq!(estimate.share_in_reads_of(MIB), 1.0);
    }
}
