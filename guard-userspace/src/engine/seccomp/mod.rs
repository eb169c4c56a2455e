//! The seccomp engine: a supervisor for one command, which needs no privilege.
//!
//! A [`filter`] stops the command's opens, and its reads of a [`window`] of
//! descriptors, until a thread of the keeper has answered. An ordinary file is
//! opened by the kernel as usual, and its reads are never stopped. A capped one
//! is opened by a [`stand_in`] and placed in the window.

mod calls;
mod dispatch;
mod executing;
mod filter;
mod harms;
mod journal;
mod ledger;
mod lineage;
mod listener;
mod meter;
mod nesting;
mod opening;
mod pool;
mod proof;
mod reading;
mod refusal;
mod request;
mod retention;
mod run;
mod stand_in;
mod start;
mod supervisor;
mod traffic;
mod window;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::start::guard_this_thread;

/// Poison needs no handling: in a release build, a panic ends the process.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
