//! A stream: an open file that is being read in bulk, until the reading pauses or
//! slows to a trickle.
//!
//! No hook can see what a stream does to memory or a disk. So a stream asks for a
//! measurement with a [`Notice`], and reads on. The answer is a [`Gauge`], which later
//! reads are judged by, and which says how many bytes may pass before the next notice.

use core::cell::Cell;

use bytemuck::{Pod, Zeroable};

use super::verdict::{Kind, RUNAWAY, WHOLE};

/// A stream is measured once it has delivered this much, and lives while it delivers it again.
pub const BULK: u64 = 1 << 20;
/// A process's counters are brought up to date in batches of 64 pages.
pub const NOISE: u64 = 256 << 10;
const SECOND_NS: u64 = 1_000_000_000;
/// How long that may take.
pub const PAUSE_NS: u64 = 10 * SECOND_NS;
/// A refused stream ends once nobody has tried to read it for this long.
const PAUSE_WHEN_REFUSED_NS: u64 = 2 * SECOND_NS;
const LEAST_NOTICE_GAP_NS: u64 = 5_000_000;
pub const LONGEST_NOTICE_GAP_NS: u64 = 5 * SECOND_NS;
/// The most streams that are measured at once.
pub const MAX_STREAMS: usize = 1024;
pub const PLACE_BYTES: usize = 128;
/// In [`Gauge::follows`], for a harm that sets no end to the stream.
pub const FOLLOWS: u64 = 1;

/// What a stream can do that only user space can measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Harm {
    Memory,
    Disk,
    Discarded,
}

impl Harm {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Disk, Self::Discarded];

    #[inline(always)]
    pub const fn kind(self) -> Kind {
        match self {
            Self::Memory => Kind::Memory,
            Self::Disk => Kind::Disk,
            Self::Discarded => Kind::Discarded,
        }
    }

    #[inline(always)]
    pub const fn of(kind: Kind) -> Option<Self> {
        match kind {
            Kind::Memory => Some(Self::Memory),
            Kind::Disk => Some(Self::Disk),
            Kind::Discarded => Some(Self::Discarded),
            _ => None,
        }
    }
}

/// A stream's request to be measured.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Notice {
    /// Stands for the open file.
    pub file: u64,
    /// Tells the stream from the file's earlier ones.
    pub started_ns: u64,
    /// The file's byte count when the stream began, and now.
    pub origin: u64,
    pub bytes: u64,
    /// The reader, in the guard's pid namespace; 0 when it has none there.
    pub pid: u64,
    /// The lowest limit of each [`Harm`], or `u64::MAX`.
    pub limits: [u64; 3],
}

/// One harm of one stream, as it was last measured. Sizes are in bytes.
///
/// A run has one too while a crowd of its streams has taken memory down to the margin.
/// That holds only the time at which it lapses, in `next_at`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Gauge {
    pub started_ns: u64,
    /// How much of the harm is put down to the stream, as of the byte count `at_bytes`.
    pub used: u64,
    pub at_bytes: u64,
    /// Non-zero when each byte that is read adds one to that. It is then the byte count at which
    /// the stream becomes a runaway, or [`FOLLOWS`].
    pub follows: u64,
    /// The byte count at which to measure again.
    pub next_at: u64,
    /// For a share: what would be free but for the streams, and what is.
    pub room: u64,
    pub left: u64,
    /// How fast the harm has grown, each second.
    pub rate: u64,
    /// The cgroup whose limit is nearest, or the file that is written. Zero-terminated.
    pub place: [u8; PLACE_BYTES],
}

impl Gauge {
    /// What will have been used of the limit once `request` more bytes are read.
    #[inline(always)]
    pub fn level(&self, harm: Harm, bytes: u64, request: u64) -> u64 {
        let since = bytes.saturating_sub(self.at_bytes);
        let follows = u64::from(self.follows != 0);
        if harm == Harm::Discarded {
            return self.used + follows * since;
        }
        let share = (self.used + follows * (since + request)) / (self.room / WHOLE).max(1);
        share.min(WHOLE - 1) | (RUNAWAY * u64::from(self.is_runaway(bytes, request)))
    }

    #[inline(always)]
    pub fn is_runaway(&self, bytes: u64, request: u64) -> bool {
        self.follows > FOLLOWS && bytes + request >= self.follows
    }
}

