//! Whether a reader writes next to none of its stream anywhere.

use std::io;

use super::{Measure, Progress};
use crate::sys::thread::Thread;

/// Writing less than one byte for this many that are read is next to none.
const NEXT_TO_NONE: u64 = 1000;
/// Over fewer calls, a reader may only be between a read and its write.
const LEAST_READS: u64 = 3;

#[derive(Default)]
pub struct Discard {
    /// The latest reader, as it was when it was first seen.
    first: Option<(Thread, Counts)>,
}

#[derive(Clone, Copy)]
struct Counts {
    streamed: u64,
    reads: u64,
    read: u64,
    written: u64,
}

impl Discard {
    pub fn measure(&mut self, Progress { reader, streamed }: Progress) -> io::Result<Measure> {
        let io = reader.io()?;
        let now = Counts {
            streamed,
            reads: io.first("syscr")?,
            read: io.bytes_read()?,
            // The second has what goes through a mapped file.
            written: io
                .first::<u64>("wchar")?
                .saturating_add(io.first("write_bytes")?),
        };
        self.first.take_if(|(known, _)| *known != reader);
        let follows = now.shows_discarding_since(self.first.get_or_insert((reader, now)).1);
        Ok(Measure {
            used: if follows { streamed } else { 0 },
            follows,
            ..Measure::default()
        })
    }
}

impl Counts {
    fn shows_discarding_since(self, first: Self) -> bool {
        let streamed = self.streamed.saturating_sub(first.streamed);
        // `splice` and io_uring are in neither count, so nothing can be said of them.
        let is_accounted = 2 * self.read.saturating_sub(first.read) >= streamed;
        self.reads.saturating_sub(first.reads) >= LEAST_READS
            && is_accounted
            && self.written.saturating_sub(first.written) < streamed / NEXT_TO_NONE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reader_that_is_seen_to_write_next_to_nothing_discards() {
        let counts = |streamed, reads, read, written| Counts {
            streamed,
            reads,
            read,
            written,
        };
        let discards = |reads, read, written| {
            counts(1 << 30, reads, read, written).shows_discarding_since(counts(0, 0, 0, 0))
        };
        assert!(discards(9999, 1 << 30, 50_000), "it prints its progress");
        assert!(!discards(9999, 1 << 30, 10 << 20), "it filters");
        assert!(!discards(1, 1 << 30, 0), "it has yet to write its block");
        assert!(!discards(9999, 4096, 0), "it splices");
    }
}
