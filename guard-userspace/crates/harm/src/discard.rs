//! Whether a reader passes next to none of its stream on.

use guard_linux::thread::Thread;

use crate::flow::Stage;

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
    pub fn is_discarding(&mut self, reader: &Stage, streamed: u64) -> bool {
        let counters = reader.counters;
        let now = Counts {
            streamed,
            reads: counters.reads,
            read: counters.read,
            written: counters.written + counters.flushed + reader.passed_uncounted,
        };
        self.first.take_if(|(known, _)| *known != reader.process);
        now.shows_discarding_since(self.first.get_or_insert((reader.process, now)).1)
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
