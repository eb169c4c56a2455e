//! Writes to the stderr that the command has too, and never inside one of its lines.
//!
//! A file shows where its last line ends. A pipe or a terminal does not, so what is
//! meant for one waits until the command has ended.

use std::{
    fs::File,
    io::{self, Write},
    os::{fd::AsFd, unix::fs::FileExt},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    time::Duration,
};

use rustix::fs::FileType;

/// A refused program says so at once, in several writes.
const SETTLE: Duration = Duration::from_millis(100);

pub struct BetweenLines {
    /// The same file, for reading.
    file: Option<File>,
    /// Its size after our last line; 0 after a line to anything else.
    written: Option<u64>,
    /// Disconnects when there is to be no more waiting.
    released: Receiver<()>,
}

/// Its device and inode.
pub fn identity(stream: impl AsFd) -> Option<(u64, u64)> {
    rustix::fs::fstat(stream)
        .ok()
        .map(|it| (it.st_dev, it.st_ino))
}

pub fn is_file() -> bool {
    rustix::fs::fstat(io::stderr()).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_file())
}

impl BetweenLines {
    /// Dropping the sender releases what is waiting.
    pub fn new() -> (Self, Sender<()>) {
        let (hold, released) = mpsc::channel();
        let file = is_file()
            .then(|| File::open("/proc/self/fd/2").ok())
            .flatten();
        let written = None;
        (
            Self {
                file,
                written,
                released,
            },
            hold,
        )
    }

    fn size(&self) -> u64 {
        (self.file.as_ref().and_then(|it| it.metadata().ok())).map_or(0, |it| it.len())
    }

    fn is_known_to_end_a_line(&self, size: u64) -> bool {
        let mut last = [b'\n'];
        let is_read = |file: &File| size == 0 || file.read_exact_at(&mut last, size - 1).is_ok();
        self.written == Some(size) || self.file.as_ref().is_some_and(is_read) && last == *b"\n"
    }

    /// Returns whether a line has been left unfinished, or may have been.
    fn wait_for_a_gap(&self) -> bool {
        let patience = self.file.as_ref().map_or(Duration::MAX, |_| SETTLE);
        while self.written != Some(self.size()) {
            let size = self.size();
            if self.released.recv_timeout(patience) != Err(RecvTimeoutError::Timeout) {
                return !self.is_known_to_end_a_line(self.size());
            }
            if self.size() == size && self.is_known_to_end_a_line(size) {
                break;
            }
        }
        false
    }
}

impl Write for BetweenLines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let start: &[u8] = if self.wait_for_a_gap() { b"\n" } else { b"" };
        io::stderr().write_all(&[start, line].concat())?;
        self.written = Some(self.size());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
