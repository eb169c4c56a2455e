//! What both engines use: a run's policies, the meter of an open file, and decoded system calls.

mod event_queue;
mod fds;
mod harm;
mod meter;
mod read_args;
mod restart;
mod retention;
mod run;
mod syscall;

use std::{
    fs,
    sync::{Mutex, MutexGuard, PoisonError},
};

use guard_error::Failure;

pub use self::{
    fds::{FdInfo, has_io_uring, is_endless_device, streamable_fds},
    meter::{CallRefusal, FileMeter, RefuseBy},
    read_args::ReadArgs,
    restart::{Restart, RestartedReads, undo_interruption},
    run::{CompiledRun, MatchedRules},
    syscall::{Abi, Syscall, SyscallKind},
};

/// Ignores poisoning, since a panic aborts a release build.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The kernel gives us pids of our own pid namespace, so `/proc` must be of that namespace too.
pub fn check_proc() -> Result<(), Failure> {
    if fs::read_link("/proc/self").is_ok_and(|id| id == *std::process::id().to_string()) {
        return Ok(());
    }
    Err(Failure::new(
        "host.no-proc",
        "guarding without eBPF needs /proc, which is missing or belongs to another pid namespace",
        "mount one, as `unshare --mount-proc` and `bwrap --proc /proc` do",
    ))
}
