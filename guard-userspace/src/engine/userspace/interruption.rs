//! Undoes what a tracer's stop does to the call that a thread is in.
//!
//! The kernel repeats most calls by itself. But it fails some with `EINTR`, and it cuts a
//! read of an endless device short, which `dd` takes for a whole block.

use super::{Call, Reading, Syscall, is_endless, sources};
use crate::sys::{
    registers::{RESTART_UNLESS_HANDLED, Registers},
    thread::Thread,
};

/// Has the stopped thread make its call again, if that has suffered and `is_our_doing`.
pub fn undo_interruption(thread: Thread, is_our_doing: impl FnOnce() -> bool) -> Option<()> {
    let mut registers = Registers::of(thread).ok().filter(Registers::is_returning)?;
    let syscall = Syscall::in_registers(thread, &registers);
    if registers.result() == i64::from(-libc::EINTR) {
        // A descriptor is closed even so.
        if !registers.keeps_first_argument() || syscall.is_some_and(|it| it.call == Call::Close) {
            return None;
        }
        registers.set_result(RESTART_UNLESS_HANDLED);
    } else {
        let number = cut_short_device(&syscall?, &registers)?;
        registers.repeat_call(number.into());
    }
    is_our_doing().then(|| registers.store().ok())?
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
