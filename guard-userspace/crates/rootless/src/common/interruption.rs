//! Undoes what a tracer's stop does to the call that a thread is in.
//!
//! The kernel repeats most calls by itself. But it fails some with `EINTR`, it cuts a write
//! to a pipe short, and so too a read of an endless device, which `dd` takes for a whole block.

use std::{collections::VecDeque, sync::Mutex};

use guard_linux::{
    ptrace,
    ptrace::Stop,
    registers::{RESTART_UNLESS_HANDLED, Registers},
    thread::Thread,
};
use rustix::fs::FileType;

use super::{Call, Reading, Syscall, is_endless, lock, sources};

/// The latest reads that were cut short and are being made again, by thread and descriptor.
/// A supervisor has let each through and counted it once already.
#[derive(Default)]
pub struct Repeats(Mutex<VecDeque<(Thread, u32)>>);

impl Repeats {
    /// Where there is no supervisor, none is ever taken.
    const KEPT: usize = 64;

    fn note(&self, thread: Thread, number: u32) {
        let mut repeats = lock(&self.0);
        repeats.truncate(Self::KEPT - 1);
        repeats.push_front((thread, number));
    }

    /// Whether this read is one of them.
    pub fn take(&self, thread: Thread, number: u32) -> bool {
        let mut repeats = lock(&self.0);
        let found = repeats.iter().position(|&it| it == (thread, number));
        found.and_then(|at| repeats.remove(at)).is_some()
    }
}

/// A call that is being made again under the tracer's eye. Signals are held back, so that
/// no handler can run first.
pub struct Repair {
    /// The thread's own mask, until it has that again.
    mask: Option<u64>,
    has_begun: bool,
    /// A write of which only the rest is being made, and how much it had written.
    write: Option<(Syscall, u64)>,
}

impl Repair {
    /// For a call that cannot wait for long. Its signals come when it is done.
    pub fn without_signals(thread: Thread) -> Option<Self> {
        Some(Self {
            mask: Some(ptrace::swap_signal_mask(thread, u64::MAX).ok()?),
            has_begun: false,
            write: None,
        })
    }

    /// Takes each stop of the thread, from the one at which it was made, and lets the thread go on.
    /// `None` once the call is done, with the thread stopped as it leaves it.
    pub fn advance(mut self, thread: Thread, stop: Stop) -> Option<Self> {
        if stop == Stop::Syscall
            && (self.has_begun || self.write.is_some())
            && let Some(mask) = self.mask.take()
        {
            let _ = ptrace::swap_signal_mask(thread, mask);
        }
        let _ = match stop {
            Stop::Syscall if self.has_begun => {
                self.write
                    .and_then(|(write, written)| finish_write(&write, written));
                return None;
            }
            Stop::Group => ptrace::resume(thread, stop),
            _ => ptrace::run_to_syscall(thread, stop),
        };
        self.has_begun |= stop == Stop::Syscall;
        Some(self)
    }
}

/// Has the stopped thread make its call again, if that has suffered and `is_our_doing`.
/// Returns what is left to do for that.
pub fn undo_interruption(
    thread: Thread,
    repeats: &Repeats,
    is_our_doing: impl FnOnce() -> bool,
) -> Option<Repair> {
    let mut registers = Registers::of(thread).ok().filter(Registers::is_returning)?;
    let syscall = Syscall::in_registers(thread, &registers)?;
    let (mut write, mut read) = (None, None);
    let ([first, buffer, len, timeout, ..], result) = (syscall.arguments, registers.result());
    match syscall.call {
        // A wait with a timeout would begin it again each time, so that is left to the program.
        Call::EpollWait | Call::SignalWait => {
            let is_endless = if syscall.call == Call::EpollWait {
                (timeout as i32) < 0
            } else {
                len == 0
            };
            (is_endless && result == i64::from(-libc::EINTR) && registers.keeps_first_argument())
                .then_some(())?;
            registers.set_result(RESTART_UNLESS_HANDLED);
        }
        Call::Write if registers.keeps_first_argument() => {
            let written = u64::try_from(result)
                .ok()
                .filter(|it| (1..len).contains(it))?;
            thread
                .cached(first as u32)
                .ok()
                .filter(|it| it.kind != FileType::RegularFile)?;
            registers.set_argument(1, buffer + written);
            registers.set_argument(2, len - written);
            registers.repeat_call(first);
            write = Some((syscall, written));
        }
        _ => {
            let number = cut_short_device(&syscall, &registers)?;
            registers.repeat_call(number.into());
            read = Some(number);
        }
    }
    if !is_our_doing() {
        return None;
    }
    let repair = match write {
        Some(_) => Some(Repair {
            write,
            ..Repair::without_signals(thread)?
        }),
        None => None,
    };
    registers.store().ok()?;
    read.into_iter()
        .for_each(|number| repeats.note(thread, number));
    repair
}

/// Makes the two parts look like one call. An error of the second waits for the next.
fn finish_write(write: &Syscall, written: u64) -> Option<()> {
    let mut registers = Registers::of(write.thread).ok()?;
    registers.set_result(written.cast_signed() + registers.result().max(0));
    [1, 2]
        .into_iter()
        .for_each(|at| registers.set_argument(at, write.arguments[at]));
    registers.store().ok()
}

fn cut_short_device(syscall: &Syscall, registers: &Registers) -> Option<u32> {
    // What a `splice` has moved cannot be taken back, and no caller expects all from it.
    let is_read = syscall.source() == Some(0) && syscall.call != Call::Splice;
    let delivered = u64::try_from(registers.result())
        .ok()
        .filter(|&it| is_read && it != 0)?;
    if delivered >= Reading::of(syscall, 0).ok()?.len {
        return None;
    }
    let number = match registers.keeps_first_argument() {
        true => syscall.descriptor()?,
        false => <[u32; 1]>::try_from(sources(syscall.thread)).ok()?[0],
    };
    syscall
        .thread
        .cached(number)
        .is_ok_and(is_endless)
        .then_some(number)
}
