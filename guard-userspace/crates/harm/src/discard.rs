//! Detects a reader that passes on almost none of its stream, for `maxDiscarded`.

use guard_linux::thread::Thread;

use crate::flow::FlowStage;

/// Bytes read for each byte written. Progress messages are above this ratio, and filters below it.
const DISCARD_RATIO: u64 = 1000;
/// After fewer reads, the reader may simply not have written its first block yet.
const MIN_READS: u64 = 3;

#[derive(Default)]
pub struct DiscardDetector {
    /// The current reader, and its counts when it was first seen.
    first: Option<(Thread, DiscardCounts)>,
}

#[derive(Clone, Copy)]
struct DiscardCounts {
    streamed: u64,
    reads: u64,
    read: u64,
    written: u64,
}

impl DiscardDetector {
    pub fn is_discarding(&mut self, reader: &FlowStage, streamed: u64) -> bool {
        let counters = reader.counters;
        let now = DiscardCounts {
            streamed,
            reads: counters.reads,
            read: counters.read,
            written: counters.written + counters.to_disk + reader.passed_uncounted,
        };
        self.first.take_if(|(known, _)| *known != reader.process);
        now.shows_discarding_since(self.first.get_or_insert((reader.process, now)).1)
    }
}

impl DiscardCounts {
    fn shows_discarding_since(self, first: Self) -> bool {
        let streamed = self.streamed.saturating_sub(first.streamed);
        // `splice` and io_uring count as neither reads nor writes, so such a reader is not judged.
        let is_accounted = 2 * self.read.saturating_sub(first.read) >= streamed;
        self.reads.saturating_sub(first.reads) >= MIN_READS
            && is_accounted
            && self.written.saturating_sub(first.written) < streamed / DISCARD_RATIO
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reader_that_is_seen_to_write_next_to_nothing_discards() {
        let counts = |streamed, reads, read, written| DiscardCounts {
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
