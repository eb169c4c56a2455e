//! The ways to put a policy in force on one command, and the choice among them.

pub mod probe;
pub mod remote;
mod scope;

use std::{os::fd::BorrowedFd, time::Instant};

use guard_events::Sink;
use rustix::process::{Pid, WaitOptions, WaitStatus};

pub use self::scope::{Scope, unselected_tag};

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

    /// Told, on the thread that will drive it, that the command has started.
    fn begin(&mut self, _command: Pid) {}

    /// As `wait`, but for the stops of the threads that the engine traces, which it deals with itself.
    fn reap(&mut self, options: WaitOptions) -> rustix::io::Result<Option<(Pid, WaitStatus)>> {
        rustix::process::wait(options)
    }

    /// Leaves a nested run's processes to its keeper, if only one engine at a time can guard them.
    /// That keeper must then enforce this run's policies too.
    fn cede(&mut self, _keeper: u32) -> bool {
        false
    }

    /// Undoes that.
    fn reclaim(&mut self, _keeper: u32) {}

    /// The processes that it guards, if it keeps a list.
    fn processes(&self) -> Option<Vec<u32>> {
        None
    }

    /// Whether it keeps such a list, and that is empty.
    fn is_deserted(&self) -> bool {
        false
    }

    /// Whether ending now would leave some thread's call half changed.
    fn is_mid_change(&self) -> bool {
        false
    }

    /// How many of the run's processes it knows that it cannot look into.
    fn out_of_sight(&self) -> usize {
        0
    }

    /// Whether dropping it waits for the kernel, which no caller of `exec` should have to.
    fn is_slow_to_unload(&self) -> bool {
        false
    }
}
