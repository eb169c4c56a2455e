//! How much of the memory that was left to a reader its stream has used up, whoever holds it.

use std::{fs, io, os::unix::ffi::OsStrExt};

use guard_common::stream::Harm;

use super::{Hierarchy, Measure, Progress, cgroups::Bound, warn_if_hidden};
use crate::sys::thread::{Fields, Thread};

/// The kernel's counters are not much more exact than this.
const NOISE: u64 = 4 << 20;
/// The least that a stream must deliver for anything to be concluded from what memory did meanwhile.
const STRETCH: u64 = 16 << 20;
/// A dump in hex is about four times as large as what it was made from.
const MAX_EXPANSION: u64 = 8;

#[derive(Default)]
pub struct Memory {
    /// The most that has been left since the stream began.
    room: u64,
    bounds: Vec<Bound>,
    reader: Option<Reader>,
    acquittal: Acquittal,
}

/// The latest reader, as it was when it was first seen.
struct Reader {
    process: Thread,
    streamed: u64,
    counters: Counters,
}

/// Zero where they cannot be seen.
#[derive(Clone, Copy, Default)]
struct Counters {
    /// Its anonymous and swapped memory.
    held: u64,
    /// What it has written, and the part of that which went towards disks.
    written: u64,
    stored: u64,
}

/// What bears on whether a fall is the stream's doing.
#[derive(Clone, Copy, Default)]
struct Facts {
    room: u64,
    left: u64,
    streamed: u64,
    /// What the latest reader has read, and how its counters have risen.
    read: u64,
    risen: Counters,
}

/// The part of a stream that went by while memory did not fall, and so explains no later fall.
#[derive(Default)]
struct Acquittal {
    weight: u64,
    /// At the start of the current stretch.
    since: Facts,
}

impl Memory {
    pub fn measure(&mut self, progress: Progress, cgroups: &Hierarchy) -> io::Result<Measure> {
        let Progress { reader, streamed } = progress;
        let counters = Counters::of(reader);
        if (self.reader.as_ref()).is_none_or(|known| known.process != reader) {
            self.find_bounds(reader, cgroups);
            self.reader = Some(Reader {
                process: reader,
                streamed,
                counters,
            });
        }
        let (left, place) = least_left(&self.bounds)?;
        self.room = self.room.max(left);

        let mut facts = Facts {
            room: self.room,
            left,
            streamed,
            ..Facts::default()
        };
        if let Some(first) = &self.reader {
            facts.read = streamed.saturating_sub(first.streamed);
            facts.risen = counters.since(first.counters);
        }
        // Pages that a CPU has cached are handed out without any fall in `MemAvailable`.
        facts.left = left.min(self.room.saturating_sub(facts.kept()));
        let weight = self.acquittal.weigh(facts);
        Ok(Measure {
            used: facts.used(weight),
            follows: facts.is_kept_by_reader() || facts.keeps_pace_with(weight),
            room: self.room,
            left: facts.left,
            place: place.to_vec(),
        })
    }

    fn find_bounds(&mut self, reader: Thread, cgroups: &Hierarchy) {
        match cgroups.bounds(reader) {
            Ok(mut bounds) => {
                // One that is full already lives on swap, and would hide every other fall.
                bounds.retain(|it| self.bounds.contains(it) || it.left() >= Some(NOISE));
                if bounds != self.bounds {
                    (self.bounds, self.room) = (bounds, 0);
                }
            }
            Err(error) => warn_if_hidden(Harm::Memory, reader, &error),
        }
    }
}

/// How much more memory a process can take.
pub fn left_to(process: Thread, cgroups: &Hierarchy) -> io::Result<u64> {
    Ok(least_left(&cgroups.bounds(process).unwrap_or_default())?.0)
}

/// With the cgroup that has so little, unless it is the host.
fn least_left(bounds: &[Bound]) -> io::Result<(u64, &[u8])> {
    let memory = Fields(fs::read("/proc/meminfo")?);
    let kibibytes = |name| memory.first::<u64>(name);
    // Before Linux 3.14, it has to be added up.
    let parts = || {
        ["MemFree", "Active(file)", "Inactive(file)"]
            .map(kibibytes)
            .into_iter()
            .sum()
    };
    let host = kibibytes("MemAvailable").or_else(|_| parts())? << 10;
    let bounded =
        (bounds.iter()).filter_map(|it| Some((it.left()?, it.cgroup.as_os_str().as_bytes())));
    Ok(bounded.fold((host, &[][..]), Ord::min))
}

