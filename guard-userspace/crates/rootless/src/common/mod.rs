//! What the engines without eBPF share: a run's policies, the count of an open file,
//! and the system calls that read it.

mod calls;
mod harms;
mod interruption;
mod journal;
mod meter;
mod reading;
mod retention;
mod run;
mod sources;

use std::{
    fs,
    sync::{Mutex, MutexGuard, PoisonError},
};

use guard_error::Failure;

pub use self::{
    calls::{Abi, Call, Syscall},
    interruption::{Repair, Repeats, undo_interruption},
    meter::{Means, Meter, Refusal},
    reading::Reading,
    run::{Interest, Run},
    sources::{is_endless, sources},
};

/// Poison needs no handling: in a release build, a panic ends the process.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The kernel names a process by its id in our pid namespace, which is then looked up in `/proc`.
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
