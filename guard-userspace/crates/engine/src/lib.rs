//! The [`Engine`] trait, through which `exec` and `attach` drive whatever enforces the policies of
//! a run, which is one command with all its descendants.
//!
//! Start reading at the trait. [`Scope`] is the policies that an engine is given. This crate must
//! never know how any engine enforces them, or which engine is chosen.
//!
//! # Adding an engine
//! 1. Implement [`Engine`] in a crate beside this one, as `crates/bpf` and `crates/rootless` do.
//!    Its constructor takes a [`Scope`], and returns only after a self-test: see [`probe`].
//! 2. Decide with `guard_common::evaluate`, as `rootless/src/common/meter.rs` does.
//! 3. Name it in `guard_control::runs::EngineName`, and check each use of that.
//! 4. Add an `EngineChoice` in `guard-userspace/src/choose.rs`, and start the engine there.
//! 5. Add it to `tests/enforcement/support/host.rs` and `xtask/src/test/plan.rs`, so that the `core`
//!    tests run under it, and describe it in `docs/concepts/engines.md`.

pub mod probe;
pub mod remote;
mod scope;

use std::{os::fd::BorrowedFd, time::Instant};

use guard_events::Sink;
use rustix::process::{Pid, WaitOptions, WaitStatus};

pub use self::scope::{Scope, needs_restart, unselected_tag};

/// Guards one run. It must be kept until the run's last process has exited.
pub trait Engine: Send {
    /// A descriptor that becomes readable when [`pump`](Self::pump) has work to do.
    fn events(&self) -> Option<BorrowedFd<'_>>;

    /// When [`pump`](Self::pump) is due even if nothing is readable.
    fn deadline(&self) -> Option<Instant>;

    /// Does the work that is due, and publishes the events that are ready.
    fn pump(&mut self, is_readable: bool, sink: &mut dyn Sink);

    /// Publishes every event so far, including repeats that are still being folded.
    fn flush(&mut self, sink: &mut dyn Sink);

    /// Puts other policies in force. After an error, the earlier ones still are.
    fn reload(&mut self, scope: Scope) -> anyhow::Result<()>;

    /// Called once the command has started, on the thread that will drive the engine.
    fn on_command_start(&mut self, _command: Pid) {}

    /// Like `wait`, except that the engine handles the ptrace stops of the threads that it traces.
    fn reap(&mut self, options: WaitOptions) -> rustix::io::Result<Option<(Pid, WaitStatus)>> {
        rustix::process::wait(options)
    }

    /// Leaves a nested run's processes to that run's keeper, which must then enforce our policies
    /// too. Returns false, and does nothing, if both engines can guard them at once.
    fn delegate_to(&mut self, _keeper: u32) -> bool {
        false
    }

    /// Takes back the processes that were left to this keeper.
    fn end_delegation(&mut self, _keeper: u32) {}

    /// Says that one of the run's processes is an agent, and not a tool.
    fn note_agent(&mut self, _pid: u32) {}

    /// The pids that the engine guards, if it keeps a list.
    fn processes(&self) -> Option<Vec<u32>> {
        None
    }

    /// Whether the engine keeps such a list, and the list is empty.
    fn has_no_processes(&self) -> bool {
        false
    }

    /// Whether exiting now would leave a traced thread's system call with altered registers.
    fn is_modifying_call(&self) -> bool {
        false
    }

    /// How many of the run's processes the engine is known to be forbidden to inspect.
    fn unreadable_processes(&self) -> usize {
        0
    }

    /// Whether dropping the engine blocks in the kernel.
    /// The caller of `exec` should not wait for that.
    fn is_slow_to_unload(&self) -> bool {
        false
    }
}
