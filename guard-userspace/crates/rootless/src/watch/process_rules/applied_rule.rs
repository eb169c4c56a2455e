//! Finds the process rule that decides for one process, and reports in its name.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use guard_events::{
    RunEvent,
    model::{self, Event},
};
use guard_linux::{thread::Thread, tree};
use guard_policy::model::{Condition, Mode};

use crate::{
    common::CompiledRun,
    watch::{context::WatchContext, process::WatchedProcess},
};

/// How much longer a nested run has to act first, so that its own agent is the one to be told.
const NESTED_GRACE: Duration = Duration::from_secs(3);

/// It holds the process's names, so that it can report after the process has gone.
#[derive(Clone)]
pub struct AppliedRule {
    pub is_enforced: bool,
    pub after: Duration,
    /// A nested run's watcher applies its own rules to the process too.
    pub is_second: bool,
    event: Box<RunEvent>,
    runs: Vec<Arc<CompiledRun>>,
}

impl AppliedRule {
    /// The strictest rule of the policies that select the process.
    pub fn of(
        condition: Condition,
        process: &mut WatchedProcess,
        context: &WatchContext,
    ) -> Option<Self> {
        process.note_executable(&context.run);
        let (thread, runs) = (process.thread, context.runs_of(process.thread));
        let found = runs.iter().rev().filter_map(|run| {
            let executables = &process.inherited.executables;
            Some((run, run.process_rule(condition, thread, executables)?))
        });
        let (run, (policy, rule)) = found.min_by_key(|(_, (_, rule))| rule.rank())?;
        let is_second = !context.watches_files && is_in_nested_run(process.pid);
        let grace = if is_second {
            NESTED_GRACE
        } else {
            Duration::ZERO
        };
        Some(Self {
            is_enforced: rule.mode == Mode::Enforce,
            after: rule.after.unwrap_or_default() + grace,
            is_second,
            event: Box::new(run.describe_process(policy, &rule, thread, runs.last()?)),
            runs,
        })
    }

    pub fn report(&self, fill: impl FnOnce(&mut Event)) {
        let mut found = RunEvent::clone(&self.event);
        found.event.time = model::timestamp(SystemTime::now());
        fill(&mut found.event);
        (self.runs.iter()).for_each(|run| run.events.push(found.clone()));
    }

    /// Reports a notice of something that began at `since`. It is dated to when that had lasted long
    /// enough, so that it falls within its tool call however late it is told.
    pub fn notify(&self, since: Instant, is_ongoing: bool, fill: impl FnOnce(&mut Event)) {
        let time = SystemTime::now() - (since + self.after).elapsed();
        self.report(|event| {
            event.time = model::timestamp(time);
            event.ongoing = is_ongoing.then_some(true);
            fill(event);
        });
    }

    /// Kills the process, unless the rule only audits. Reports nothing if that is not allowed.
    pub fn kill(&self, process: &WatchedProcess, fill: impl FnOnce(&mut Event)) {
        if !self.is_enforced || process.kill() {
            self.report(|event| {
                event.killed = self.is_enforced.then_some(true);
                fill(event);
            });
        }
    }
}

fn is_in_nested_run(pid: u32) -> bool {
    let (us, ancestors) = (std::process::id(), tree::ancestors(pid.cast_signed()));
    let mut in_run = ancestors.take_while(|it| it.pid.cast_unsigned() != us);
    let name = Thread(us).comm();
    in_run.any(|it| Some(&it.comm) == name.as_ref())
}
