//! The raw counters of an open file, and what they amount to.
//!
//! Nothing here depends on a policy, so a reload never resets a budget. The counters
//! are cells because they are part of a [`slot`](crate::abi::slot).

use core::cell::Cell;

use bytemuck::Zeroable;

use super::{
    decision::Blocking,
    stream::{Harm, Stream},
    verdict::Usage,
};

const MIB: u64 = 1 << 20;
const MINUTE_NS: u64 = 60_000_000_000;
/// How far one call may cross a limit before it is refused in advance.
pub const TOLERATED_EXCESS: u64 = MIB;
/// The kernel shortens any call to this.
pub const MAX_CALL_BYTES: u64 = 0x7fff_f000;
/// The reader, and the ancestors that may be capturing its output.
pub const HOLDERS: usize = 4;
/// No offset has this bit.
const OPENED_BLOCKING: u64 = 1 << 63;

#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct OpenFile {
    /// Delivered to guarded readers.
    pub bytes: Cell<u64>,
    /// How much has been delivered without a gap from offset 0.
    prefix: Cell<u64>,
    /// What had been used at the last refusal. It keeps a tripped file tripped.
    latched_sequential: Cell<u64>,
    latched_retained: Cell<u64>,
    /// The cgroup of the last reader that was selected by its cgroup.
    pub cgroup: Cell<u64>,
    /// The audit findings that were reported, newest first.
    reported: [Cell<u64>; 3],
    /// The record that awaits this file's total, or 0.
    pub total_for: Cell<u64>,
    pub retention: Retention,
    /// Where the last read ended, if it brought its own offset and lay in the prefix.
    positioned_end: Cell<u64>,
    /// For a file that is counted by its position, where the last read began. Also [`OPENED_BLOCKING`].
    last_offset: Cell<u64>,
    /// The key of the [`Walk`](super::walk::Walk) that the file is part of, or 0.
    pub walk: Cell<u64>,
    pub stream: Stream,
    /// The answer to [`Question::is_clear`](crate::abi::memo::Question::is_clear).
    pub clearance: Cell<u64>,
}

/// The call that is about to read.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadCall {
    /// Its size, if that is known and will be met; else 0.
    pub bytes: u64,
    /// Where it starts, if that is known.
    pub offset: Option<u64>,
}

impl OpenFile {
    /// Notes a read of `len` bytes that began at `offset`, with the file position
    /// at `position`. Returns how much it adds to the prefix.
    #[inline(always)]
    pub fn extend_prefix(&self, offset: u64, len: u64, position: u64) -> u64 {
        let (prefix, end) = (self.prefix.get(), offset.saturating_add(len));
        let is_positioned = offset <= prefix && offset != position;
        self.positioned_end.set(if is_positioned { end } else { 0 });
        if offset > prefix || end <= prefix {
            return 0;
        }
        self.prefix.set(end);
        end - prefix
    }

    /// Where the last read began, given that the next begins at `offset`.
    #[inline(always)]
    pub fn move_to(&self, offset: u64) -> u64 {
        let last = self.last_offset.get();
        (self.last_offset).set(offset & !OPENED_BLOCKING | last & OPENED_BLOCKING);
        last & !OPENED_BLOCKING
    }

    #[inline(always)]
    pub fn note_blocking_open(&self) {
        self.last_offset.update(|it| it | OPENED_BLOCKING);
    }

    /// How a read counts, given how it looks. Go sets `O_NONBLOCK` on every file that it has
    /// opened, and then waits for it all the same.
    #[inline(always)]
    pub fn blocking(&self, by_flags: Blocking) -> Blocking {
        match self.last_offset.get() & OPENED_BLOCKING {
            0 => by_flags,
            _ => Blocking::Read,
        }
    }

    /// Whether the read follows on, without a gap, from offset 0.
    #[inline(always)]
    pub fn is_sequential(&self, position: u64, request: ReadCall) -> bool {
        let prefix = self.prefix.get();
        request.offset.unwrap_or(position.max(self.bytes.get())) <= prefix
    }