impl Acquittal {
    /// How large a fall the rest of the stream explains.
    fn weigh(&mut self, now: Facts) -> u64 {
        let stretch = now.streamed.saturating_sub(self.since.streamed);
        if stretch >= STRETCH.max(now.room / 32) {
            if now.fall().saturating_sub(self.since.fall()) < stretch / 256 {
                self.weight += now.weight().saturating_sub(self.since.weight());
            }
            self.since = now;
        }
        now.weight().saturating_sub(self.weight)
    }
}

impl Facts {
    fn fall(self) -> u64 {
        self.room.saturating_sub(self.left)
    }

    fn kept(self) -> u64 {
        self.risen.held.min(self.read)
    }

    fn is_kept_by_reader(self) -> bool {
        self.read != 0 && 2 * self.risen.held >= self.read
    }

    /// Whether someone else has plainly been keeping it. They go on while a measurement is late.
    fn keeps_pace_with(self, weight: u64) -> bool {
        let fall = self.fall();
        fall >= (2 * STRETCH).max(self.room / 16) && (fall..=4 * fall).contains(&weight)
    }

    /// Whoever takes a stream may hold it twice. A reader that is seen to grow may be one of several.
    fn weight(self) -> u64 {
        let made = self.risen.written.min(MAX_EXPANSION * self.streamed);
        match self.is_kept_by_reader() {
            true => 4 * self.streamed,
            false => 2 * self.streamed.max(made).saturating_sub(self.risen.stored),
        }
    }

    /// The whole fall if the stream is large enough to explain it, or else what its reader has kept.
    fn used(self, weight: u64) -> u64 {
        // When little is left, a stream that is one of many must stop as well.
        let doubt = match self.left {
            left if left <= self.room / 8 => 64,
            left if left <= self.room / 3 => 8,
            _ => 1,
        };
        match self.fall() {
            ..NOISE => 0,
            fall if weight.saturating_mul(doubt) >= fall => fall,
            _ => self.kept(),
        }
    }
}

impl Counters {
    fn of(process: Thread) -> Self {
        let io = process.io().unwrap_or(Fields(Vec::new()));
        Self {
            held: process.status().map_or(0, |status| status.private_bytes()),
            written: io.first("wchar").unwrap_or(0),
            stored: io.first("write_bytes").unwrap_or(0),
        }
    }

    fn since(self, first: Self) -> Self {
        Self {
            held: self.held.saturating_sub(first.held),
            written: self.written.saturating_sub(first.written),
            stored: self.stored.saturating_sub(first.stored),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In MiB, of 3000 that were left.
    fn facts(fall: u64, streamed: u64, [held, written, stored]: [u64; 3]) -> Facts {
        Facts {
            room: 3000 << 20,
            left: (3000 - fall) << 20,
            streamed: streamed << 20,
            read: streamed << 20,
            risen: Counters {
                held: held << 20,
                written: written << 20,
                stored: stored << 20,
            },
        }
    }

    fn used(fall: u64, streamed: u64, risen: [u64; 3]) -> u64 {
        let facts = facts(fall, streamed, risen);
        facts.used(facts.weight()) >> 20
    }

    #[test]
    fn a_fall_is_put_down_to_a_stream_that_explains_it() {
        assert_eq!(used(900, 900, [0, 900, 0]), 900, "held down a pipe");
        assert_eq!(used(900, 230, [230, 0, 0]), 900, "one of four that slurp");
        assert_eq!(used(2000, 130, [0; 3]), 2000, "one of sixteen pipelines");
        assert_eq!(used(900, 220, [0, 900, 0]), 900, "a dump in hex");
        assert_eq!(used(900, 900, [0, 1800, 900]), 900, "to a disk and a pipe");
    }

    #[test]
    fn and_to_no_other() {
        assert_eq!(used(1000, 400, [0, 400, 0]), 0, "a parent grows");
        assert_eq!(used(1000, 20, [1000, 0, 0]), 20, "the reader's heap grows");
        assert_eq!(used(2800, 50_000, [0, 50_000, 50_000]), 0, "it is stored");
        assert_eq!(used(1000, 20, [0, 9000, 0]), 0, "it writes other things");
        assert_eq!(used(3, 50, [3, 0, 0]), 0, "noise");
    }

    #[test]
    fn what_went_by_harmlessly_explains_nothing() {
        let after_20_gib = |fall_per_100_mib: u64, last_fall: u64| {
            let mut acquittal = Acquittal::default();
            for step in 1..=200 {
                acquittal.weigh(facts(step * fall_per_100_mib, step * 100, [0; 3]));
            }
            let last = facts(last_fall, 20_100, [0; 3]);
            last.used(acquittal.weigh(last)) >> 20
        };
        assert_eq!(after_20_gib(0, 1000), 0, "a neighbour starts a build");
        assert_eq!(after_20_gib(5, 1005), 1005, "a filter keeps a twentieth");
    }
}
