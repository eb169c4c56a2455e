//! The watch engine: it polls a run's processes in `/proc`, and traces only a suspect.
//!
//! An accident takes gigabytes or minutes to do harm, so it need not be caught at its first byte.
//! The `engine` takes these steps, each only when the one before gives it reason to:
//!
//! 1. `process_scan` finds the run's new processes, and `activity` shows which of them read.
//! 2. `fd_scan` lists a reader's descriptors, and updates the `estimate` of each `restricted_file`,
//!    which is one that a rule denies or caps.
//! 3. When an estimate reaches a limit, `suspect` has the `tracer` seize the reading thread. A
//!    reader that is `untraceable` can only be killed.
//! 4. `traced_calls` tests the estimate in a short `trace_check`, and then fails the reads.
//!
//! A `crowd` that would use up memory before steps 2 and 3 reach it is seized in advance.
//!
//! The same list of processes serves the `process_rules`. A `companion` applies only those.

mod activity;
mod blocked_call;
mod companion;
mod context;
mod crowd;
mod engine;
mod estimate;
mod fd_scan;
mod late_rules;
mod process;
mod process_fds;
mod process_rules;
mod process_scan;
mod read_notifier;
mod reader_threads;
mod restricted_file;
mod root;
mod self_test;
mod suspect;
mod suspicion;
mod trace_check;
mod traced_calls;
mod tracer;
mod untraceable;
mod wakeups;

use std::sync::Arc;

use anyhow::Result;
use guard_engine::{Engine, Scope};

pub use self::{
    companion::Companion,
    late_rules::{late_rules, late_warning},
    root::RunRoot,
};
pub(crate) use self::{engine::WatchEngine, wakeups::Wakeups};
use crate::common::CompiledRun;

/// Returns once the self-test has passed. The caller must have blocked all signals in every
/// thread, and must then drive the engine from one thread.
pub fn start(scope: Scope, id: u64, root: RunRoot) -> Result<Box<dyn Engine>> {
    self_test::run()?;
    let run = Arc::new(CompiledRun::new(scope, id)?);
    Ok(Box::new(WatchEngine::new(run, root, Some(Wakeups::new()?))))
}
