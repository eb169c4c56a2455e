//! The supervisor's threads. One is always kept waiting, because an answer can
//! take as long as a hung filesystem does, or need the answer to another call.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
};

use super::{dispatch, listener::Listener, supervisor::Supervisor};

const MAX_THREADS: usize = 256;

struct Pool {
    listener: Listener,
    supervisor: Arc<Supervisor>,
    waiting: AtomicUsize,
    threads: AtomicUsize,
}

/// Serves the listener that is sent. Call this before the filter is installed,
/// or the threads would inherit it.
pub fn start(supervisor: Arc<Supervisor>) -> io::Result<mpsc::Sender<Listener>> {
    let (sender, listener) = mpsc::channel();
    builder().spawn(move || {
        if let Ok(listener) = listener.recv() {
            Arc::new(Pool {
                listener,
                supervisor,
                waiting: 1.into(),
                threads: 1.into(),
            })
            .serve();
        }
    })?;
    Ok(sender)
}

fn builder() -> thread::Builder {
    thread::Builder::new().name("supervisor".into())
}

impl Pool {
    fn serve(self: Arc<Self>) {
        while let Some(trap) = self.listener.receive() {
            if self.waiting.fetch_sub(1, Relaxed) == 1 {
                self.grow();
            }
            let answer = dispatch::answer(&self.supervisor, &trap);
            // Before the answer, which may give the CPU to the caller's next call.
            self.waiting.fetch_add(1, Relaxed);
            trap.answer(answer);
        }
    }

    fn grow(self: &Arc<Self>) {
        if self.threads.load(Relaxed) >= MAX_THREADS {
            return;
        }
        self.waiting.fetch_add(1, Relaxed);
        let pool = Arc::clone(self);
        match builder().spawn(|| pool.serve()) {
            Ok(_) => self.threads.fetch_add(1, Relaxed),
            Err(_) => self.waiting.fetch_sub(1, Relaxed),
        };
    }
}
