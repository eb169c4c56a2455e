//! Seizes threads with ptrace, and remembers where each is in its system calls.

use std::{collections::HashMap, io, mem};

use guard_linux::{ptrace, thread::Thread};

use crate::common::{ReadArgs, Restart, Syscall};

/// The traced threads, each with the pid of its process.
#[derive(Default)]
pub struct Tracer(HashMap<Thread, (u32, TracePhase)>);

pub enum TracePhase {
    /// It has been interrupted, and has yet to stop.
    Seized,
    BetweenCalls,
    /// With the call, if that is a read or is being failed.
    InCall(Option<Syscall>, ReadAction),
    Restarting(Restart),
}

/// What to do when a traced call returns.
pub enum ReadAction {
    /// It reads no restricted file, or not the one that is being checked.
    Unrelated,
    Count(ReadArgs),
    Fail(i32),
}

impl Tracer {
    pub fn thread_count(&self) -> usize {
        self.0.len()
    }

    pub fn is_tracing(&self, thread: Thread) -> bool {
        self.0.contains_key(&thread)
    }

    pub fn pid_of(&self, thread: Thread) -> Option<u32> {
        self.0.get(&thread).map(|it| it.0)
    }

    pub fn is_restarting(&self, thread: Thread) -> bool {
        matches!(self.0.get(&thread), Some((_, TracePhase::Restarting(_))))
    }

    /// Whether any thread has registers that we have changed and must still restore.
    pub fn is_modifying_call(&self) -> bool {
        use TracePhase::{InCall, Restarting};
        (self.0.values()).any(|it| matches!(it.1, Restarting(_) | InCall(_, ReadAction::Fail(_))))
    }

    /// The most that a process's unfinished traced reads may have delivered. They are counted when
    /// they return, so they must be left out of the estimate.
    pub fn bytes_in_flight(&self, pid: u32) -> u64 {
        let lengths = self.0.values().filter_map(|it| match it {
            (of, TracePhase::InCall(_, ReadAction::Count(read))) if *of == pid => Some(read.len),
            _ => None,
        });
        lengths.fold(0, u64::saturating_add)
    }

    /// Traces and interrupts a thread of process `pid`, unless we trace it already.
    pub fn seize(&mut self, pid: u32, thread: Thread) -> io::Result<()> {
        match ptrace::seize(thread, 0) {
            Err(_) if self.is_tracing(thread) => Ok(()),
            // Under the seccomp engine, our own thread is every thread's tracer from the start.
            Err(error) if !ptrace::is_traced_by_us(thread) => Err(error),
            _ => {
                self.0.insert(thread, (pid, TracePhase::Seized));
                ptrace::interrupt(thread)
            }
        }
    }

    /// Cuts short the read that a traced thread is in, if `judge` gives an errno to fail it with.
    /// What it has delivered is lost.
    pub fn abort_read(&mut self, thread: Thread, judge: impl FnOnce(&Syscall) -> Option<i32>) {
        if let Some((_, TracePhase::InCall(Some(call), action))) = self.0.get_mut(&thread)
            && let Some(errno) = judge(call)
        {
            *action = ReadAction::Fail(errno);
            let _ = ptrace::interrupt(thread);
        }
    }

    /// Returns the old phase, or `None` if the thread is not traced.
    pub fn set_phase(&mut self, thread: Thread, phase: TracePhase) -> Option<TracePhase> {
        Some(mem::replace(&mut self.0.get_mut(&thread)?.1, phase))
    }

    /// Returns whether we still trace another thread of its process.
    pub fn forget(&mut self, thread: Thread) -> bool {
        let pid = self.0.remove(&thread).map(|it| it.0);
        self.0.values().any(|it| Some(it.0) == pid)
    }
}
