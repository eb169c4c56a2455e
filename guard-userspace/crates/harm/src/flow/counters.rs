//! The kernel's I/O and CPU counters for a whole process.

use std::{io, time::Duration};

use guard_linux::{cpu_clock, thread::Thread};

/// Not even `splice` moves more bytes than this in a nanosecond of CPU time.
const MAX_BYTES_PER_NS: u64 = 100;

#[derive(Clone, Copy, Debug, Default)]
pub struct IoCounters {
    /// By `read`, `write` and `sendfile`, but not by `recv`, `send`, `splice` or io_uring.
    pub read: u64,
    pub written: u64,
    pub reads: u64,
    /// Bytes that dirtied pages of a disk-backed file, through a mapping too.
    pub to_disk: u64,
    pub cpu: Duration,
    /// The process is another user's, so only its CPU time and its size are known.
    pub is_hidden: bool,
}

impl IoCounters {
    pub fn of(process: Thread) -> io::Result<Self> {
        let io = process.io()?;
        Ok(Self {
            read: io.bytes_read()?,
            written: io.first("wchar")?,
            reads: io.first("syscr")?,
            to_disk: io.first("write_bytes")?,
            cpu: cpu_clock::of_process(process.0).unwrap_or_default(),
            is_hidden: false,
        })
    }

    /// Falls back to the CPU time alone. `None` if the process has exited.
    pub fn of_consumer(process: Thread) -> Option<Self> {
        Self::of(process).ok().or_else(|| {
            Some(Self {
                cpu: cpu_clock::of_process(process.0)?,
                is_hidden: true,
                ..Self::default()
            })
        })
    }

    pub fn since(self, before: Self) -> Self {
        Self {
            read: self.read.saturating_sub(before.read),
            written: self.written.saturating_sub(before.written),
            reads: self.reads.saturating_sub(before.reads),
            to_disk: self.to_disk.saturating_sub(before.to_disk),
            cpu: self.cpu.saturating_sub(before.cpu),
            ..self
        }
    }

    /// Whether hardly any of `bytes` shows as read. The sixteenth allows for unrelated reads.
    pub fn misses(self, bytes: u64) -> bool {
        self.read < bytes / 16
    }

    /// Whether the process has run for long enough to have moved this much.
    pub fn could_move(self, bytes: u64) -> bool {
        self.cpu >= Duration::from_nanos(bytes / MAX_BYTES_PER_NS)
    }
}
