//! Traces every thread of the run, so that no signal fails a call that waits for the supervisor.
//!
//! Until the supervisor has received a notification, a signal handler without `SA_RESTART` fails
//! the call with `EINTR`, which no program expects of an open. So threads stop at signals, though
//! not at system calls, and such a signal is blocked until the call has returned. The kernel also
//! kills the traced threads if the keeper dies, since none of their opens could succeed any more.

use std::{
    collections::HashMap,
    io::ErrorKind,
    ops::RangeInclusive,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    time::Duration,
};

use guard_linux::{
    file::CachedStat,
    pid_namespace, ptrace,
    ptrace::PtraceStop,
    registers::{ERESTARTNOINTR, Registers},
    signal,
    thread::Thread,
};
use rustix::fs::{self, FileType};

use super::{
    listener::{Notification, Response},
    open_args,
};
use crate::common::{
    CompiledRun, Restart, Syscall, SyscallKind::*, is_endless_device, undo_interruption,
};

const OPTIONS: i32 = libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_EXITKILL;
/// How long a debugger is kept waiting for a thread that is slow to stop.
const DETACH_TIMEOUT: Duration = Duration::from_secs(2);

/// It lives on the keeper's first thread, since only the thread that attached may use ptrace.
pub struct SignalTracer {
    run: Arc<CompiledRun>,
    intercepted_fds: Vec<RangeInclusive<u32>>,
    requests: Receiver<DetachRequest>,
    /// The threads that a debugger wants. Dropping the sender lets the debugger go ahead.
    detaching: HashMap<Thread, Option<Sender<()>>>,
    restarts: HashMap<Thread, Restart>,
}

/// Asks the signal tracer to detach from a thread, which can have only one tracer.
pub struct DetachRequest {
    thread: Thread,
    /// If so, the thread cannot stop until it has its response, which must not wait for the detach.
    is_the_caller: bool,
    done: Sender<()>,
}

/// Handles a `ptrace` call by which `gdb`, `strace` or the like would become a thread's tracer.
pub fn make_way_for_debugger(requests: &Sender<DetachRequest>, call: &Notification) -> Response {
    let is_the_caller = call.args[0] == libc::PTRACE_TRACEME as u64;
    let wanted = match is_the_caller {
        true => Some(call.thread),
        false => pid_namespace::translate_thread(call.args[1] as u32, call.thread),
    };
    let Some(thread) = wanted.filter(|&it| ptrace::is_traced_by_us(it)) else {
        return Response::Continue;
    };
    let (done, outcome) = mpsc::channel();
    let _ = requests.send(DetachRequest {
        thread,
        is_the_caller,
        done,
    });
    signal::send(rustix::process::getpid(), libc::SIGCHLD);
    let _ = outcome.recv_timeout(DETACH_TIMEOUT);
    match is_the_caller {
        // The thread stops as it leaves this call, is detached, and then makes the call again.
        true => Response::Fail(-ERESTARTNOINTR as i32),
        false => Response::Continue,
    }
}

impl SignalTracer {
    pub fn new(
        run: Arc<CompiledRun>,
        intercepted_fds: Vec<RangeInclusive<u32>>,
        requests: Receiver<DetachRequest>,
    ) -> Self {
        Self {
            run,
            intercepted_fds,
            requests,
            detaching: HashMap::new(),
            restarts: HashMap::new(),
        }
    }

    /// Traces the command, and every thread and process that it starts.
    pub fn attach(command: Thread) {
        if let Err(error) = ptrace::seize(command, OPTIONS) {
            tracing::info!(
                "the command cannot be traced, so a signal may fail an open with EINTR: {error}"
            );
        }
    }

    /// Interrupts the threads that debuggers want. Each is detached at its next stop.
    pub fn take_requests(&mut self) {
        for request in self.requests.try_iter() {
            if ptrace::interrupt(request.thread).is_ok() {
                let done = (!request.is_the_caller).then_some(request.done);
                self.detaching.insert(request.thread, done);
            }
        }
    }

    pub fn forget(&mut self, thread: Thread) {
        self.detaching.remove(&thread);
        self.restarts.remove(&thread);
    }

    pub fn is_restarting(&self, thread: Thread) -> bool {
        self.restarts.contains_key(&thread)
    }

