//! The supervisor's threads. One is always kept waiting, because an answer can
//! take as long as a hung filesystem does, or need the answer to another call.

use std::{
    io,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Instant,
};

use guard_linux::thread::Thread;

use super::{dispatch, listener::Listener, supervisor::Supervisor, traffic::Traffic};
use crate::common::lock;

const MAX_THREADS: usize = 256;
/// Every waiting thread is woken for each call, so a lone caller is kept to these.
const MAX_WAITING: usize = 2;

struct Pool {
    listener: Listener,
    supervisor: Arc<Supervisor>,
    roster: Mutex<Roster>,
}

struct Roster {
    threads: usize,
    waiting: usize,
    /// Dropping one wakes a thread that is not needed now. None ends, because a
    /// search of `/proc` may give up when a folder vanishes beneath it.
    resting: Vec<mpsc::Sender<()>>,
    traffic: Traffic,
}

/// Serves the listener that is sent. Call this before the filter is installed,
/// or the threads would inherit it.
pub fn start(supervisor: Arc<Supervisor>) -> io::Result<mpsc::Sender<Listener>> {
    let (sender, listener) = mpsc::channel::<Listener>();
    builder().spawn(move || {
        if let Ok(listener) = listener.recv() {
            listener.set_wakes_in_place(true);
            let roster = Roster {
                threads: 1,
                waiting: 1,
                resting: Vec::new(),
                traffic: Traffic::new(Instant::now()),
            };
            Arc::new(Pool {
                listener,
                supervisor,
                roster: Mutex::new(roster),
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
            self.begin(trap.thread);
            let answer = dispatch::answer(&self.supervisor, &trap);
            // Before the answer, which may give the CPU to the caller's next call.
            let rest = self.end();
            trap.answer(answer);
            if let Some(rest) = rest {
                let _ = rest.recv();
            }
        }
    }

    fn begin(self: &Arc<Self>, caller: Thread) {
        let mut roster = lock(&self.roster);
        if roster.traffic.note(caller, Instant::now()) {
            self.listener
                .set_wakes_in_place(!roster.traffic.is_parallel);
        }
        let is_relieved =
            roster.waiting == 1 && (roster.resting.pop().is_some() || self.add_thread(&mut roster));
        roster.waiting -= usize::from(!is_relieved);
    }

    fn add_thread(self: &Arc<Self>, roster: &mut Roster) -> bool {
        let pool = Arc::clone(self);
        let is_added = roster.threads < MAX_THREADS && builder().spawn(|| pool.serve()).is_ok();
        roster.threads += usize::from(is_added);
        is_added
    }

    /// What to sleep on, if enough others are waiting.
    fn end(&self) -> Option<mpsc::Receiver<()>> {
        let mut roster = lock(&self.roster);
        if roster.traffic.is_parallel || roster.waiting < MAX_WAITING {
            roster.waiting += 1;
            return None;
        }
        let (alarm, rest) = mpsc::channel();
        roster.resting.push(alarm);
        Some(rest)
    }
}
