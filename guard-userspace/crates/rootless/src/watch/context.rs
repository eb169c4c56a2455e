//! The state that all the watched processes of a run share.

use std::{ops::RangeInclusive, sync::Arc};

use super::{read_notifier::ReadNotifier, tracer::Tracer};
use crate::common::CompiledRun;

pub struct WatchContext {
    pub run: Arc<CompiledRun>,
    pub resources: guard_harm::Resources,
    pub notifier: ReadNotifier,
    pub tracer: Tracer,
    /// The devices on the stdin, stdout and stderr that the run was started with.
    pub inherited_devices: Vec<u64>,
    /// The descriptors whose reads the seccomp engine judges.
    pub ignored_fds: Vec<RangeInclusive<u32>>,
}