    /// What has been used, with the file position at `position`.
    ///
    /// A seek or a `pread` past the prefix is not sequential. A read whose offset
    /// is unknown is taken to go on from the last one.
    #[inline(always)]
    pub fn usage(&self, position: u64, request: ReadCall) -> Usage {
        let excess = request.bytes.saturating_sub(TOLERATED_EXCESS + 1);
        let streamed = match (request.offset, self.prefix.get()) {
            (Some(offset), prefix) if offset <= prefix => offset + excess,
            (None, prefix) if position <= prefix => position.max(self.positioned_end.get()),
            _ => 0,
        };
        let bytes = self.bytes.get();
        let counts = u64::from(!self.stream.is_on_trial(bytes, request.bytes));
        Usage {
            bytes: bytes + excess,
            sequential: streamed.max(self.latched_sequential.get()),
            retained: counts * self.retained(),
            walked: 0,
            memory: counts * self.stream.level(Harm::Memory),
            disk: counts * self.stream.level(Harm::Disk),
            discarded: counts * self.stream.level(Harm::Discarded),
        }
    }

    /// The most that a device may have used once `margin` more bytes are read.
    /// Shares change only when they are measured.
    #[inline(always)]
    pub fn usage_within(&self, margin: u64) -> Usage {
        Usage {
            bytes: self.bytes.get() + margin,
            retained: self.retained() + margin,
            memory: self.stream.level(Harm::Memory),
            disk: self.stream.level(Harm::Disk),
            discarded: self.stream.level(Harm::Discarded) + margin,
            ..Usage::EXHAUSTED
        }
    }

    #[inline(always)]
    fn retained(&self) -> u64 {
        (self.retention.used(self.bytes.get())).max(self.latched_retained.get())
    }

    /// Notes that a read is coming. If the last stream has ended, so have its trips.
    #[inline(always)]
    pub fn follow_stream(&self, now_ns: u64) {
        let bytes = self.bytes.get();
        if self.stream.begins(now_ns, bytes) && self.latched_retained.replace(0) != 0 {
            self.retention.restart(bytes);
        }
    }

    /// Keeps what has been used from falling again.
    #[inline(always)]
    pub fn latch(&self, position: u64) {
        let usage = self.usage(position, ReadCall::default());
        self.latched_sequential.set(usage.sequential);
        self.latched_retained.set(self.retained());
        self.clearance.set(0);
    }

    /// True the first time that a finding is offered for this file.
    #[inline(always)]
    pub fn is_news(&self, finding: u64) -> bool {
        let [first, second, third] = &self.reported;
        if finding == first.get() || finding == second.get() || finding == third.get() {
            return false;
        }
        third.set(second.replace(first.replace(finding)));
        true
    }
}

/// Tells a reader that keeps what it reads from one that lets it go.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Retention {
    /// The file's byte count when counting last restarted.
    origin: Cell<u64>,
    minute_started_ns: Cell<u64>,
    bytes_before_minute: Cell<u64>,
    reader: Cell<u64>,
    reads: Cell<u64>,
    bytes_at_sample: Cell<u64>,
    /// How far the holders had grown at the last sample.
    pub growth: Cell<u64>,
    pub holders: [Holder; HOLDERS],
}

/// An address space, and its size at the reader's second read.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Holder {
    space: Cell<u64>,
    size: Cell<u64>,
}

impl Holder {
    /// How far `space` has grown. One that is new in this place starts from nothing.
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
    fn used(&self, bytes: u64) -> u64 {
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
    fn restart(&self, bytes: u64) {
        self.origin.set(bytes);
        self.forget_growth();
    }

    /// Notes a read by the address space `reader`, and says whether the
    /// holders must be sampled now. `limit` is the lowest that may apply.
    ///
    /// Growth is measured from the second read because the first one may
    /// fault in a buffer of any size, as `dd bs=1G` does.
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

#[cfg(test)]
mod tests;