/// Whether a reader that has grown this much since its second read keeps what it has `streamed`.
/// One that drops each `request` may have the last two for a moment.
#[inline(always)]
pub fn is_kept(growth: u64, streamed: u64, request: u64) -> bool {
    growth >= (NOISE + 2 * request).max(streamed / 2)
}

#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Stream {
    pub started_ns: Cell<u64>,
    /// The file's byte count when it began.
    pub origin: Cell<u64>,
    /// When it last completed a [`BULK`] or began to be refused, and the byte count then.
    paced_ns: Cell<u64>,
    paced_bytes: Cell<u64>,
    tried_ns: Cell<u64>,
    /// The byte count up to which its trips are suspended, or 0 if they never were.
    trial_end: Cell<u64>,
    /// One more than the byte count at the last refusal, or 0.
    refused_after: Cell<u64>,
    noticed_ns: Cell<u64>,
    levels: [Cell<u64>; 3],
}

impl Stream {
    /// Notes that a read is coming, and says whether it begins a new stream.
    ///
    /// A reader that goes on trying may be a slurper, or a server that wants a few bytes.
    /// So it gets one [`BULK`] on trial: a trickle ends the stream, and a slurp uses it up.
    #[inline(always)]
    pub fn begins(&self, now_ns: u64, bytes: u64) -> bool {
        let is_refused = self.is_refused(bytes);
        let since_tried = now_ns.saturating_sub(self.tried_ns.replace(now_ns));
        let since_paced = now_ns.saturating_sub(self.paced_ns.get());
        let is_new = self.started_ns.get() == 0
            || match is_refused {
                true => since_tried > PAUSE_WHEN_REFUSED_NS,
                false => since_paced > PAUSE_NS,
            };
        let starts_trial =
            is_refused && since_paced > PAUSE_WHEN_REFUSED_NS && self.trial_end.get() == 0;
        if is_new || starts_trial || bytes.saturating_sub(self.paced_bytes.get()) >= BULK {
            self.paced_ns.set(now_ns);
            self.paced_bytes.set(bytes);
        }
        if is_new {
            self.started_ns.set(now_ns);
            self.origin.set(bytes);
            self.refused_after.set(0);
            self.trial_end.set(0);
            self.noticed_ns.set(0);
            self.levels.iter().for_each(|level| level.set(0));
        } else if starts_trial {
            self.trial_end.set(bytes + BULK);
        }
        is_new
    }

    /// Whether a read of `request` bytes is spared the limits that end with a stream.
    #[inline(always)]
    pub fn is_on_trial(&self, bytes: u64, request: u64) -> bool {
        bytes + request.saturating_sub(1) < self.trial_end.get()
    }

    #[inline(always)]
    pub fn note_refusal(&self, bytes: u64) {
        if self.refused_after.replace(bytes + 1) != bytes + 1 {
            self.paced_ns.set(self.tried_ns.get());
        }
    }

    #[inline(always)]
    fn is_refused(&self, bytes: u64) -> bool {
        self.refused_after.get() == bytes + 1
    }

    #[inline(always)]
    pub fn is_bulk(&self, bytes: u64) -> bool {
        self.streamed(bytes) >= BULK
    }

    #[inline(always)]
    pub fn streamed(&self, bytes: u64) -> u64 {
        bytes.saturating_sub(self.origin.get())
    }

    #[inline(always)]
    pub fn level(&self, harm: Harm) -> u64 {
        self.levels[harm as usize].get()
    }

    /// Takes the level for the coming read from the latest gauge, and says whether a
    /// new one is due. A stream that is being refused keeps its levels, and so its trip.
    #[inline(always)]
    pub fn consult(&self, harm: Harm, gauge: Option<&Gauge>, bytes: u64, request: u64) -> bool {
        let Some(gauge) = gauge.filter(|gauge| gauge.started_ns == self.started_ns.get()) else {
            return true;
        };
        if !self.is_refused(bytes) {
            self.levels[harm as usize].set(gauge.level(harm, bytes, request));
        }
        bytes >= gauge.next_at
    }

    /// Whether it has gone unmeasured for as much as a guard would keep free of `memory_limit`.
    #[inline(always)]
    pub fn is_neglected(&self, gauge: Option<&Gauge>, bytes: u64, memory_limit: u64) -> bool {
        let gauge = gauge.filter(|gauge| gauge.started_ns == self.started_ns.get());
        let due_at = gauge.map_or(self.origin.get(), |gauge| gauge.next_at);
        bytes.saturating_sub(due_at) >= memory_limit / 16
    }

