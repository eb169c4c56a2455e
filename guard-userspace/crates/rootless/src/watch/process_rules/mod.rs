//! Applies the process rules, which are about what a process does, whatever the file.
//!
//! - `memory` samples the memory that is left, for as long as any process is awake.
//! - Each process that has run is inspected now and then: for a `wait` on a FIFO or a terminal,
//!   for a `walk` of a tree, and for a `broken_pipe`.
//! - A call is failed by an `interception`, which `traced_calls` carries out.

mod applied_rule;
mod background;
mod blocked_thread;
mod broken_pipe;
mod capture;
mod endless_device;
mod fifo_evidence;
mod interception;
mod memory;
mod program;
mod wait;
mod walk;
mod walk_origin;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use self::{
    broken_pipe::FailingWrites,
    memory::{MemoryRule, MemoryUse},
    program::Program,
    wait::Waits,
    walk::Walk,
};
pub use self::{capture::ToolCall, interception::Interception};
use super::{context::WatchContext, process::WatchedProcess};

type Processes = BTreeMap<u32, WatchedProcess>;

/// A process is inspected after a quarter of its age, within these bounds.
const MIN_GAP: Duration = Duration::from_millis(500);
const MAX_GAP: Duration = Duration::from_secs(4);
/// A thread takes about 15 µs to inspect.
const GAP_PER_THREAD: Duration = Duration::from_millis(20);
/// A process that uses less of a core than one part in this many neither walks nor streams.
const IDLE_DIVISOR: u32 = 1000;

/// Between the looks of one inspection for a walk.
const LOOK_GAP: Duration = Duration::from_millis(12);

#[derive(Default)]
pub struct ProcessRules {
    memory: MemoryRule,
    next_round: Option<Instant>,
    /// The processes that may be walking, and when to look at them next.
    walkers: Vec<u32>,
    next_look: Option<Instant>,
}

/// What the process rules remember about one process. Dropping it tells any notice that is due.
#[derive(Default)]
pub struct Behaviour {
    /// It is surely an agent: it has run a hook, or is a known agent's program.
    pub is_agent: bool,
    pub interception: Interception,
    memory: MemoryUse,
    waits: Waits,
    walk: Walk,
    writes: FailingWrites,
    last: Option<Inspection>,
}

impl Behaviour {
    /// For a change of policies. What was spared or only reported may now have to be stopped.
    pub fn judge_afresh(&mut self) {
        self.memory.is_dealt_with = false;
        self.writes = FailingWrites::default();
        self.waits.judge_afresh();
    }
}

struct Inspection {
    comm: String,
    at: Instant,
    cpu: Duration,
    threads: u32,
}

impl ProcessRules {
    /// Returns when it must next be called, if that is sooner than any tick.
    pub fn poll(
        &mut self,
        processes: &mut Processes,
        context: &mut WatchContext,
        is_awake: bool,
        now: Instant,
    ) -> Option<Instant> {
        let deadline = self.memory.poll(processes, context, is_awake, now);
        if self.next_round.is_none_or(|at| now >= at) {
            self.next_round = Some(now + MIN_GAP / 2);
            let due = processes.values().filter(|it| is_due(it, now));
            for pid in Vec::from_iter(due.map(|it| it.pid)) {
                if inspect(pid, processes, context, now) == Some(true)
                    && !self.walkers.contains(&pid)
                {
                    self.walkers.push(pid);
                }
            }
        }
        if self.next_look.is_none_or(|at| now >= at) {
            self.walkers.retain(|pid| {
                processes
                    .get_mut(pid)
                    .is_some_and(|it| walk::look(it, context, now))
            });
            // With many, each gets fewer looks, so that they cost no more together.
            let gap = LOOK_GAP * self.walkers.len().div_ceil(4) as u32;
            self.next_look = (!self.walkers.is_empty()).then(|| now + gap);
        }
        deadline.into_iter().chain(self.next_look).min()
    }

    /// How long one system call would need to use up the memory that was last seen to be spare.
    pub fn time_to_fill_memory(&self) -> Option<Duration> {
        self.memory.time_to_fill()
    }

    /// Tells of the waits and walks that have lasted long enough, whether or not they have ended.
    pub fn flush(processes: &mut Processes, now: Instant) {
        for process in processes.values_mut() {
            process.behaviour.waits.tell(now);
            if process.behaviour.walk.is_pending() {
                let is_alive = process.stat().is_some_and(|it| it.state != 'Z');
                process.behaviour.walk.tell(now, is_alive);
            }
        }
    }
}

fn is_due(process: &WatchedProcess, now: Instant) -> bool {
    let behaviour = &process.behaviour;
    let Some(last) = &behaviour.last else {
        return process.inherited.nested_keeper.is_none() && now >= process.found + MIN_GAP;
    };
    let is_pending = behaviour.waits.is_pending(now) || behaviour.walk.is_pending();
    let gap = match is_pending || behaviour.writes.is_pending() {
        true => MIN_GAP,
        false => ((now - process.found) / 4).clamp(MIN_GAP, MAX_GAP),
    };
    process.inherited.nested_keeper.is_none()
        && (is_pending || process.activity.counters.cpu != last.cpu)
        && now >= last.at + gap.max(GAP_PER_THREAD * last.threads)
}

/// Returns whether it may be walking.
fn inspect(
    pid: u32,
    processes: &mut Processes,
    context: &mut WatchContext,
    now: Instant,
) -> Option<bool> {
    let process = processes.get_mut(&pid)?;
    let stat = process.stat()?;
    let (threads, cpu) = (process.thread.threads(), process.activity.counters.cpu);
    let last = process.behaviour.last.replace(Inspection {
        comm: stat.comm.clone(),
        at: now,
        cpu,
        threads: threads.len() as u32,
    });
    if last.as_ref().is_none_or(|it| it.comm != stat.comm) {
        process.behaviour.is_agent |= Program::of(process.thread).is_known_agent();
    }
    let is_busy = last.is_none_or(|it| cpu.saturating_sub(it.cpu) > (now - it.at) / IDLE_DIVISOR);
    wait::inspect(process, &threads, context, now);
    let may_walk =
        !process.behaviour.is_agent && process.behaviour.walk.inspect(&stat, is_busy, now);
    broken_pipe::inspect(pid, is_busy, processes, context, now);
    Some(may_walk)
}
