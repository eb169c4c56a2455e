//! `maxRetained`: how much of what a file has delivered is still in the memory of its holders.

use core::cell::Cell;

use bytemuck::Zeroable;

pub(super) const MIB: u64 = 1 << 20;
const MINUTE_NS: u64 = 60_000_000_000;
/// The reader, and the ancestors that may be capturing its output.
const HOLDERS: usize = 4;

/// Tells a reader that keeps what it reads from one that frees it.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Retention {
    /// The file's byte count when counting last restarted.
    pub origin: Cell<u64>,
    pub minute_started_ns: Cell<u64>,
    pub bytes_before_minute: Cell<u64>,
    pub reader: Cell<u64>,
    pub reads: Cell<u64>,
    pub bytes_at_sample: Cell<u64>,
    /// How far the holders had grown at the last sample.
    pub growth: Cell<u64>,
    pub holders: [HolderSize; HOLDERS],
}

/// An address space, and its size at the reader's second read.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct HolderSize {
    pub space: Cell<u64>,
    pub size: Cell<u64>,
}

impl HolderSize {
    /// How far `space` has grown. If another address space was here before, growth restarts at 0.
    #[inline(always)]
    pub fn growth(&self, space: u64, size: u64) -> u64 {
        if self.space.replace(space) != space {
            self.size.set(size);
        }
        size.saturating_sub(self.size.get())
    }
}

impl Retention {
    #[inline(always)]
    pub(super) fn used(&self, bytes: u64) -> u64 {
        bytes
            .saturating_sub(self.origin.get())
            .min(self.growth.get())
    }

    #[inline(always)]
    fn forget_growth(&self) {
        self.reads.set(0);
        self.growth.set(0);
    }

    #[inline(always)]
    pub(super) fn restart(&self, bytes: u64) {
        self.origin.set(bytes);
        self.forget_growth();
    }

    /// Notes a read by the address space `reader`, and returns whether to sample the holders now.
    /// `limit` is the lowest `maxRetained` that may apply.
    ///
    /// Growth is measured from the second read, because the first may fault in a buffer of any
    /// size, as `dd bs=1G` does.
    #[inline(always)]
    pub fn wants_sample(&self, now_ns: u64, bytes: u64, reader: u64, limit: u64) -> bool {
        let elapsed = now_ns.saturating_sub(self.minute_started_ns.get());
        if elapsed >= MINUTE_NS {
            self.minute_started_ns.set(now_ns);
            let trickle = bytes.saturating_sub(self.bytes_before_minute.replace(bytes)) < MIB;
            if trickle || elapsed >= 2 * MINUTE_NS {
                self.restart(bytes);
            }
        }
        if self.reader.replace(reader) != reader {
            self.forget_growth();
        }
        let reads = self.reads.get() + 1;
        self.reads.set(reads);
        if reads == 2 {
            self.holders.iter().for_each(|holder| holder.space.set(0));
        } else if reads < 2
            || bytes.saturating_sub(self.origin.get()) < limit
            || bytes.saturating_sub(self.bytes_at_sample.get()) < MIB.min(limit / 16)
        {
            return false;
        }
        self.bytes_at_sample.set(bytes);
        true
    }
}
