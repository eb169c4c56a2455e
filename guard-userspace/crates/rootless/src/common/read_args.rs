//! Decodes how much a reading system call asks for, and from which offset.

use std::io;

use guard_common::limits::open_file::MAX_CALL_BYTES;
use guard_linux::thread::Thread;
use rustix::fs::{Mode, OFlags};

use super::{Syscall, SyscallKind::*};

const DEFAULT_PIPE_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub struct ReadArgs {
    pub len: u64,
    pub offset: u64,
    /// False for a call such as `pread`, which has its own offset and leaves the position alone.
    pub moves_position: bool,
}

impl ReadArgs {
    /// A plain `read` of a file that is at `position`.
    pub fn at(position: u64, len: u64) -> Self {
        Self {
            len,
            offset: position,
            moves_position: true,
        }
    }

    /// Decodes a read of a file that is at `position`.
    pub fn of(syscall: &Syscall, position: u64) -> io::Result<Self> {
        let (thread, abi, args) = (syscall.thread, syscall.abi, syscall.args);
        let offset_in = |low: usize| match abi.split_offset {
            Some(_) => args[low] | args[low + 1] << 32,
            None => args[low],
        };
        let offset_bytes = if syscall.kind == Sendfile32 { 4 } else { 8 };
        let offset_at = |address| match address {
            0 => io::Result::Ok(None),
            _ => Ok(thread.read_integers(address, offset_bytes, 1)?.pop()),
        };
        let iovec_len = || -> io::Result<u64> {
            let count = args[2].min(libc::UIO_MAXIOV as u64) as usize;
            let words = thread.read_integers(args[1], abi.pointer_bytes, 2 * count)?;
            Ok(words.chunks(2).map(|it| it[1]).fold(0, u64::saturating_add))
        };
        let fitting = |len: u64, fd| len.min(capacity(thread, fd as u32));
        let (len, offset) = match syscall.kind {
            Pread => (args[2], Some(offset_in(abi.split_offset.unwrap_or(3)))),
            Readv => (iovec_len()?, None),
            Preadv | Preadv2 => (iovec_len()?, Some(offset_in(3)).filter(|&it| it != !0)),
            Sendfile | Sendfile32 => (fitting(args[3], args[0]), offset_at(args[2])?),
            Splice => (fitting(args[4], args[2]), offset_at(args[1])?),
            _ => (args[2], None),
        };
        Ok(Self {
            len: len.min(MAX_CALL_BYTES),
            offset: offset.unwrap_or(position),
            moves_position: offset.is_none(),
        })
    }
}

/// The most that one call can move into this descriptor. Only a pipe has a limit.
fn capacity(thread: Thread, fd: u32) -> u64 {
    let link = format!("fd/{fd}");
    let mode = thread.stat(&link).map(|status| status.st_mode);
    if !mode.is_ok_and(|mode| mode & libc::S_IFMT == libc::S_IFIFO) {
        return u64::MAX;
    }
    // The pipe already has the caller as a writer, so opening it for writing wakes no reader.
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let size = rustix::fs::open(thread.proc_dir().join(link), flags, Mode::empty())
        .and_then(rustix::pipe::fcntl_getpipe_size);
    size.map_or(DEFAULT_PIPE_BYTES, |size| size as u64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::Abi;

    #[test]
    fn an_offset_in_memory_has_8_bytes_except_in_the_old_sendfile() {
        let offset: u64 = (5 << 32) + 7;
        let address = std::ptr::from_ref(&offset).expose_provenance() as u64;
        for abi in Abi::KNOWN {
            let decoded = |kind| {
                let thread = Thread(std::process::id());
                let args = [0, address, address, 1, 1, 0];
                ReadArgs::of(
                    &Syscall {
                        thread,
                        abi,
                        kind,
                        args,
                    },
                    0,
                )
                .unwrap()
                .offset
            };
            assert_eq!(
                [Splice, Sendfile, Sendfile32].map(decoded),
                [offset, offset, 7]
            );
        }
    }
}
