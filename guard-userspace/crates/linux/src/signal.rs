//! Signals by raw number, because nix and rustix cannot name the real-time ones.

use std::io;

use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::process::{DumpableBehavior, Pid, set_dumpable_behavior};

/// The signal mask and the `SIGCHLD` action that this process started with.
#[derive(Clone, Copy)]
pub struct InheritedSignals {
    mask: SigSet,
    ignores_children: bool,
}

/// Blocks every signal, in this thread and those that it starts.
pub fn block_all() -> io::Result<InheritedSignals> {
    // Ignoring SIGCHLD would make the kernel discard every child's status.
    let ignores_children = set_ignored(libc::SIGCHLD, false);
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    Ok(InheritedSignals {
        mask,
        ignores_children,
    })
}

impl InheritedSignals {
    pub fn restore(self) -> io::Result<()> {
        set_ignored(libc::SIGCHLD, self.ignores_children);
        Ok(self.mask.thread_set_mask()?)
    }
}

/// Ignores a signal or gives it its default action, and returns whether it was ignored before.
fn set_ignored(number: i32, ignored: bool) -> bool {
    let action = if ignored {
        libc::SIG_IGN
    } else {
        libc::SIG_DFL
    };
    // SAFETY: neither action runs any code of ours.
    unsafe { libc::signal(number, action) == libc::SIG_IGN }
}

pub fn send(process: Pid, number: i32) {
    // SAFETY: the call touches no memory.
    unsafe { libc::kill(process.as_raw_pid(), number) };
}

/// Makes a blocked signal pending, with its default action.
pub fn raise(number: i32) {
    set_ignored(number, false);
    send(rustix::process::getpid(), number);
}

pub fn is_pending(number: i32) -> bool {
    let mut pending = *SigSet::empty().as_ref();
    // SAFETY: both calls get a valid set.
    unsafe {
        libc::sigpending(&raw mut pending) == 0
            && libc::sigismember(&raw const pending, number) == 1
    }
}

/// Lets a blocked signal take effect, if it is pending.
pub fn deliver(number: i32) {
    let mut others = *SigSet::all().as_ref();
    // SAFETY: both calls get a valid set, and the second is asked for no old one.
    unsafe {
        libc::sigdelset(&raw mut others, number);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const others, std::ptr::null_mut());
    }
    let _ = SigSet::all().thread_block();
}

/// Kills this process with a signal. Returns only in a pid namespace's init, which cannot do that.
pub fn die_of(number: i32) {
    // A core file of ours would replace the command's.
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    raise(number);
    deliver(number);
}
