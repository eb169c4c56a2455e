//! The ways to put a policy in force on one command, and the choice among them.

pub mod bpf;
mod choose;
mod probe;
pub mod remote;
mod scope;
mod seccomp;
mod userspace;

use std::{os::fd::BorrowedFd, time::Instant};

pub use self::{
    choose::{Choice, Chosen, Wanted, guard_this_thread, is_guard_expected, try_seccomp},
    scope::{Scope, unselected_tag},
};
use crate::event::Sink;

/// What guards one run. It must be kept until the run's last process has ended.
pub trait Engine: Send {
    /// Readable when there are events.
    fn events(&self) -> Option<BorrowedFd<'_>>;

    /// When [`pump`](Self::pump) is due even if nothing is readable.
    fn deadline(&self) -> Option<Instant>;

    /// Publishes the events that are ready.
    fn pump(&mut self, is_readable: bool, sink: &mut dyn Sink);

    /// Publishes every event so far, folded or not.
    fn flush(&mut self, sink: &mut dyn Sink);

    /// Whether dropping it waits for the kernel, which no caller of `exec` should have to.
    fn is_slow_to_unload(&self) -> bool {
        false
    }
}
