//! Writes to the stderr that is shared with the command, and never inside one of the command's
//! lines.
//!
//! A file can be read to see whether its last line is complete. A pipe or a terminal cannot, so
//! output for those waits until the command has ended.

use std::{
    fs::File,
    io::{self, Write},
    os::{fd::AsFd, unix::fs::FileExt},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    time::Duration,
};

use rustix::fs::FileType;

/// How long a file must not grow. A refused program prints its error at once, but in several
/// writes.
const QUIET_PERIOD: Duration = Duration::from_millis(100);

pub struct SharedStderr {
    /// The same file, for reading.
    file: Option<File>,
    /// The file's size after our last line. For a pipe or a terminal, 0 once we have written a
    /// line.
    size_after_write: Option<u64>,
    /// Disconnects when there is to be no more waiting.
    released: Receiver<()>,
}

/// The device and inode of an open file.
pub fn identity(stream: impl AsFd) -> Option<(u64, u64)> {
    let stat = rustix::fs::fstat(stream).ok()?;
    Some((stat.st_dev, stat.st_ino))
}

pub fn is_file() -> bool {
    rustix::fs::fstat(io::stderr()).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_file())
}

impl SharedStderr {
    /// Dropping the sender releases what is waiting.
    pub fn new() -> (Self, Sender<()>) {
        let (gate, released) = mpsc::channel();
        let file = is_file().then(|| File::open("/proc/self/fd/2").ok());
        let writer = Self {
            file: file.flatten(),
            size_after_write: None,
            released,
        };
        (writer, gate)
    }

    fn size(&self) -> u64 {
        (self.file.as_ref().and_then(|it| it.metadata().ok())).map_or(0, |it| it.len())
    }

    fn is_known_to_end_a_line(&self, size: u64) -> bool {
        let mut last = [b'\n'];
        let is_read = |file: &File| size == 0 || file.read_exact_at(&mut last, size - 1).is_ok();
        self.size_after_write == Some(size)
            || self.file.as_ref().is_some_and(is_read) && last == *b"\n"
    }

    /// Returns whether a line has been left unfinished, or may have been.
    fn wait_for_a_gap(&self) -> bool {
        let timeout = self.file.as_ref().map_or(Duration::MAX, |_| QUIET_PERIOD);
        while self.size_after_write != Some(self.size()) {
            let size = self.size();
            if self.released.recv_timeout(timeout) != Err(RecvTimeoutError::Timeout) {
                return !self.is_known_to_end_a_line(self.size());
            }
            if self.size() == size && self.is_known_to_end_a_line(size) {
                break;
            }
        }
        false
    }
}

impl Write for SharedStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let start: &[u8] = if self.wait_for_a_gap() { b"\n" } else { b"" };
        io::stderr().write_all(&[start, line].concat())?;
        self.size_after_write = Some(self.size());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
