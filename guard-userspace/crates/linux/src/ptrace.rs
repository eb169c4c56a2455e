//! ptrace(2), with `PTRACE_SEIZE`. Only the thread that seized a tracee may act on it.

use std::io;

use rustix::process::WaitStatus;

use crate::thread::Thread;

const PTRACE_GETSIGMASK: i64 = 0x420a;
const PTRACE_SETSIGMASK: i64 = 0x420b;
/// How `PTRACE_O_TRACESYSGOOD` marks a stop at a system call.
const SYSCALL_TRAP: i32 = libc::SIGTRAP | 0x80;

/// Why a traced thread has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PtraceStop {
    /// It is entering a system call, or leaving one.
    Syscall,
    /// We have interrupted it, or it has just been created or continued.
    Interrupt,
    /// Its process is being stopped by job control.
    Group,
    /// It is about to be given this signal.
    Signal(i32),
    /// One of the `PTRACE_EVENT_*` that was asked for.
    Event(i32),
}

impl PtraceStop {
    /// `None` if the thread has ended, or was only continued.
    pub fn of(status: WaitStatus) -> Option<Self> {
        Some(match (status.as_raw() >> 16, status.stopping_signal()?) {
            (0, SYSCALL_TRAP) => Self::Syscall,
            (0, signal) => Self::Signal(signal),
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Self::Interrupt,
            (libc::PTRACE_EVENT_STOP, _) => Self::Group,
            (event, _) => Self::Event(event),
        })
    }

    /// What the thread must be resumed with, to lose no signal.
    fn signal(self) -> usize {
        match self {
            Self::Signal(number) => number as usize,
            _ => 0,
        }
    }
}

/// Starts to trace a thread, with these `PTRACE_O_*` options. The thread does not stop.
pub fn seize(thread: Thread, options: i32) -> io::Result<()> {
    let options = options | libc::PTRACE_O_TRACESYSGOOD;
    control(libc::PTRACE_SEIZE as _, thread, options as usize)
}

/// Stops a thread. This interrupts any system call that it is in, as a signal would.
pub fn interrupt(thread: Thread) -> io::Result<()> {
    control(libc::PTRACE_INTERRUPT as _, thread, 0)
}

/// Lets a thread run to the start or end of a system call.
pub fn run_to_syscall(thread: Thread, from: PtraceStop) -> io::Result<()> {
    control(libc::PTRACE_SYSCALL as _, thread, from.signal())
}

/// Lets a thread run until its next signal or event; or, in a group stop, until it is continued.
pub fn resume(thread: Thread, from: PtraceStop) -> io::Result<()> {
    match from {
        PtraceStop::Group => control(libc::PTRACE_LISTEN as _, thread, 0),
        _ => control(libc::PTRACE_CONT as _, thread, from.signal()),
    }
}

/// Sets a thread's signal mask, and returns the old one.
pub fn swap_signal_mask(thread: Thread, mask: u64) -> io::Result<u64> {
    let (mut old, size) = (0_u64, size_of::<u64>());
    // SAFETY: the kernel writes one mask of the given size, and then reads one.
    unsafe {
        request(PTRACE_GETSIGMASK, thread, size, (&raw mut old) as usize)?;
        request(PTRACE_SETSIGMASK, thread, size, (&raw const mask) as usize)?;
    }
    Ok(old)
}

/// Whether the thread's tracer is the main thread of this process.
pub fn is_traced_by_us(thread: Thread) -> bool {
    (thread.status().and_then(|it| it.first("TracerPid")))
        .is_ok_and(|it: u32| it == std::process::id())
}

pub fn detach(thread: Thread, from: PtraceStop) -> io::Result<()> {
    control(libc::PTRACE_DETACH as _, thread, from.signal())
}

/// Gets or sets a thread's general registers, and returns how many bytes they take.
pub(crate) fn transfer_registers(op: i64, thread: Thread, bytes: &mut [u8]) -> io::Result<usize> {
    let mut span = libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: bytes.len(),
    };
    let set = libc::NT_PRSTATUS as usize;
    // SAFETY: the kernel touches only `span`, and the bytes that it describes.
    unsafe { request(op, thread, set, (&raw mut span) as usize) }?;
    Ok(span.iov_len)
}

fn control(op: i64, thread: Thread, data: usize) -> io::Result<()> {
    // SAFETY: this is only for operations that take a plain number.
    unsafe { request(op, thread, 0, data) }
}

/// # Safety
/// If `op` takes `data` for a pointer, it must be valid for what that operation does.
unsafe fn request(op: i64, thread: Thread, address: usize, data: usize) -> io::Result<()> {
    let tid = i64::from(thread.0);
    // SAFETY: the caller vouches for `data`.
    nix::Error::result(unsafe { libc::syscall(libc::SYS_ptrace, op, tid, address, data) })?;
    Ok(())
}
