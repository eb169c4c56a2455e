//! The cushion: the part of a pool that is kept free for logs, databases and page cache.

use guard_common::limits::stream::BULK;

/// A stream is seen to grow by its second MiB, and the kernel's counters lag by as much again.
pub const MIN_CUSHION: u64 = 4 * BULK;
/// About the fraction that ext4 reserves for root.
pub const CUSHION_DIVISOR: u64 = 16;
/// Less than a build or an update takes.
const MAX_CUSHION: u64 = 1 << 30;

/// `room` is what would be left without the streams.
pub fn cushion(room: u64) -> u64 {
    (room / CUSHION_DIVISOR).clamp(MIN_CUSHION, MAX_CUSHION)
}
