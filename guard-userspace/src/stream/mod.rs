//! Measures the harm that a stream is doing, for every engine.
//!
//! An engine passes each [`Notice`] to the stream's [`Watch`]es, and judges its reads by the
//! [`Gauge`]s that come back. Nothing here has a timer: a stream that stops is measured no more.

mod cgroups;
mod discard;
mod disk;
mod memory;

use std::{
    io,
    sync::Once,
    time::{Duration, Instant},
};

use bytemuck::Zeroable;
use guard_common::{
    stream::{BULK, Gauge, Harm, LONGEST_NOTICE_GAP_NS, Notice, PLACE_BYTES},
    verdict::WHOLE,
};

pub use self::{cgroups::Hierarchy, memory::left_to as memory_left_to};
use self::{discard::Discard, disk::Disk, memory::Memory};
use crate::{policy::caps, sys::thread::Thread};

const LONGEST_STRIDE: u64 = 256 << 20;

/// How far a stream has come.
#[derive(Clone, Copy)]
struct Progress {
    reader: Thread,
    streamed: u64,
}

/// One measurement of one harm. Its fields are those of a [`Gauge`].
#[derive(Debug, Default)]
struct Measure {
    used: u64,
    follows: bool,
    room: u64,
    left: u64,
    place: Vec<u8>,
}

enum Meter {
    Memory(Memory),
    Disk(Disk),
    Discard(Discard),
}

/// Follows one harm of one open file, from stream to stream.
pub struct Watch {
    harm: Harm,
    meter: Meter,
    gauge: Gauge,
    /// When the stream was first measured, and how much it had delivered.
    first: Option<(Instant, u64)>,
    measured: Instant,
}

impl Watch {
    pub fn new(harm: Harm) -> Self {
        Self {
            harm,
            meter: match harm {
                Harm::Memory => Meter::Memory(Memory::default()),
                Harm::Disk => Meter::Disk(Disk::default()),
                Harm::Discarded => Meter::Discard(Discard::default()),
            },
            gauge: Gauge::zeroed(),
            first: None,
            measured: Instant::now(),
        }
    }

    pub fn gauge(&self) -> &Gauge {
        &self.gauge
    }

    pub fn make_due(&mut self) {
        self.gauge.next_at = 0;
    }

    pub fn age(&self) -> Duration {
        self.measured.elapsed()
    }

    /// Measures the stream if that is due, and says whether it was.
    pub fn update(&mut self, notice: &Notice, cgroups: &Hierarchy) -> bool {
        if notice.started_ns != self.gauge.started_ns {
            *self = Self::new(self.harm);
            self.gauge.started_ns = notice.started_ns;
        }
        let is_fresh = self.age() < Duration::from_nanos(LONGEST_NOTICE_GAP_NS / 2);
        if notice.bytes < self.gauge.next_at && is_fresh {
            return false;
        }
        let progress = Progress {
            reader: Thread(notice.pid as u32),
            streamed: notice.bytes.saturating_sub(notice.origin),
        };
        let measure = match &mut self.meter {
            Meter::Memory(memory) => memory.measure(progress, cgroups),
            Meter::Disk(disk) => disk.measure(progress),
            Meter::Discard(discard) => discard.measure(progress),
        };
        let measure = measure.unwrap_or_else(|error| {
            warn_if_hidden(self.harm, progress.reader, &error);
            Measure::default()
        });
        self.measured = Instant::now();
        let (since, streamed_then) = *self.first.get_or_insert((self.measured, progress.streamed));
        let grown = match self.harm {
            Harm::Discarded => progress.streamed.saturating_sub(streamed_then),
            _ => measure.room.saturating_sub(measure.left),
        };
        let limit = notice.limits[self.harm as usize];
        self.gauge = Gauge {
            started_ns: notice.started_ns,
            used: measure.used,
            at_bytes: notice.bytes,
            follows: measure.follows.into(),
            next_at: notice.bytes + stride(self.harm, limit, &measure, progress.streamed),
            room: measure.room,
            left: measure.left,
            rate: (grown as f64 / (self.measured - since).as_secs_f64().max(1e-4)) as u64,
            place: shortened(&measure.place),
        };
        true
    }
}

/// How many bytes may pass until the next measurement: few while a stream is young or
/// near its limit, and more once it has delivered all that there is room for, harmlessly.
fn stride(harm: Harm, limit: u64, measure: &Measure, streamed: u64) -> u64 {
    let fall = measure.room.saturating_sub(measure.left);
    let distance = match harm {
        Harm::Discarded => limit.checked_sub(streamed).unwrap_or(u64::MAX),
        _ if measure.room == 0 => u64::MAX,
        _ => (measure.room / WHOLE * limit)
            .checked_sub(fall)
            .unwrap_or(measure.left / 4),
    };
    let steps = if streamed > measure.room { 2 } else { 8 };
    (distance / steps)
        .min(streamed / 2)
        .clamp(BULK, LONGEST_STRIDE)
}

/// A name's end says the most.
fn shortened(name: &[u8]) -> [u8; PLACE_BYTES] {
    const CUT: &[u8] = b"...";
    let kept = match name.len().checked_sub(PLACE_BYTES) {
        Some(excess) => [CUT, &name[excess + CUT.len() + 1..]].concat(),
        None => name.to_vec(),
    };
    std::array::from_fn(|at| kept.get(at).copied().unwrap_or(0))
}

/// A reader that has just ended is no failure.
fn warn_if_hidden(harm: Harm, reader: Thread, error: &io::Error) {
    static WARNED: [Once; Harm::ALL.len()] = [const { Once::new() }; Harm::ALL.len()];
    let is_hidden = reader.0 == 0 || reader.read("comm").is_ok() && reader.target("exe").is_ok();
    if is_hidden || error.kind() == io::ErrorKind::PermissionDenied {
        WARNED[harm as usize].call_once(|| {
            tracing::warn!(
                "`{}` may never trip for some readers, as the guard cannot see enough of them: {error}; \
                 it needs their pid namespace, /sys/fs/cgroup and, for other users, CAP_SYS_PTRACE",
                caps::key(harm.kind()).unwrap_or_default()
            );
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn measurements_crowd_together_near_a_limit() {
        let after = |streamed: u64, fall: u64| {
            let measure = Measure {
                room: 10_000 * MIB,
                left: (10_000 - fall) * MIB,
                ..Measure::default()
            };
            stride(Harm::Memory, 3000, &measure, streamed * MIB) / MIB
        };
        assert_eq!(after(1, 0), 1);
        assert_eq!(after(100, 100), 50);
        assert_eq!(after(2200, 2200), 100);
        assert_eq!(after(2999, 2999), 1);
        assert_eq!(after(50_000, 0), 256);
        assert_eq!(after(2000, 9680), 10, "past the limit, with little left");
    }

    #[test]
    fn a_long_name_keeps_its_end_and_its_terminator() {
        let name = format!("{}/end", "/folder".repeat(40));
        let kept = crate::text::terminated(&shortened(name.as_bytes())).unwrap();
        assert!(kept.starts_with("...") && kept.ends_with("/end") && kept.len() < PLACE_BYTES);
    }
}
