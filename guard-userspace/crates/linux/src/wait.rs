//! Waiting for descriptors, deadlines and slow work.

use std::{
    future, io,
    os::fd::{BorrowedFd, OwnedFd},
    thread,
    time::Instant,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::oneshot,
};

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

/// Waits for notifications and discards them, where each is only a hint to look.
/// With no source, it waits for ever.
pub async fn hint(source: &Option<AsyncFd<OwnedFd>>) {
    if let Some(source) = source
        && let Ok(mut ready) = source.readable().await
    {
        // An overflowing netlink socket reports an error once, and then goes on.
        while matches!(
            rustix::io::read(source, &mut [0; 4096]),
            Ok(1..) | Err(rustix::io::Errno::NOBUFS)
        ) {}
        return ready.clear_ready();
    }
    future::pending().await
}

/// Waits for a deadline, or for ever if there is none.
pub async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => future::pending().await,
    }
}

/// Does slow work on a thread of its own. Unlike tokio's, that never holds up the end of the process.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let (done, outcome) = oneshot::channel();
    thread::Builder::new().spawn(move || drop(done.send(work())))?;
    outcome.await?
}
