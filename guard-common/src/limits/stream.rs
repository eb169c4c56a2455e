//! A stream: an open file that is being read in bulk, until the reading pauses or slows down.
//!
//! An eBPF program cannot see what a stream does to memory or a disk. So it sends a
//! [`MeasureRequest`] and lets the read go on. User space answers with a [`Measurement`], by which
//! later reads are judged, and which says how many bytes may pass before the next request.

use core::cell::Cell;

use bytemuck::{Pod, Zeroable};

use super::usage::{Kind, RUNAWAY, WHOLE};

/// A stream is measured once it has delivered this much. It must keep delivering this much within
/// each [`IDLE_NS`], or it ends.
pub const BULK: u64 = 1 << 20;
/// Smaller growth cannot be seen: the kernel updates a process's RSS in batches of 64 pages.
pub const NOISE: u64 = 256 << 10;
const SECOND_NS: u64 = 1_000_000_000;
/// A stream or a walk ends after this long without progress.
pub const IDLE_NS: u64 = 10 * SECOND_NS;
/// A refused stream ends once nobody has tried to read it for this long.
const IDLE_WHEN_REFUSED_NS: u64 = 2 * SECOND_NS;
const MIN_REQUEST_GAP_NS: u64 = 5_000_000;
pub const MAX_REQUEST_GAP_NS: u64 = 5 * SECOND_NS;
/// The most streams that are measured at once.
pub const MAX_STREAMS: usize = 1024;
/// The size of [`Measurement::place`].
pub const PLACE_BYTES: usize = 128;
/// In [`Measurement::grows_until`]: the harm grows with each byte, but never makes the stream a
/// runaway.
pub const NO_END: u64 = 1;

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
pub struct MeasureRequest {
    /// The kernel's address of the open file.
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
/// A run also has one while a crowd of its streams has taken memory down to the margin. Only
/// [`crowd_expires_ns`](Self::crowd_expires_ns) is set in it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Measurement {
    pub started_ns: u64,
    /// How much of the harm is blamed on the stream, as of the byte count `at_bytes`.
    pub used: u64,
    pub at_bytes: u64,
    /// 0 unless each byte that is read adds one to `used`. Otherwise the byte count at which the
    /// stream becomes a [`RUNAWAY`], or [`NO_END`].
    pub grows_until: u64,
    /// The byte count at which to measure again.
    pub next_at: u64,
    /// For a share: what would be free without the streams, and what is free now.
    pub room: u64,
    pub left: u64,
    /// How fast the harm has grown, in bytes a second.
    pub rate: u64,
    /// The cgroup whose limit is nearest, or the file that is written. Zero-terminated.
    pub place: [u8; PLACE_BYTES],
}

impl Measurement {
    /// When a run's measurement expires. It is kept in `next_at`, which a run does not need.
    #[inline(always)]
    pub const fn crowd_expires_ns(&self) -> u64 {
        self.next_at
    }

    /// How much of the limit will have been used once `call_bytes` more bytes are read.
    #[inline(always)]
    pub fn level(&self, harm: Harm, bytes: u64, call_bytes: u64) -> u64 {
        let since = bytes.saturating_sub(self.at_bytes);
        let grows = u64::from(self.grows_until != 0);
        if harm == Harm::Discarded {
            return self.used + grows * since;
        }
        let share = (self.used + grows * (since + call_bytes)) / (self.room / WHOLE).max(1);
        share.min(WHOLE - 1) | (RUNAWAY * u64::from(self.is_runaway(bytes, call_bytes)))
    }

    #[inline(always)]
    pub fn is_runaway(&self, bytes: u64, call_bytes: u64) -> bool {
        self.grows_until > NO_END && bytes + call_bytes >= self.grows_until
    }
}

/// Whether a reader that has grown this much since its second read is keeping what it reads. A
/// reader that frees each buffer may still hold the last two for a moment.
#[inline(always)]
pub fn is_kept(growth: u64, streamed: u64, call_bytes: u64) -> bool {
    growth >= (NOISE + 2 * call_bytes).max(streamed / 2)
}

/// What an open file remembers about its present stream.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct StreamState {
    pub started_ns: Cell<u64>,
    /// The file's byte count when the stream began.
    pub origin: Cell<u64>,
    /// When it last completed a [`BULK`] or began to be refused, and the byte count then.
    pub progress_ns: Cell<u64>,
    pub progress_bytes: Cell<u64>,
    /// When a read was last attempted.
    pub tried_ns: Cell<u64>,
    /// The byte count up to which its trips are suspended, or 0 if they never were.
    pub trial_end: Cell<u64>,
    /// One more than the byte count at the last refusal, or 0.
    pub refused_after: Cell<u64>,
    /// When a measurement was last requested.
    pub requested_ns: Cell<u64>,
    /// How much has been used of the limit on each [`Harm`].
    pub levels: [Cell<u64>; 3],
}

