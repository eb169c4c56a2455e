//! Seizes a crowd of readers that would use up memory before the watcher had scanned them all.
//!
//! The watcher gets no more CPU time than each of them, and a scan costs ten times as much as
//! seizing a thread. So when one of many is seen to keep what it reads, or to pipe it on, the
//! others that are busy are seized without a scan. Each is released after a few calls, or if
//! it reads a stream, once measuring shows that nobody keeps the bytes.

use std::collections::BTreeMap;

use guard_common::limits::usage::WHOLE;

use super::{
    blocked_call, context::WatchContext, process::WatchedProcess, suspicion::PRECAUTION_CALLS,
};

/// The watcher can scan fewer processes than this within a few ticks.
pub const MIN_CROWD: usize = 16;
/// Stopping a reader takes three rounds of polling, which cost about 1 ms for each process in the
/// crowd. Meanwhile each process runs for as long, and fills 1 MiB per ms: so N processes take
/// N MiB each. However small the crowd, each gets a few whole time slices, and so this much.
const MIN_MIB_EACH: u64 = 32;

#[derive(Clone, Copy)]
pub struct ReaderCrowd {
    /// When the parent of one of them started.
    since: u64,
    /// How many bytes they may read before they can be stopped one by one.
    lookahead: u64,
}

impl ReaderCrowd {
    /// The crowd around process `pid`, which may keep what it reads, if that must be seized now.
    pub fn around(
        pid: u32,
        processes: &BTreeMap<u32, WatchedProcess>,
        context: &WatchContext,
    ) -> Option<Self> {
        let first = processes.get(&pid)?;
        (!first.suspicion.is_cleared && !context.tracer.is_tracing(first.thread)).then_some(())?;
        let share = first.fds.files().filter_map(|it| it.memory_share()).min()?;
        let since = first.inherited.parent_started;
        let count = processes.values().filter(|it| belongs(it, since)).count();
        (count >= MIN_CROWD && context.run.enforces()).then_some(())?;
        let lookahead = (count as u64 * MIN_MIB_EACH.max(count as u64)) << 20;
        let left = context.resources.memory_left_to(first.thread).ok()?;
        (left / WHOLE * share.min(WHOLE) < lookahead).then_some(Self { since, lookahead })
    }

    pub fn seize(self, processes: &mut BTreeMap<u32, WatchedProcess>, context: &mut WatchContext) {
        for process in processes.values_mut().filter(|it| belongs(it, self.since)) {
            if !context.tracer.is_tracing(process.thread)
                && process.thread.0 == process.pid
                && is_busy(process)
                && context.tracer.seize(process.pid, process.thread).is_ok()
            {
                process.suspicion.lookahead = self.lookahead;
                process.suspicion.calls_left = PRECAUTION_CALLS;
                process.suspicion.is_in_crowd = true;
            }
        }
    }
}

/// Whether it is running, or has just filled a pipe and will go on as soon as there is room. Any
/// other sleeper is left alone: it takes no memory, and a stop could cut its call short.
fn is_busy(process: &WatchedProcess) -> bool {
    process.stat().is_some_and(|it| {
        it.state == 'R' || process.activity.is_awake() && blocked_call::is_write(process.thread)
    })
}

/// Leaves out the agent, which has had children, and its servers, which predate the crowd's shell.
fn belongs(it: &WatchedProcess, since: u64) -> bool {
    it.started >= since && !it.has_had_children && it.inherited.nested_keeper.is_none()
}
