//! Restarts a system call that a ptrace stop has interrupted, so that tracing goes unnoticed.
//!
//! The kernel restarts most calls by itself. But it fails some with `EINTR`, and it cuts short a
//! write to a pipe, or a read of an endless device, which `dd` would count as a whole block.

use std::{collections::VecDeque, sync::Mutex};

use guard_linux::{
    ptrace,
    ptrace::PtraceStop,
    registers::{ERESTARTNOHAND, Registers},
    thread::Thread,
};
use rustix::fs::FileType;

use super::{ReadArgs, Syscall, SyscallKind, is_endless_device, lock, streamable_fds};

/// The latest restarted reads, by thread and descriptor. The seccomp supervisor has already
/// allowed and counted each of them, and must not count it twice.
#[derive(Default)]
pub struct RestartedReads(Mutex<VecDeque<(Thread, u32)>>);

impl RestartedReads {
    /// The list needs a bound, because under the watch engine nothing removes entries.
    const MAX_LEN: usize = 64;

    fn add(&self, thread: Thread, fd: u32) {
        let mut reads = lock(&self.0);
        reads.truncate(Self::MAX_LEN - 1);
        reads.push_front((thread, fd));
    }

    /// Returns whether the read was in the list.
    pub fn remove(&self, thread: Thread, fd: u32) -> bool {
        let mut reads = lock(&self.0);
        let found = reads.iter().position(|&it| it == (thread, fd));
        found.and_then(|at| reads.remove(at)).is_some()
    }
}

/// A call that is being restarted under ptrace, with signals blocked so that no handler runs first.
pub struct Restart {
    /// The thread's own signal mask, until that is restored.
    saved_mask: Option<u64>,
    has_entered: bool,
    /// For a short write, of which only the rest is restarted: the call, and the bytes written.
    short_write: Option<(Syscall, u64)>,
}

impl Restart {
    /// Blocks all signals until the call returns, so use it only for a call that cannot wait long.
    pub fn blocking_signals(thread: Thread) -> Option<Self> {
        Some(Self {
            saved_mask: Some(ptrace::swap_signal_mask(thread, u64::MAX).ok()?),
            has_entered: false,
            short_write: None,
        })
    }

    /// Handles a stop and resumes the thread. Call it for every stop, from the one at which the
    /// restart began. Returns `None`, with the thread still stopped, when the call has returned.
    pub fn advance(mut self, thread: Thread, stop: PtraceStop) -> Option<Self> {
        if stop == PtraceStop::Syscall
            && (self.has_entered || self.short_write.is_some())
            && let Some(mask) = self.saved_mask.take()
        {
            let _ = ptrace::swap_signal_mask(thread, mask);
        }
        let _ = match stop {
            PtraceStop::Syscall if self.has_entered => {
                let (write, written) = self.short_write?;
                finish_write(&write, written);
                return None;
            }
            PtraceStop::Group => ptrace::resume(thread, stop),
            _ => ptrace::run_to_syscall(thread, stop),
        };
        self.has_entered |= stop == PtraceStop::Syscall;
        Some(self)
    }
}

/// Makes a stopped thread restart its call, if that failed or was cut short and `is_our_fault`.
/// Returns a [`Restart`] if the tracer must also follow the restarted call to its end.
pub fn undo_interruption(
    thread: Thread,
    restarted: &RestartedReads,
    is_our_fault: impl FnOnce() -> bool,
) -> Option<Restart> {
    let mut registers = Registers::of(thread).ok().filter(Registers::is_returning)?;
    let syscall = Syscall::in_registers(thread, &registers)?;
    let (mut short_write, mut read_fd) = (None, None);
    let (args, result) = (syscall.args, registers.result());
    match syscall.kind {
        // A restart would reset a timeout each time, so only a wait without one is restarted.
        SyscallKind::EpollWait | SyscallKind::SigTimedWait => {
            let has_timeout = match syscall.kind {
                SyscallKind::EpollWait => args[3] as i32 >= 0,
                _ => args[2] != 0,
            };
            if has_timeout || result != i64::from(-libc::EINTR) || !registers.keeps_first_argument()
            {
                return None;
            }
            registers.set_result(ERESTARTNOHAND);
        }
        SyscallKind::Write if registers.keeps_first_argument() => {
            let ([fd, buffer, len, ..], written) = (args, u64::try_from(result).ok()?);
            if !(1..len).contains(&written)
                || thread.fd_stat(fd as u32).ok()?.kind == FileType::RegularFile
            {
                return None;
            }
            registers.set_argument(1, buffer + written);
            registers.set_argument(2, len - written);
            registers.repeat_call(fd);
            short_write = Some((syscall, written));
        }
        _ => {
            let fd = short_read_of_endless_device(&syscall, &registers)?;
            registers.repeat_call(fd.into());
            read_fd = Some(fd);
        }
    }
    if !is_our_fault() {
        return None;
    }
    let mut restart = None;
    if short_write.is_some() {
        restart
            .insert(Restart::blocking_signals(thread)?)
            .short_write = short_write;
    }
    registers.store().ok()?;
    if let Some(fd) = read_fd {
        restarted.add(thread, fd);
    }
    restart
}

/// Makes both parts look like one write. If the second part failed, the next write reports that.
fn finish_write(write: &Syscall, written: u64) -> Option<()> {
    let mut registers = Registers::of(write.thread).ok()?;
    registers.set_result(written.cast_signed() + registers.result().max(0));
    registers.set_argument(1, write.args[1]);
    registers.set_argument(2, write.args[2]);
    registers.store().ok()
}

/// The descriptor, if the returning call has read less from an endless device than it asked for.
fn short_read_of_endless_device(syscall: &Syscall, registers: &Registers) -> Option<u32> {
    // Bytes that `splice` has moved cannot be taken back, and its callers expect short results.
    let is_read = syscall.read_fd_index() == Some(0) && syscall.kind != SyscallKind::Splice;
    let delivered = u64::try_from(registers.result()).ok()?;
    if !is_read || delivered == 0 || delivered >= ReadArgs::of(syscall, 0).ok()?.len {
        return None;
    }
    let fd = match registers.keeps_first_argument() {
        true => syscall.read_fd()?,
        // On Arm the result has overwritten the descriptor, so there must be only one candidate.
        false => <[u32; 1]>::try_from(streamable_fds(syscall.thread)).ok()?[0],
    };
    is_endless_device(syscall.thread.fd_stat(fd).ok()?).then_some(fd)
}