    /// Restarts a stopped thread's call if need be. Returns whether that has resumed the thread.
    pub fn restart_call(&mut self, thread: Thread, mut stop: PtraceStop) -> bool {
        let reads = &self.run.restarted_reads;
        let restart = self.restarts.remove(&thread).or_else(|| match stop {
            // The kernel queues a signal again if it is blocked by the time that the
            // thread resumes.
            PtraceStop::Signal(_) if self.was_waiting_for_us(thread) => {
                Restart::blocking_signals(thread)
            }
            // An ignored signal interrupts a call only because we trace it, so it can be dropped.
            PtraceStop::Signal(number) => {
                stop = PtraceStop::Signal(0);
                undo_interruption(thread, reads, || is_ignored(thread, number))
            }
            PtraceStop::Interrupt if self.detaching.contains_key(&thread) => {
                undo_interruption(thread, reads, || true)
            }
            _ => None,
        });
        let unfinished = restart.and_then(|it| it.advance(thread, stop));
        (unfinished.map(|it| self.restarts.insert(thread, it))).is_some()
    }

    /// Resumes or detaches a stopped thread.
    /// False if job control stopped it and we do not trace it.
    pub fn resume(&mut self, thread: Thread, stop: PtraceStop) -> bool {
        match self.detaching.remove(&thread) {
            Some(_done) => ptrace::detach(thread, stop).is_ok(),
            None => ptrace::resume(thread, stop).is_ok(),
        }
    }

    /// Whether a signal interrupted a call that can only have been waiting for the supervisor.
    fn was_waiting_for_us(&self, thread: Thread) -> bool {
        let registers = Registers::of(thread).ok();
        let registers = registers.filter(Registers::may_be_restarted);
        let Some(syscall) = registers.and_then(|it| Syscall::in_registers(thread, &it)) else {
            return false;
        };
        let [fd, command, ..] = syscall.args.map(|arg| arg as u32);
        match syscall.kind {
            Open | OpenAt | OpenAt2 => open_never_blocks(&syscall),
            Read | Readv | Pread | Preadv | Preadv2 => {
                let is_quick =
                    |file: CachedStat| file.kind != FileType::Unknown && never_blocks(file);
                self.intercepted_fds.iter().any(|it| it.contains(&fd))
                    && thread.fd_stat(fd).is_ok_and(is_quick)
            }
            Sendfile | Sendfile32 | Splice | Close | Write | EpollWait | SigTimedWait => false,
            Fcntl => matches!(command as i32, libc::F_DUPFD | libc::F_DUPFD_CLOEXEC),
            // `exec` changes the id of any thread but the first, so we could not
            // unblock its signals.
            Exec | ExecAt => thread.tgid().ok() == Some(thread.0),
            _ => true,
        }
    }
}

/// An open that will fail, or create its file, never blocks. False if there is no way to know.
fn open_never_blocks(syscall: &Syscall) -> bool {
    let lookup = match open_args::decode(syscall) {
        Ok(Some((lookup, _))) => lookup,
        undecoded => return undecoded.is_ok(),
    };
    match lookup.walk() {
        Ok(route) => fs::fstat(route.file).is_ok_and(|it| never_blocks((&it).into())),
        // In a user namespace of its own, the caller may have access that we lack.
        Err(it) => {
            it.kind() != ErrorKind::PermissionDenied || syscall.thread.shares_namespace("user")
        }
    }
}

fn never_blocks(file: CachedStat) -> bool {
    use FileType::{CharacterDevice, Fifo, Socket};
    let is_null = file.rdev == fs::makedev(1, 3);
    !matches!(file.kind, Fifo | Socket | CharacterDevice) || is_endless_device(file) || is_null
}

fn is_ignored(thread: Thread, signal: i32) -> bool {
    let is_in = |set| {
        let mask = u64::from_str_radix(thread.status().ok()?.all(set).next()?.trim(), 16).ok()?;
        Some(mask >> (signal - 1) & 1 == 1)
    };
    match signal {
        // These are ignored unless they are caught.
        libc::SIGCHLD | libc::SIGWINCH | libc::SIGURG | libc::SIGCONT => {
            is_in("SigCgt") == Some(false)
        }
        _ => is_in("SigIgn") == Some(true),
    }
}