impl StreamState {
    /// Notes a coming read, and returns whether it begins a new stream.
    ///
    /// A refused reader that keeps trying may want the whole file, or may be a server that wants a
    /// few bytes. So it gets one [`BULK`] on trial. If it reads that slowly, the stream ends; if it
    /// uses it up, it is refused again.
    #[inline(always)]
    pub fn note_read(&self, now_ns: u64, bytes: u64) -> bool {
        let is_refused = self.is_refused(bytes);
        let since_tried = now_ns.saturating_sub(self.tried_ns.replace(now_ns));
        let since_progress = now_ns.saturating_sub(self.progress_ns.get());
        let is_new = self.started_ns.get() == 0
            || match is_refused {
                true => since_tried > IDLE_WHEN_REFUSED_NS,
                false => since_progress > IDLE_NS,
            };
        let starts_trial =
            is_refused && since_progress > IDLE_WHEN_REFUSED_NS && self.trial_end.get() == 0;
        if is_new || starts_trial || bytes.saturating_sub(self.progress_bytes.get()) >= BULK {
            self.progress_ns.set(now_ns);
            self.progress_bytes.set(bytes);
        }
        if is_new {
            self.started_ns.set(now_ns);
            self.origin.set(bytes);
            self.refused_after.set(0);
            self.trial_end.set(0);
            self.requested_ns.set(0);
            self.levels.iter().for_each(|level| level.set(0));
        } else if starts_trial {
            self.trial_end.set(bytes + BULK);
        }
        is_new
    }

    /// Whether a read of `call_bytes` is exempt from the limits that end with a stream.
    #[inline(always)]
    pub(crate) fn is_on_trial(&self, bytes: u64, call_bytes: u64) -> bool {
        bytes + call_bytes.saturating_sub(1) < self.trial_end.get()
    }

    #[inline(always)]
    pub(crate) fn note_refusal(&self, bytes: u64) {
        if self.refused_after.replace(bytes + 1) != bytes + 1 {
            self.progress_ns.set(self.tried_ns.get());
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

    /// Sets the level for the coming read from the latest measurement, and returns whether a new
    /// one is due. A stream that is being refused keeps its levels, so it stays tripped.
    #[inline(always)]
    pub fn update_level(
        &self,
        harm: Harm,
        measurement: Option<&Measurement>,
        bytes: u64,
        call_bytes: u64,
    ) -> bool {
        let Some(measurement) =
            measurement.filter(|measurement| measurement.started_ns == self.started_ns.get())
        else {
            return true;
        };
        if !self.is_refused(bytes) {
            self.levels[harm as usize].set(measurement.level(harm, bytes, call_bytes));
        }
        bytes >= measurement.next_at
    }

    /// Whether the measurement is late by a cushion's worth of bytes: a sixteenth of
    /// `memory_limit`.
    #[inline(always)]
    pub fn is_overdue(
        &self,
        measurement: Option<&Measurement>,
        bytes: u64,
        memory_limit: u64,
    ) -> bool {
        let measurement =
            measurement.filter(|measurement| measurement.started_ns == self.started_ns.get());
        let due_at = measurement.map_or(self.origin.get(), |measurement| measurement.next_at);
        bytes.saturating_sub(due_at) >= memory_limit / 16
    }

    /// Judges the stream without a measurement, by the growth of the reader and its ancestors. They
    /// may keep a third of the limit, since they may need room for two more copies.
    #[inline(always)]
    pub fn judge_by_growth(&self, growth: u64, bytes: u64, memory_limit: u64) {
        if growth.min(self.streamed(bytes)) >= memory_limit / 3 {
            self.mark_runaway();
        }
    }

    #[inline(always)]
    pub fn mark_runaway(&self) {
        self.levels[Harm::Memory as usize].update(|level| level | RUNAWAY);
    }

    /// Whether to send a [`MeasureRequest`] now. A young stream may send them more often, since it
    /// has not yet shown how quickly it does harm.
    #[inline(always)]
    pub fn should_request(&self, now_ns: u64, is_due: bool) -> bool {
        let gap = match is_due {
            true => MIN_REQUEST_GAP_NS.min(now_ns.saturating_sub(self.started_ns.get()) / 2),
            false => MAX_REQUEST_GAP_NS,
        };
        let is_wanted = now_ns.saturating_sub(self.requested_ns.get()) >= gap;
        if is_wanted {
            self.requested_ns.set(now_ns);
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
        let (stream, mut bytes, mut streams) = (StreamState::default(), 0, 0);
        for count in 1..=60_000 / gap_ms {
            streams += usize::from(stream.note_read(count * gap_ms * MILLISECOND_NS, bytes));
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
    fn a_bulk_reader_that_retries_stays_refused() {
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
        let stream = StreamState::default();
        stream.note_read(1, 0);
        let mut measurement = Measurement {
            started_ns: 1,
            used: 1_000_000,
            at_bytes: 2_000_000,
            grows_until: NO_END,
            next_at: 3_000_000,
            room: 10_000_000,
            ..Measurement::zeroed()
        };
        let update_level = |measurement: &Measurement, bytes, call_bytes| {
            let is_due = stream.update_level(Harm::Memory, Some(measurement), bytes, call_bytes);
            (stream.level(Harm::Memory), is_due)
        };
        assert_eq!(update_level(&measurement, 2_500_000, 0), (1500, false));
        assert_eq!(
            update_level(&measurement, 3_000_000, 1_000_000),
            (3000, true)
        );
        stream.note_refusal(3_000_000);
        (measurement.used, measurement.grows_until) = (0, 0);
        assert_eq!(update_level(&measurement, 3_000_000, 0).0, 3000);

        measurement.used = 9_000_000;
        assert!(stream.note_read(3 * SECOND_NS, 3_000_000));
        assert_eq!(
            update_level(&measurement, 3_000_000, 0),
            (0, true),
            "an old gauge"
        );
    }
}
