//! How much a call asks to read, and from where.

use std::io;

use guard_common::limits::budget::MAX_CALL_BYTES;
use guard_linux::thread::Thread;
use rustix::fs::{Mode, OFlags};

use super::{Call, Syscall};

const DEFAULT_PIPE_BYTES: u64 = 64 << 10;

/// A call that reads.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub len: u64,
    pub offset: u64,
    /// False when the call brings its own offset, and leaves the file's position alone.
    pub moves_position: bool,
}

impl Reading {
    /// What a call asks of a file that is at `position`.
    pub fn of(syscall: &Syscall, position: u64) -> io::Result<Self> {
        let ([first, second, third, fourth, fifth, _], width) =
            (syscall.arguments, syscall.abi.pointer_bytes);
        let offset_in = |low: usize| match syscall.abi.split_offset {
            Some(_) => syscall.arguments[low] | syscall.arguments[low + 1] << 32,
            None => syscall.arguments[low],
        };
        let offset_at = |address| -> io::Result<_> {
            Ok(if address == 0 {
                None
            } else {
                syscall.thread.integers(address, width, 1)?.pop()
            })
        };
        let vectored = || -> io::Result<u64> {
            let spans = syscall.thread.integers(
                second,
                width,
                2 * third.min(libc::UIO_MAXIOV as u64) as usize,
            )?;
            Ok(spans
                .chunks(2)
                .fold(0, |sum: u64, span| sum.saturating_add(span[1])))
        };
        let (len, offset) = match syscall.call {
            Call::Pread => (
                third,
                Some(offset_in(syscall.abi.split_offset.unwrap_or(3))),
            ),
            Call::Readv => (vectored()?, None),
            Call::Preadv | Call::Preadv2 => (
                vectored()?,
                Some(offset_in(3)).filter(|&offset| offset != u64::MAX),
            ),
            Call::Sendfile => (
                fourth.min(capacity(syscall.thread, first as u32)),
                offset_at(third)?,
            ),
            Call::Splice => (
                fifth.min(capacity(syscall.thread, third as u32)),
                offset_at(second)?,
            ),
            _ => (third, None),
        };
        Ok(Self {
            len: len.min(MAX_CALL_BYTES),
            offset: offset.unwrap_or(position),
            moves_position: offset.is_none(),
        })
    }
}

/// The most that one call can move into this descriptor.
fn capacity(thread: Thread, number: u32) -> u64 {
    let link = format!("fd/{number}");
    if !thread
        .stat(&link)
        .is_ok_and(|status| status.st_mode & libc::S_IFMT == libc::S_IFIFO)
    {
        return u64::MAX;
    }
    // The caller is a writer already, so one more wakes nobody.
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let size = rustix::fs::open(thread.folder().join(link), flags, Mode::empty())
        .and_then(rustix::pipe::fcntl_getpipe_size);
    size.map_or(DEFAULT_PIPE_BYTES, |size| size as u64)
}
