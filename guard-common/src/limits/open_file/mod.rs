//! The counters of a metered file, and the [`Usage`] that follows from them.
//!
//! Nothing here depends on a policy, so a reload resets no count. The counters are cells because
//! they live in a [`slot`](crate::abi::slot) of a map.

use core::cell::Cell;

use bytemuck::Zeroable;

use super::{
    access::Blocking,
    retention::{MIB, Retention},
    stream::{Harm, StreamState},
    usage::Usage,
};

/// How far one call may cross a limit before it is refused in advance.
pub const TOLERATED_EXCESS: u64 = MIB;
/// The kernel shortens any call to this.
pub const MAX_CALL_BYTES: u64 = 0x7fff_f000;
/// Set in `last_offset`, since no file offset has this bit.
const OPENED_BLOCKING: u64 = 1 << 63;

#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct OpenFile {
    /// The bytes delivered to guarded readers.
    pub bytes: Cell<u64>,
    /// How much has been delivered without a gap from offset 0.
    pub prefix: Cell<u64>,
    /// What had been used at the last refusal. It keeps a tripped file tripped.
    pub latched_sequential: Cell<u64>,
    pub latched_retained: Cell<u64>,
    /// The cgroup of the last reader that a policy selected by its cgroup or user, and not a mark.
    pub cgroup: Cell<u64>,
    /// The audit findings that were reported, newest first.
    pub reported: [Cell<u64>; 3],
    /// The time of the record that awaits this file's total, or 0.
    pub total_for: Cell<u64>,
    pub retention: Retention,
    /// Where the last read ended, if it was a `pread` that began in the prefix.
    pub positioned_end: Cell<u64>,
    /// For a file that is counted by its position, where the last read began. Also
    /// `OPENED_BLOCKING`.
    pub last_offset: Cell<u64>,
    /// The key of the [`Walk`](super::walk::Walk) that the file is part of, or 0.
    pub walk: Cell<u64>,
    pub stream: StreamState,
    /// The cached answer to [`CacheKey::fast_path`](crate::abi::cache::CacheKey::fast_path).
    pub fast_path: Cell<u64>,
}

/// The call that is about to read.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadCall {
    /// Its size, if that is known and the file will return all of it; else 0.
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

    /// Notes that the next read begins at `offset`, and returns where the last one began.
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

    /// A read of a file that was opened blocking counts as blocking, whatever the flags are now. Go
    /// sets `O_NONBLOCK` on every file that it has opened, and then waits for it all the same.
    #[inline(always)]
    pub fn blocking(&self, by_flags: Blocking) -> Blocking {
        match self.last_offset.get() & OPENED_BLOCKING {
            0 => by_flags,
            _ => Blocking::Read,
        }
    }

    /// Whether the read follows on, without a gap, from offset 0.
    #[inline(always)]
    pub fn is_sequential(&self, position: u64, call: ReadCall) -> bool {
        let prefix = self.prefix.get();
        call.offset.unwrap_or(position.max(self.bytes.get())) <= prefix
    }

    /// What has been used, with the file position at `position`.
    ///
    /// A seek or a `pread` past the prefix is not sequential. A read whose offset
    /// is unknown is taken to go on from the last one.
    #[inline(always)]
    pub fn usage(&self, position: u64, call: ReadCall) -> Usage {
        let excess = call.bytes.saturating_sub(TOLERATED_EXCESS + 1);
        let streamed = match (call.offset, self.prefix.get()) {
            (Some(offset), prefix) if offset <= prefix => offset + excess,
            (None, prefix) if position <= prefix => position.max(self.positioned_end.get()),
            _ => 0,
        };
        let bytes = self.bytes.get();
        let counts = u64::from(!self.stream.is_on_trial(bytes, call.bytes));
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

    /// The most that a device can have used once `margin` more bytes are read. Shares of memory and
    /// disk change only when they are measured.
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

    /// Notes a coming read. If that starts a new stream, a trip of `maxRetained` ends.
    #[inline(always)]
    pub fn follow_stream(&self, now_ns: u64) {
        let bytes = self.bytes.get();
        if self.stream.note_read(now_ns, bytes) && self.latched_retained.replace(0) != 0 {
            self.retention.restart(bytes);
        }
    }

    /// Keeps the usage from falling again, as it would after a seek or when memory is freed.
    #[inline(always)]
    pub(crate) fn latch(&self, position: u64) {
        let usage = self.usage(position, ReadCall::default());
        self.latched_sequential.set(usage.sequential);
        self.latched_retained.set(self.retained());
        self.fast_path.set(0);
    }

    /// True unless this finding is among the last three that were reported for the file.
    #[inline(always)]
    pub(crate) fn is_unreported(&self, finding: u64) -> bool {
        let [first, second, third] = &self.reported;
        if finding == first.get() || finding == second.get() || finding == third.get() {
            return false;
        }
        third.set(second.replace(first.replace(finding)));
        true
    }
}

#[cfg(test)]
mod tests;
