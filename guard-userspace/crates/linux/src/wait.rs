//! Waiting for descriptors, deadlines and slow work.

use std::{
    future, io,
    os::fd::{BorrowedFd, OwnedFd},
    thread,
    time::Instant,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::oneshot,
};

/// Waits for one of the sources, or for the deadline, and returns which can be read.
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

/// Registers a descriptor with tokio, so that a task can wait until it is readable.
pub fn register(source: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as it lives.
    Ok(unsafe { AsyncFd::register_with_interest(source, Interest::READABLE) }?)
}

/// Waits until `source` is readable and discards its contents, for callers that only need the
/// wake-up. With no source, it waits for ever.
pub async fn drain(source: &Option<AsyncFd<OwnedFd>>) {
    if let Some(source) = source
        && let Ok(mut ready) = source.readable().await
    {
        // An overflowing netlink socket reports an error once, and then goes on.
        while let Ok(1..) | Err(Errno::NOBUFS) = rustix::io::read(source, &mut [0; 4096]) {}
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

/// Runs slow work on a detached thread. Unlike `spawn_blocking`, it never delays our exit.
pub async fn on_new_thread<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let (done, outcome) = oneshot::channel();
    thread::Builder::new().spawn(move || drop(done.send(work())))?;
    outcome.await?
}
