//! How much of the memory that was left to a reader its stream has used up, whoever holds it.

use std::{fs, io, os::unix::ffi::OsStrExt};

use super::{Hierarchy, Measure, Progress, cgroups::Bound};
use crate::sys::thread::{Fields, Thread};

/// The kernel's counters are not much more exact than this.
const NOISE: u64 = 4 << 20;

#[derive(Default)]
pub struct Memory {
    /// The most that has been left since the stream began.
    room: u64,
    bounds: Vec<Bound>,
    reader: Option<Reader>,
}

/// The latest reader, as it was when it was first seen.
struct Reader {
    process: Thread,
    streamed: u64,
    held: u64,
    written: u64,
}

/// What bears on whether a fall is the stream's doing.
#[derive(Clone, Copy, Default)]
struct Facts {
    room: u64,
    left: u64,
    streamed: u64,
    /// What the reader has read, how far it has grown, and what it has written to disks.
    read: u64,
    grown: u64,
    written: u64,
}

impl Memory {
    pub fn measure(&mut self, progress: Progress, cgroups: &Hierarchy) -> io::Result<Measure> {
        let Progress { reader, streamed } = progress;
        let (held, written) = (held_by(reader), written_by(reader));
        if self
            .reader
            .as_ref()
            .is_none_or(|known| known.process != reader)
            && let Some(bounds) = cgroups.bounds(reader)
        {
            if bounds != self.bounds {
                (self.bounds, self.room) = (bounds, 0);
            }
            self.reader = Some(Reader {
                process: reader,
                streamed,
                held,
                written,
            });
        }
        let host = Fields(fs::read("/proc/meminfo")?).first::<u64>("MemAvailable")? << 10;
        let bounded = (self.bounds.iter())
            .filter_map(|it| Some((it.left()?, it.cgroup.as_os_str().as_bytes())));
        let (left, place) = bounded.fold((host, &[][..]), Ord::min);
        self.room = self.room.max(left);

        let mut facts = Facts {
            room: self.room,
            left,
            streamed,
            ..Facts::default()
        };
        if let Some(first) = self.reader.as_ref().filter(|known| known.process == reader) {
            facts.read = streamed.saturating_sub(first.streamed);
            facts.grown = held.saturating_sub(first.held);
            facts.written = written.saturating_sub(first.written);
        }
        Ok(Measure {
            used: facts.used(),
            follows: facts.is_kept_by_reader(),
            room: self.room,
            left,
            place: place.to_vec(),
        })
    }
}

impl Facts {
    fn is_kept_by_reader(self) -> bool {
        self.read != 0 && 2 * self.grown >= self.read
    }

    /// The whole fall if the stream is large enough to explain it, or else what its reader has kept.
    fn used(self) -> u64 {
        let fall = self.room.saturating_sub(self.left);
        // Whoever takes a stream may hold it twice. A reader that is seen to grow may be one of several.
        let weight = match self.is_kept_by_reader() {
            true => 4 * self.streamed,
            false => 2 * self.streamed.saturating_sub(self.written),
        };
        // When little is left, a stream that is one of many must stop as well.
        let doubt = match self.left {
            left if left <= self.room / 8 => 64,
            left if left <= self.room / 3 => 8,
            _ => 1,
        };
        match fall {
            ..NOISE => 0,
            _ if weight.saturating_mul(doubt) >= fall => fall,
            _ => self.grown.min(self.read).min(fall),
        }
    }
}

/// Its anonymous and swapped memory; 0 if it cannot be seen.
fn held_by(process: Thread) -> u64 {
    process.status().map_or(0, |status| status.private_bytes())
}

/// What it has sent towards disks. Writes to a tmpfs or a pipe are not in this.
fn written_by(process: Thread) -> u64 {
    (process.io().and_then(|io| io.first("write_bytes"))).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In MiB, of 3000 that were left.
    fn used(fall: u64, streamed: u64, grown: u64, written: u64) -> u64 {
        let facts = Facts {
            room: 3000 << 20,
            left: (3000 - fall) << 20,
            streamed: streamed << 20,
            read: streamed << 20,
            grown: grown << 20,
            written: written << 20,
        };
        facts.used() >> 20
    }

    #[test]
    fn a_fall_is_put_down_to_a_stream_that_explains_it() {
        assert_eq!(used(900, 900, 0, 0), 900, "held down a pipe");
        assert_eq!(used(900, 230, 230, 0), 900, "one of four that slurp");
        assert_eq!(used(2000, 130, 0, 0), 2000, "one of sixteen pipelines");
    }

    #[test]
    fn and_to_no_other() {
        assert_eq!(used(1000, 400, 0, 0), 0, "a parent grows");
        assert_eq!(used(1000, 20, 1000, 0), 20, "the reader's heap grows");
        assert_eq!(used(2800, 50_000, 0, 50_000), 0, "it goes to a disk");
        assert_eq!(used(3, 50, 3, 0), 0, "noise");
    }
}
