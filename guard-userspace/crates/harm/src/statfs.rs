//! Queries a filesystem on a background thread, because an NFS or FUSE server may never reply.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use rustix::fs::StatFs;

/// How long the first query may delay a measurement. A round figure, well over a LAN's round trip.
const FIRST_WAIT: Duration = Duration::from_millis(50);

pub struct BackgroundQuery<T> {
    /// The result of the last query that finished.
    pub result: Option<T>,
    pending: Option<mpsc::Receiver<Option<T>>>,
    has_waited: bool,
}

impl<T> Default for BackgroundQuery<T> {
    fn default() -> Self {
        Self {
            result: None,
            pending: None,
            has_waited: false,
        }
    }
}

impl<T: Send + 'static> BackgroundQuery<T> {
    /// Starts a query, unless the last one is still pending. Only the first is waited for.
    pub fn start(&mut self, query: impl FnOnce() -> Option<T> + Send + 'static) {
        if self.is_pending() {
            return;
        }
        let (sender, receiver) = mpsc::channel();
        let worker = thread::Builder::new().name("statfs".into());
        self.pending = (worker.spawn(move || sender.send(query()).is_ok()).ok()).map(|_| receiver);
        if !std::mem::replace(&mut self.has_waited, true) {
            self.collect(FIRST_WAIT);
        }
    }

    /// Takes the result if it has arrived, and returns whether the query is still running.
    pub fn is_pending(&mut self) -> bool {
        self.collect(Duration::ZERO);
        self.pending.is_some()
    }

    fn collect(&mut self, timeout: Duration) {
        match self.pending.as_ref().map(|it| it.recv_timeout(timeout)) {
            None | Some(Err(RecvTimeoutError::Timeout)) => {}
            Some(result) => (self.result, self.pending) = (result.ok().flatten(), None),
        }
    }
}

/// Converts blocks to bytes. A server can claim any figure, so cap it to keep sums in range.
pub fn bytes(status: &StatFs, blocks: u64) -> u64 {
    blocks.saturating_mul(status.f_frsize as u64).min(1 << 60)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_hangs_is_queried_once_and_its_late_reply_is_used() {
        let (mut query, (wake, woken)) = (BackgroundQuery::default(), mpsc::channel());
        query.start(move || woken.recv().ok());
        query.start(|| Some(1));
        assert_eq!((query.is_pending(), query.result), (true, None));
        wake.send(2).unwrap();
        while query.is_pending() {
            thread::yield_now();
        }
        assert_eq!(query.result, Some(2));
    }
}
