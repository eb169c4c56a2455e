//! The raw counters of an open file, and what they amount to.
//!
//! Nothing here depends on a policy, so a reload never resets a budget.

use bytemuck::{Pod, Zeroable};

use crate::verdict::Usage;

const MIB: u64 = 1 << 20;
const MINUTE_NS: u64 = 60_000_000_000;
/// How far one call may cross a limit before it is refused in advance.
pub const TOLERATED_EXCESS: u64 = MIB;
/// The kernel shortens any call to this.
pub const MAX_CALL_BYTES: u64 = 0x7fff_f000;
/// The reader, and the ancestors that may be capturing its output.
pub const HOLDERS: usize = 4;

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct OpenFile {
    /// Delivered to guarded readers.
    pub bytes: u64,
    /// How much has been delivered without a gap from offset 0.
    prefix: u64,
    /// What had been used at the last refusal. It keeps a tripped file tripped.
    latched_sequential: u64,
    latched_retained: u64,
    /// The cgroup of the last reader that was selected by its cgroup.
    pub cgroup: u64,
    /// The audit findings that were reported, newest first.
    reported: [u64; 3],
    /// The record that awaits this file's total, or 0.
    pub total_for: u64,
    pub retention: Retention,
}

/// The call that is about to read, when its size is known and will be met.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub bytes: u64,
    pub from_position: bool,
}

impl OpenFile {
    pub const UNREAD: Self = bytemuck::zeroed();

    /// Notes a read of `len` bytes that ended at offset `end`.
    #[inline(always)]
    pub fn extend_prefix(&mut self, end: u64, len: u64) {
        if end > self.prefix && end.wrapping_sub(len) <= self.prefix {
            self.prefix = end;
        }
    }

    /// What has been used, with the file position at `position`.
    ///
    /// `pread` leaves the position behind, and a seek takes it past the
    /// prefix, so only a stream from the start counts as sequential.
    #[inline(always)]
    pub fn usage(&self, position: u64, request: Request) -> Usage {
        let excess = request.bytes.saturating_sub(TOLERATED_EXCESS + 1);
        let streamed = match (position <= self.prefix, request.from_position) {
            (true, true) => position + excess,
            (true, false) => position,
            (false, _) => 0,
        };
        Usage {
            bytes: self.bytes + excess,
            sequential: streamed.max(self.latched_sequential),
            retained: self.retention.used(self.bytes).max(self.latched_retained),
        }
    }

    /// Keeps what has been used from ever falling again.
    #[inline(always)]
    pub fn latch(&mut self, position: u64) {
        let usage = self.usage(position, Request::default());
        self.latched_sequential = usage.sequential;
        self.latched_retained = usage.retained;
    }

    /// True the first time that a finding is offered for this file.
    #[inline(always)]
    pub fn is_news(&mut self, finding: u64) -> bool {
        let [first, second, third] = self.reported;
        if finding == first || finding == second || finding == third {
            return false;
        }
        self.reported = [finding, first, second];
        true
    }
}

/// Tells a reader that keeps what it reads from one that lets it go.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Retention {
    /// The file's byte count when counting last restarted.
    origin: u64,
    minute_started_ns: u64,
    bytes_before_minute: u64,
    reader: u64,
    reads: u64,
    bytes_at_sample: u64,
    /// How far the holders had grown at the last sample.
    pub growth: u64,
    pub holders: [Holder; HOLDERS],
}

/// An address space, and its size at the reader's second read.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Holder {
    space: u64,
    size: u64,
}

impl Holder {
    /// How far `space` has grown. One that is new in this place starts from nothing.
    #[inline(always)]
    pub fn growth(&mut self, space: u64, size: u64) -> u64 {
        if self.space != space {
            *self = Self { space, size };
        }
        size.saturating_sub(self.size)
    }
}

impl Retention {
    #[inline(always)]
    fn used(&self, bytes: u64) -> u64 {
        bytes.saturating_sub(self.origin).min(self.growth)
    }

    /// Notes a read by the address space `reader`, and says whether the
    /// holders must be sampled now. `limit` is the lowest that may apply.
    ///
    /// Growth is measured from the second read because the first one may
    /// fault in a buffer of any size, as `dd bs=1G` does.
    #[inline(always)]
    pub fn wants_sample(&mut self, now_ns: u64, bytes: u64, reader: u64, limit: u64) -> bool {
        let elapsed = now_ns.saturating_sub(self.minute_started_ns);
        if elapsed >= MINUTE_NS {
            let trickle = bytes.saturating_sub(self.bytes_before_minute) < MIB;
            if trickle || elapsed >= 2 * MINUTE_NS {
                (self.origin, self.reads, self.growth) = (bytes, 0, 0);
            }
            (self.minute_started_ns, self.bytes_before_minute) = (now_ns, bytes);
        }
        if self.reader != reader {
            (self.reader, self.reads, self.growth) = (reader, 0, 0);
        }
        self.reads += 1;
        if self.reads == 2 {
            self.holders.iter_mut().for_each(|holder| holder.space = 0);
        } else if self.reads < 2
            || bytes.saturating_sub(self.origin) < limit
            || bytes.saturating_sub(self.bytes_at_sample) < MIB.min(limit / 16)
        {
            return false;
        }
        self.bytes_at_sample = bytes;
        true
    }
}

#[cfg(test)]
mod tests;
