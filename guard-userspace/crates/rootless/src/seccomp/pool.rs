//! The supervisor's threads. One is always kept free to receive, because handling a call can block
//! on a hung filesystem, or on one that the command serves and whose own calls need a response.

use std::{
    io,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Instant,
};

use guard_linux::thread::Thread;

use super::{
    concurrency::Concurrency, dispatch, listener::SeccompListener, supervisor::Supervisor,
};
use crate::common::lock;

const MAX_THREADS: usize = 256;
/// The kernel wakes every receiving thread for each call, so a lone caller gets no more than this.
const MAX_RECEIVING: usize = 2;

struct SupervisorPool {
    listener: SeccompListener,
    supervisor: Arc<Supervisor>,
    threads: Mutex<PoolThreads>,
}

struct PoolThreads {
    total: usize,
    receiving: usize,
    /// Dropping one of these wakes a spare thread. Threads are parked and never end, because a
    /// command that searches `/proc` may give up when a directory vanishes beneath it.
    parked: Vec<mpsc::Sender<()>>,
    concurrency: Concurrency,
}

/// Serves the listener that is sent to the result. Call this before the filter is installed, or
/// the threads would inherit the filter.
pub fn start(supervisor: Arc<Supervisor>) -> io::Result<mpsc::Sender<SeccompListener>> {
    let (sender, receiver) = mpsc::channel::<SeccompListener>();
    builder().spawn(move || {
        if let Ok(listener) = receiver.recv() {
            listener.set_sync_wake_up(true);
            let threads = Mutex::new(PoolThreads {
                total: 1,
                receiving: 1,
                parked: Vec::new(),
                concurrency: Concurrency::new(Instant::now()),
            });
            SupervisorPool::serve(Arc::new(SupervisorPool {
                listener,
                supervisor,
                threads,
            }));
        }
    })?;
    Ok(sender)
}

fn builder() -> thread::Builder {
    thread::Builder::new().name("supervisor".into())
}

impl SupervisorPool {
    fn serve(self: Arc<Self>) {
        while let Some(call) = self.listener.receive() {
            self.become_busy(call.thread);
            let response = dispatch::handle(&self.supervisor, &call);
            // Before responding, which may give the CPU straight to the caller's next call.
            let parking = self.become_free();
            call.respond(response);
            if let Some(parking) = parking {
                let _ = parking.recv();
            }
        }
    }

    /// If this was the last receiving thread, wakes or starts another to take its place.
    fn become_busy(self: &Arc<Self>, caller: Thread) {
        let mut threads = lock(&self.threads);
        if let Some(is_parallel) = threads.concurrency.note_call(caller, Instant::now()) {
            self.listener.set_sync_wake_up(!is_parallel);
        }
        let is_replaced = threads.receiving == 1
            && (threads.parked.pop().is_some() || self.add_thread(&mut threads));
        threads.receiving -= usize::from(!is_replaced);
    }

    fn add_thread(self: &Arc<Self>, threads: &mut PoolThreads) -> bool {
        let pool = Arc::clone(self);
        let is_added = threads.total < MAX_THREADS && builder().spawn(|| pool.serve()).is_ok();
        threads.total += usize::from(is_added);
        is_added
    }

    /// Returns a channel to park on, if enough other threads are receiving.
    fn become_free(&self) -> Option<mpsc::Receiver<()>> {
        let mut threads = lock(&self.threads);
        if threads.concurrency.is_parallel || threads.receiving < MAX_RECEIVING {
            threads.receiving += 1;
            return None;
        }
        let (waker, parking) = mpsc::channel();
        threads.parked.push(waker);
        Some(parking)
    }
}
