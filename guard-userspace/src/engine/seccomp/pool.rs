//! The supervisor's threads. One is always kept waiting, because an answer can
//! take as long as a hung filesystem does, or need the answer to another call.

use std::{
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Instant,
};

use super::{dispatch, listener::Listener, lock, supervisor::Supervisor, traffic::Traffic};
use crate::sys::thread::Thread;

const MAX_THREADS: usize = 256;
/// Every waiting thread is woken for each call, so a lone caller is kept to these.
const MAX_WAITING: usize = 2;

struct Pool {
    listener: Listener,
    supervisor: Arc<Supervisor>,
    waiting: AtomicUsize,
    threads: AtomicUsize,
    traffic: Mutex<Traffic>,
}

/// Serves the listener that is sent. Call this before the filter is installed,
/// or the threads would inherit it.
pub fn start(supervisor: Arc<Supervisor>) -> io::Result<mpsc::Sender<Listener>> {
    let (sender, listener) = mpsc::channel::<Listener>();
    builder().spawn(move || {
        if let Ok(listener) = listener.recv() {
            listener.set_wakes_in_place(true);
            Arc::new(Pool {
                listener,
                supervisor,
                waiting: 1.into(),
                threads: 1.into(),
                traffic: Mutex::new(Traffic::new(Instant::now())),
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
            let is_parallel = self.follow_traffic(trap.thread);
            let answer = dispatch::answer(&self.supervisor, &trap);
            // Counted before the answer, which may give the CPU to the caller's next call.
            let stays = |waiting| (is_parallel || waiting < MAX_WAITING).then_some(waiting + 1);
            let is_surplus = self.waiting.fetch_update(Relaxed, Relaxed, stays).is_err();
            trap.answer(answer);
            if is_surplus {
                break;
            }
        }
        self.threads.fetch_sub(1, Relaxed);
    }

    fn follow_traffic(&self, caller: Thread) -> bool {
        let mut traffic = lock(&self.traffic);
        if traffic.note(caller, Instant::now()) {
            self.listener.set_wakes_in_place(!traffic.is_parallel);
        }
        traffic.is_parallel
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
