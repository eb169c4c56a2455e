//! Keeps a signal from failing a call that only waits for the supervisor.
//!
//! Until the supervisor has received a call, a handler without `SA_RESTART` turns it into `EINTR`,
//! which no program expects of an open. So every thread is traced, with no stop but for signals,
//! and such a signal is held back until the call is done. The kernel also kills the traced
//! threads if the keeper dies, when none of their opens could succeed any more.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    time::Duration,
};

use guard_linux::{
    file::Cached, ptrace, ptrace::Stop, registers::Registers, signal, thread::Thread,
};
use rustix::fs::FileType;

use super::{opening, supervisor::Supervisor};
use crate::common::{Call, Repair, Syscall, is_endless, undo_interruption};

const OPTIONS: i32 = libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_EXITKILL;
/// How long a debugger waits for a thread that is slow to stop.
const PATIENCE: Duration = Duration::from_secs(2);

/// It lives on the keeper's first thread.
pub struct Shield {
    supervisor: Arc<Supervisor>,
    requests: Receiver<Release>,
    /// The threads that a debugger wants. Dropping the sender tells it that it may go ahead.
    leaving: HashMap<Thread, Option<Sender<()>>>,
    repairs: HashMap<Thread, Repair>,
}

/// A thread can have one tracer, and this asks us to give way.
pub struct Release {
    thread: Thread,
    is_waiting_for_us: bool,
    done: Sender<()>,
}

impl Release {
    /// Returns once the thread has been let go; or, if it is itself waiting for an answer, once it will be.
    pub fn ask(shield: &Sender<Self>, thread: Thread, is_waiting_for_us: bool) {
        let (done, outcome) = mpsc::channel();
        let _ = shield.send(Self {
            thread,
            is_waiting_for_us,
            done,
        });
        signal::send(rustix::process::getpid(), libc::SIGCHLD);
        let _ = outcome.recv_timeout(PATIENCE);
    }
}

impl Shield {
    pub fn new(supervisor: Arc<Supervisor>, requests: Receiver<Release>) -> Self {
        Self {
            supervisor,
            requests,
            leaving: HashMap::new(),
            repairs: HashMap::new(),
        }
    }

    /// Covers the command, and all that it goes on to start.
    pub fn cover(command: Thread) {
        if let Err(error) = ptrace::seize(command, OPTIONS) {
            tracing::info!(
                "the command cannot be traced, so a signal may fail an open with EINTR: {error}"
            );
        }
    }

    pub fn take_requests(&mut self) {
        for Release {
            thread,
            is_waiting_for_us,
            done,
        } in self.requests.try_iter()
        {
            if ptrace::interrupt(thread).is_ok() {
                self.leaving
                    .insert(thread, (!is_waiting_for_us).then_some(done));
            }
        }
    }

    pub fn forget(&mut self, thread: Thread) {
        self.leaving.remove(&thread);
        self.repairs.remove(&thread);
    }

    pub fn is_repairing(&self, thread: Thread) -> bool {
        self.repairs.contains_key(&thread)
    }

    /// Saves the call of a stopped thread, if it needs that. Says whether the thread has been let go on.
    pub fn repair(&mut self, thread: Thread, mut stop: Stop) -> bool {
        let repeats = &self.supervisor.run.repeats;
        let repair = self.repairs.remove(&thread).or_else(|| match stop {
            // A signal that is blocked by the time that the thread goes on is put back in its queue.
            Stop::Signal(_) if self.has_waited_for_us(thread) => Repair::without_signals(thread),
            // Only a traced thread is woken by a signal that it ignores, which can be dropped.
            Stop::Signal(number) => {
                stop = Stop::Signal(0);
                undo_interruption(thread, repeats, || is_ignored(thread, number))
            }
            Stop::Interrupt if self.leaving.contains_key(&thread) => {
                undo_interruption(thread, repeats, || true)
            }
            _ => None,
        });
        let unfinished = repair.and_then(|it| it.advance(thread, stop));
        unfinished
            .map(|it| self.repairs.insert(thread, it))
            .is_some()
    }

    /// Lets a stopped thread go on. False if it is not ours, and was stopped by job control.
    pub fn resume(&mut self, thread: Thread, stop: Stop) -> bool {
        match self.leaving.remove(&thread) {
            Some(_done) => ptrace::detach(thread, stop),
            None => ptrace::resume(thread, stop),
        }
        .is_ok()
    }

    /// Whether the thread was interrupted in a call that cannot have been waiting for anything else.
    fn has_waited_for_us(&self, thread: Thread) -> bool {
        let registers = Registers::of(thread)
            .ok()
            .filter(Registers::may_be_restarted);
        (registers.and_then(|it| Syscall::in_registers(thread, &it)))
            .is_some_and(|it| self.never_waits(&it))
    }

    fn never_waits(&self, syscall: &Syscall) -> bool {
        let never_waits = |file: Cached| {
            !matches!(
                file.kind,
                FileType::Fifo | FileType::Socket | FileType::CharacterDevice
            ) || is_endless(file)
                || is_null(file)
        };
        match syscall.call {
            Call::Open | Call::OpenAt | Call::OpenAt2 => {
                opening::file_of(syscall).is_ok_and(|it| it.is_none_or(never_waits))
            }
            Call::Read | Call::Readv | Call::Pread | Call::Preadv | Call::Preadv2 => {
                let number = syscall.arguments[0] as u32;
                self.supervisor
                    .window
                    .watched()
                    .any(|it| it.contains(&number))
                    && syscall
                        .thread
                        .cached(number)
                        .is_ok_and(|it| it.kind != FileType::Unknown && never_waits(it))
            }
            Call::Sendfile
            | Call::Splice
            | Call::Close
            | Call::Write
            | Call::EpollWait
            | Call::SignalWait => false,
            Call::Fcntl => matches!(
                syscall.arguments[1] as i32,
                libc::F_DUPFD | libc::F_DUPFD_CLOEXEC
            ),
            // Any other thread would come out of it under another id, with its signals blocked.
            Call::Exec | Call::ExecAt => syscall.thread.process().ok() == Some(syscall.thread.0),
            _ => true,
        }
    }
}

fn is_null(file: Cached) -> bool {
    file.represents == rustix::fs::makedev(1, 3)
}

fn is_ignored(thread: Thread, signal: i32) -> bool {
    let is_in = |set| {
        let mask = u64::from_str_radix(thread.status().ok()?.all(set).next()?.trim(), 16).ok()?;
        Some(mask >> (signal - 1) & 1 == 1)
    };
    match signal {
        libc::SIGCHLD | libc::SIGWINCH | libc::SIGURG | libc::SIGCONT => {
            is_in("SigCgt") == Some(false)
        }
        _ => is_in("SigIgn") == Some(true),
    }
}
