//! What the kernel counts of a whole process's reading and writing.

use std::{io, time::Duration};

use guard_linux::{cpu_clock, thread::Thread};

/// Not even `splice` moves more bytes than this in a nanosecond of CPU time.
const FASTEST_MOVE: u64 = 100;

#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// By `read`, `write` and `sendfile`, but not by `recv`, `send`, `splice` or io_uring.
    pub read: u64,
    pub written: u64,
    pub reads: u64,
    /// What has gone towards a disk, through a mapped file too.
    pub flushed: u64,
    cpu: Duration,
    /// It is another user's, so only its time and its size are known.
    pub is_hidden: bool,
}

impl Counters {
    pub fn of(process: Thread) -> io::Result<Self> {
        let io = process.io()?;
        Ok(Self {
            read: io.bytes_read()?,
            written: io.first("wchar")?,
            reads: io.first("syscr")?,
            flushed: io.first("write_bytes")?,
            cpu: cpu_clock::of_process(process.0).unwrap_or_default(),
            is_hidden: false,
        })
    }

    pub fn hidden(process: Thread) -> io::Result<Self> {
        Ok(Self {
            cpu: cpu_clock::of_process(process.0).ok_or(io::ErrorKind::NotFound)?,
            is_hidden: true,
            ..Self::default()
        })
    }

    pub fn since(self, before: Self) -> Self {
        Self {
            read: self.read.saturating_sub(before.read),
            written: self.written.saturating_sub(before.written),
            reads: self.reads.saturating_sub(before.reads),
            flushed: self.flushed.saturating_sub(before.flushed),
            cpu: self.cpu.saturating_sub(before.cpu),
            ..self
        }
    }

    pub fn writing_at_most(self, most: u64) -> Self {
        Self {
            written: self.written.min(most),
            ..self
        }
    }

    /// Whether it has run for long enough to have moved this much.
    pub fn could_move(self, bytes: u64) -> bool {
        self.cpu >= Duration::from_nanos(bytes / FASTEST_MOVE)
    }
}
