//! The requests that a filtered process can make of its supervisor. They use a `prctl` option that
//! the kernel does not know, so they need no path and work from any namespace.

use std::{
    io,
    os::{
        fd::{FromRawFd, OwnedFd},
        unix::net::UnixStream,
    },
};

pub const OPTION: i32 = i32::from_be_bytes(*b"RdGs");
pub const CONNECT: u64 = 1;
pub const ENTER: u64 = 2;
pub const PROBE: u64 = 3;

/// A socket to the supervisor of the calling thread, if it has one.
pub fn connect() -> io::Result<Option<UnixStream>> {
    match send(CONNECT, 0) {
        // Only a supervisor returns a new descriptor or `EAGAIN`.
        // A sandbox may return other errors.
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(error),
        Err(_) | Ok(0..=2) => Ok(None),
        // SAFETY: the result is a new descriptor, which nobody owns.
        Ok(fd) => Ok(Some(unsafe { OwnedFd::from_raw_fd(fd) }.into())),
    }
}

pub fn is_supervised() -> bool {
    !matches!(connect(), Ok(None))
}

/// Puts the calling process, and its descendants, in a nested run as well.
pub fn enter(run: u64) -> io::Result<()> {
    send(ENTER, run).map(drop)
}

/// Puts the calling process under the probe's policy.
pub fn become_probe() -> io::Result<()> {
    send(PROBE, 0).map(drop)
}

fn send(request: u64, argument: u64) -> io::Result<i32> {
    // SAFETY: the kernel knows no such option, so it touches no memory.
    match unsafe { libc::prctl(OPTION, request, argument, 0_u64, 0_u64) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}
