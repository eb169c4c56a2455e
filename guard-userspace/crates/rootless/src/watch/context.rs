//! The state that all the watched processes of a run share.

use std::{ops::RangeInclusive, sync::Arc};

use guard_linux::thread::Thread;
use guard_policy::model::Condition;

use super::{read_notifier::ReadNotifier, tracer::Tracer};
use crate::common::CompiledRun;

/// Gives the runs that a thread is in, outermost first.
pub type RunLookup = Box<dyn Fn(Thread) -> Vec<Arc<CompiledRun>> + Send>;

pub struct WatchContext {
    pub run: Arc<CompiledRun>,
    pub resources: guard_harm::Resources,
    pub notifier: ReadNotifier,
    pub tracer: Tracer,
    /// The devices on the stdin, stdout and stderr that the run was started with.
    pub inherited_devices: Vec<u64>,
    /// The descriptors whose reads the seccomp engine judges.
    pub ignored_fds: Vec<RangeInclusive<u32>>,
    /// False beside an eBPF engine, which has the rules for files.
    pub watches_files: bool,
    /// Set under the seccomp engine, whose nested runs have no watcher of their own.
    pub nested_runs: Option<RunLookup>,
}

impl WatchContext {
    /// Outermost first.
    pub fn runs_of(&self, thread: Thread) -> Vec<Arc<CompiledRun>> {
        (self.nested_runs.as_ref()).map_or_else(|| vec![Arc::clone(&self.run)], |it| it(thread))
    }

    /// Whether some process of the run may be under a process rule for such a condition.
    pub fn may_have(&self, is_wanted: impl Fn(Condition) -> bool) -> bool {
        self.nested_runs.is_some() || self.run.conditions().any(is_wanted)
    }
}
