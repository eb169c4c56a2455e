//! Waiting for descriptors.

use std::{
    io,
    os::fd::{BorrowedFd, OwnedFd},
    time::Instant,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::{Interest, unix::AsyncFd};

/// Waits for one of the sources, or for the deadline, and says which can be read.
pub fn until_readable<const N: usize>(
    sources: [Option<BorrowedFd>; N],
    deadline: Option<Instant>,
) -> [bool; N] {
    let timeout = deadline
        .and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
    let present = sources.into_iter().flatten();
    let mut polled: Vec<_> = present
        .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN))
        .collect();
    let _ = poll(&mut polled, timeout.as_ref());
    let mut ready = polled.iter().map(|source| !source.revents().is_empty());
    sources.map(|source| source.is_some() && ready.next() == Some(true))
}

/// Registers a descriptor with the runtime, to wait until it can be read.
pub fn readable(source: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as it lives.
    Ok(unsafe { AsyncFd::register_with_interest(source, Interest::READABLE) }?)
}
