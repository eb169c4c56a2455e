//! `search-fifo`, `agent-fifo` and `long-wait`: follows the threads that wait on a FIFO or a terminal.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use guard_events::model::{Event, UnseenReason};
use guard_linux::{ptrace, thread::Thread};
use guard_policy::model::Condition;

use super::{
    applied_rule::AppliedRule,
    background::Background,
    blocked_thread::{BlockedThread, WaitKind},
    fifo_evidence::WaitEvidence,
    program::{self, Program},
};
use crate::watch::{context::WatchContext, process::WatchedProcess, untraceable};

/// For one process.
const MAX_WAITS: usize = 8;

#[derive(Default)]
pub struct Waits {
    all: Vec<Wait>,
    /// The files of the latest waits that were told. A logger is not told of after each line.
    told: Vec<Option<PathBuf>>,
    is_untraceable: bool,
}

struct Wait {
    blocked: BlockedThread,
    since: Instant,
    evidence: Option<Background<WaitEvidence>>,
    /// Until it has been told.
    notice: Option<AppliedRule>,
    is_told: bool,
    /// No rule is left that could refuse it.
    is_settled: bool,
}

impl Waits {
    /// Whether time alone may make a rule act.
    pub fn is_pending(&self, now: Instant) -> bool {
        let is_short = |it: &Wait| {
            it.notice
                .as_ref()
                .is_some_and(|rule| now < it.since + rule.after)
        };
        self.all.iter().any(|it| !it.is_settled || is_short(it))
    }

    pub fn judge_afresh(&mut self) {
        (self.all.iter_mut()).for_each(|it| it.is_settled = !it.blocked.wants_fifo_input());
    }

    pub fn tell(&mut self, now: Instant) {
        for wait in self.all.iter_mut().filter(|it| it.notice.is_some()) {
            let current = BlockedThread::of(wait.blocked.thread, &mut self.is_untraceable);
            wait.tell(
                now,
                current.is_some_and(|it| it.is_same_wait(&wait.blocked)),
            );
        }
    }

    /// Ends the waits that are not among these, and returns the rest.
    fn take_ongoing(&mut self, blocked: &[BlockedThread], now: Instant) -> Vec<Wait> {
        let has_ended = |wait: &mut Wait| !blocked.iter().any(|it| it.is_same_wait(&wait.blocked));
        for mut wait in self.all.extract_if(.., has_ended) {
            wait.tell(now, false);
            if wait.is_told {
                self.told.truncate(MAX_WAITS - 1);
                self.told.insert(0, wait.blocked.path.clone());
            }
        }
        std::mem::take(&mut self.all)
    }
}

impl Wait {
    /// False for what may be the open of another kind of file, such as one on a slow server.
    fn is_certain(&self) -> bool {
        let evidence = self.evidence.as_ref().and_then(Background::get);
        !self.blocked.is_in_doubt || evidence.is_some_and(|it| it.is_fifo)
    }

    fn tell(&mut self, now: Instant, is_ongoing: bool) {
        let waited = now.saturating_duration_since(self.since);
        if self.is_certain()
            && let Some(rule) = self.notice.take_if(|it| waited >= it.after)
        {
            self.is_told = true;
            rule.notify(self.since, is_ongoing, self.details(waited));
        }
    }

    fn details(&self, waited: Duration) -> impl FnOnce(&mut Event) + Send + use<> {
        let evidence = self.evidence.as_ref().and_then(Background::get);
        let path = evidence.map_or(&self.blocked.path, |it| &it.path);
        let path = path.as_deref().map(program::text);
        let peer = evidence.and_then(|it| it.peer.clone());
        let writer = self.blocked.kind.writer();
        move |event| {
            (event.path, event.writer, event.peer) = (path, Some(writer), peer);
            event.seconds = Some(waited.as_secs_f64().round() as u64);
        }
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.tell(Instant::now(), false);
    }
}

pub fn inspect(
    process: &mut WatchedProcess,
    threads: &[Thread],
    context: &mut WatchContext,
    now: Instant,
) {
    let mut waits = std::mem::take(&mut process.behaviour.waits);
    // The agent's terminal is where its user types.
    let is_interactive = process.is_first || process.behaviour.is_agent;
    let blocked = (threads.iter())
        .filter_map(|&it| BlockedThread::of(it, &mut waits.is_untraceable))
        .filter(|it| !(is_interactive && matches!(it.kind, WaitKind::TerminalRead(_))));
    let blocked = Vec::from_iter(blocked.take(MAX_WAITS));
    let mut earlier = waits.take_ongoing(&blocked, now);
    for blocked in blocked {
        let known = earlier
            .iter()
            .position(|it| it.blocked.is_same_wait(&blocked));
        let mut wait = match known {
            Some(at) => earlier.swap_remove(at),
            None => begin(process, &blocked, context, now),
        };
        wait.notice.take_if(|_| waits.told.contains(&blocked.path));
        wait.blocked = blocked.clone();
        if wait.evidence.is_none() {
            wait.evidence =
                Background::start(blocked.thread, move || WaitEvidence::gather(&blocked));
        }
        if !wait.is_settled && judge(process, &mut wait, context, now) {
            // It stays pending, in case the thread is still there at the next inspection.
            (wait.notice, wait.is_settled) = (None, false);
        }
        waits.all.push(wait);
    }
    process.behaviour.waits = waits;
}

fn begin(
    process: &mut WatchedProcess,
    blocked: &BlockedThread,
    context: &WatchContext,
    now: Instant,
) -> Wait {
    Wait {
        blocked: blocked.clone(),
        since: process.activity.asleep_since().unwrap_or(now),
        evidence: None,
        notice: AppliedRule::of(Condition::LongWait, process, context),
        is_told: false,
        is_settled: !blocked.wants_fifo_input(),
    }
}

/// Returns whether the wait is being ended.
fn judge(
    process: &mut WatchedProcess,
    wait: &mut Wait,
    context: &mut WatchContext,
    now: Instant,
) -> bool {
    let condition = match wait.evidence.as_ref().and_then(Background::get) {
        Some(_) if !wait.is_certain() => None,
        _ if process.behaviour.is_agent && wait.is_certain() => Some(Condition::AgentFifo),
        Some(evidence) => evidence.was_come_upon.then_some(Condition::SearchFifo),
        None => return false,
    };
    let rule = condition.and_then(|it| AppliedRule::of(it, process, context));
    let waited = now.saturating_duration_since(wait.since);
    wait.is_settled = rule.as_ref().is_none_or(|it| waited >= it.after);
    let Some(rule) = rule.filter(|_| wait.is_settled) else {
        return false;
    };
    let (thread, details) = (wait.blocked.thread, wait.details(waited));
    if !rule.is_enforced {
        rule.report(details);
        return false;
    }
    // A thread that is traced already, for a file that it was refused, must be interrupted too.
    let interrupt = |context: &mut WatchContext| match context.tracer.is_tracing(thread) {
        true => ptrace::interrupt(thread),
        false => process.seize(thread, context),
    };
    if wait.blocked.call.is_some() && interrupt(context).is_ok() {
        let report = Box::new(move || rule.report(details));
        (process.behaviour.interception).fail_wait(wait.blocked.clone(), report, now);
        return true;
    }
    // Only a search is sure to lose nothing by being killed.
    let may_kill = Program::of(thread).is_search() && !untraceable::is_traced_by_a_watcher(thread);
    if may_kill {
        rule.kill(process, |event| {
            details(event);
            event.reason = Some(UnseenReason::Untraceable);
        });
    }
    may_kill
}
