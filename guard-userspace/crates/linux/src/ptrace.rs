//! ptrace(2), for threads that were seized. Only the thread that seized one may act on it.

use std::{io, ptr};

use rustix::process::WaitStatus;

use crate::thread::Thread;

const EVENT_STOP: i32 = 128;
const GET_SIGNAL_MASK: i64 = 0x420a;
const SET_SIGNAL_MASK: i64 = 0x420b;
const SYSCALL_TRAP: i32 = libc::SIGTRAP | 0x80;
/// The general registers, as an ELF note.
const NT_PRSTATUS: usize = 1;

/// Why a traced thread waits for us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It is entering a system call, or leaving one.
    Syscall,
    /// We have interrupted it, or it has just been born or continued.
    Interrupt,
    /// Its process is being stopped by job control.
    Group,
    /// It is about to be given this signal.
    Signal(i32),
    /// One of the `PTRACE_EVENT_*` that was asked for.
    Event(i32),
}

impl Stop {
    /// `None` if the thread has ended, or was only continued.
    pub fn of(status: WaitStatus) -> Option<Self> {
        Some(match (status.as_raw() >> 16, status.stopping_signal()?) {
            (0, SYSCALL_TRAP) => Self::Syscall,
            (0, signal) => Self::Signal(signal),
            (EVENT_STOP, libc::SIGTRAP) => Self::Interrupt,
            (EVENT_STOP, _) => Self::Group,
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

/// Becomes its tracer, with these `PTRACE_O_*`. The thread notices nothing yet.
pub fn seize(thread: Thread, options: i32) -> io::Result<()> {
    let options = options | libc::PTRACE_O_TRACESYSGOOD;
    control(libc::PTRACE_SEIZE as _, thread, options as usize)
}

/// Makes it stop. This ends a call that it is in, as a signal would.
pub fn interrupt(thread: Thread) -> io::Result<()> {
    control(libc::PTRACE_INTERRUPT as _, thread, 0)
}

/// Lets it run to the start or end of a system call.
pub fn run_to_syscall(thread: Thread, from: Stop) -> io::Result<()> {
    control(libc::PTRACE_SYSCALL as _, thread, from.signal())
}

/// Lets it run until its next signal or event; or, in a group stop, until it is continued.
pub fn resume(thread: Thread, from: Stop) -> io::Result<()> {
    match from {
        Stop::Group => control(libc::PTRACE_LISTEN as _, thread, 0),
        _ => control(libc::PTRACE_CONT as _, thread, from.signal()),
    }
}

/// Sets the signals that it blocks, and returns those that it did.
pub fn swap_signal_mask(thread: Thread, mask: u64) -> io::Result<u64> {
    let mut old = 0_u64;
    // SAFETY: the kernel writes one mask of the given size, and then reads one.
    unsafe {
        request(
            GET_SIGNAL_MASK,
            thread,
            size_of::<u64>(),
            (&raw mut old) as usize,
        )?;
        request(
            SET_SIGNAL_MASK,
            thread,
            size_of::<u64>(),
            (&raw const mask) as usize,
        )?;
    }
    Ok(old)
}

/// Whether the calling process's first thread is its tracer.
pub fn is_ours(thread: Thread) -> bool {
    (thread.status().and_then(|it| it.first("TracerPid")))
        .is_ok_and(|it: u32| it == std::process::id())
}

pub fn detach(thread: Thread, from: Stop) -> io::Result<()> {
    control(libc::PTRACE_DETACH as _, thread, from.signal())
}

/// Copies its general registers, and returns how many bytes they take.
pub(super) fn get_registers(thread: Thread, into: &mut [u8]) -> io::Result<usize> {
    transfer_registers(libc::PTRACE_GETREGSET as _, thread, into)
}

pub(super) fn set_registers(thread: Thread, from: &mut [u8]) -> io::Result<()> {
    transfer_registers(libc::PTRACE_SETREGSET as _, thread, from).map(drop)
}

fn transfer_registers(operation: i64, thread: Thread, bytes: &mut [u8]) -> io::Result<usize> {
    let mut span = libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: bytes.len(),
    };
    // SAFETY: the kernel touches only `span`, and the bytes that it describes.
    unsafe {
        request(
            operation,
            thread,
            NT_PRSTATUS,
            ptr::from_mut(&mut span) as usize,
        )
    }?;
    Ok(span.iov_len)
}

fn control(operation: i64, thread: Thread, data: usize) -> io::Result<()> {
    // SAFETY: this is only for operations that take a plain number.
    unsafe { request(operation, thread, 0, data) }
}

/// # Safety
/// If `operation` takes `data` for a pointer, it must be valid for what that operation does.
unsafe fn request(operation: i64, thread: Thread, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: the caller vouches for `data`.
    match unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            operation,
            i64::from(thread.0),
            address,
            data,
        )
    } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