    /// Judges it by how much its reader and their ancestors have grown, who may need two copies.
    #[inline(always)]
    pub fn presume(&self, growth: u64, bytes: u64, memory_limit: u64) {
        if growth.min(self.streamed(bytes)) >= memory_limit / 3 {
            self.mark_runaway();
        }
    }

    #[inline(always)]
    pub fn mark_runaway(&self) {
        self.levels[Harm::Memory as usize].update(|level| level | RUNAWAY);
    }

    /// Whether to send a [`Notice`] now. A young stream may send them faster, since it
    /// has not shown yet how quickly it does harm.
    #[inline(always)]
    pub fn wants_notice(&self, now_ns: u64, is_due: bool) -> bool {
        let gap = match is_due {
            true => LEAST_NOTICE_GAP_NS.min(now_ns.saturating_sub(self.started_ns.get()) / 2),
            false => LONGEST_NOTICE_GAP_NS,
        };
        let is_wanted = now_ns.saturating_sub(self.noticed_ns.get()) >= gap;
        if is_wanted {
            self.noticed_ns.set(now_ns);
        }
        is_wanted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND_NS: u64 = SECOND_NS / 1000;

    /// How many streams a minute of reads makes, at one every `gap_ms`, and what they deliver.
    /// With `trips`, the first stream is over its limit.
    fn read_for_a_minute(gap_ms: u64, len: u64, trips: bool) -> (usize, u64) {
        let (stream, mut bytes, mut streams) = (Stream::default(), 0, 0);
        for count in 1..=60_000 / gap_ms {
            streams += usize::from(stream.begins(count * gap_ms * MILLISECOND_NS, bytes));
            match trips && streams == 1 && !stream.is_on_trial(bytes, 0) {
                true => stream.note_refusal(bytes),
                false => bytes += len,
            }
        }
        (streams, bytes)
    }

    #[test]
    fn a_stream_lives_while_it_is_read_in_bulk() {
        let streams = |gap_ms, len| read_for_a_minute(gap_ms, len, false).0;
        assert_eq!(streams(1, 4096), 1);
        assert_eq!(streams(9000, BULK), 1);
        assert_eq!(streams(12_000, BULK), 5);
        assert_eq!(streams(1, 32), 6, "a trickle");
    }

    #[test]
    fn a_slurper_that_retries_stays_refused() {
        for (gap_ms, len) in [(1, 512), (100, 1 << 16), (1900, BULK)] {
            assert_eq!(read_for_a_minute(gap_ms, len, true), (1, BULK));
        }
    }

    #[test]
    fn a_trickle_recovers_however_often_it_asks() {
        for gap_ms in [1, 100, 3000] {
            let (streams, bytes) = read_for_a_minute(gap_ms, 32, true);
            assert!(
                streams > 1 && bytes >= 32 * (57_000 / gap_ms - 1),
                "{gap_ms}"
            );
        }
    }

    #[test]
    fn a_level_follows_the_reading_and_holds_through_a_trip() {
        let stream = Stream::default();
        stream.begins(1, 0);
        let mut gauge = Gauge {
            started_ns: 1,
            used: 1_000_000,
            at_bytes: 2_000_000,
            follows: FOLLOWS,
            next_at: 3_000_000,
            room: 10_000_000,
            ..Gauge::zeroed()
        };
        let consult = |gauge: &Gauge, bytes, request| {
            let is_due = stream.consult(Harm::Memory, Some(gauge), bytes, request);
            (stream.level(Harm::Memory), is_due)
        };
        assert_eq!(consult(&gauge, 2_500_000, 0), (1500, false));
        assert_eq!(consult(&gauge, 3_000_000, 1_000_000), (3000, true));
        stream.note_refusal(3_000_000);
        (gauge.used, gauge.follows) = (0, 0);
        assert_eq!(consult(&gauge, 3_000_000, 0).0, 3000);

        gauge.used = 9_000_000;
        assert!(stream.begins(3 * SECOND_NS, 3_000_000));
        assert_eq!(consult(&gauge, 3_000_000, 0), (0, true), "an old gauge");
    }
}
