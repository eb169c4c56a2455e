//! Answers `hook`, `ps`, `status`, `events`, `explain` and nested runs about one run.
//!
//! Anyone is greeted with what guards the run. Only root, the run's user and its own
//! processes may then ask anything.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use guard_control::{
    protocol::{Reply, Request},
    runs::RunStatus,
};
use guard_events::{Sink, model};
use guard_linux::{host, mark::Mark, tree};
use guard_policy::{
    document,
    explain::Explainer,
    model::{Mode, Policy},
};

use super::{
    callers::{Caller, Callers, Role},
    output::Output,
};
use crate::choose::Chosen;

/// A stranger may be at the end of a very long line.
const MAX_GENERATIONS: usize = 64;

pub struct Inquiries {
    callers: Option<Callers>,
    /// Whoever called `sudo`.
    user: Option<u32>,
    /// What the processes of an attached run carry.
    mark: Option<Mark>,
}

impl Inquiries {
    /// The run is guarded all the same if nobody can ask.
    pub fn listen(user: Option<u32>, mark: Option<Mark>) -> Self {
        let callers = Callers::listen().inspect_err(|error| {
            tracing::debug!("`hook` and `ps` will not find this run: {error}")
        });
        Self {
            callers: callers.ok(),
            user,
            mark,
        }
    }

    /// Readable when someone is waiting.
    pub fn callers(&self) -> Option<BorrowedFd<'_>> {
        self.callers.as_ref().map(AsFd::as_fd)
    }

    pub fn serve(&mut self, chosen: &mut Chosen, output: &mut Output) {
        let Some(mut callers) = self.callers.take() else {
            return;
        };
        // The earliest first, so that a hook hears of what a nested run has told before it.
        for key in callers.ready() {
            let is_there = callers.all.get_mut(&key).is_some_and(|caller| {
                let (requests, is_there) = caller.requests();
                let mut answered = requests
                    .into_iter()
                    .map(|it| self.answer(caller, it, chosen, output));
                answered.all(|it| it.is_some()) && is_there && caller.send([]).is_some()
            });
            if !is_there
                && let Some(Caller {
                    role: Role::Deputy,
                    pid,
                    ..
                }) = callers.hang_up(key)
            {
                chosen.engine.reclaim(pid.cast_unsigned());
            }
        }
        if let Some(mut caller) = callers.accept() {
            let is_trusted = host::is_root_or_self(caller.uid)
                || self.user == Some(caller.uid)
                || self.is_inside(&caller);
            let mut status = self.describe(chosen, output.task());
            status.out_of_sight = is_trusted
                .then(|| chosen.engine.out_of_sight())
                .filter(|&count| count != 0);
            if caller.send([Reply::Run(status)]).is_some() && is_trusted {
                callers.keep(caller);
            }
        }
        self.callers = Some(callers);
    }

    /// Sends followers the events that they have not had. One that does not keep up is hung up on.
    pub fn feed_followers(&mut self, output: &Output) {
        let Some(callers) = &mut self.callers else {
            return;
        };
        let mut stalled = Vec::new();
        for (key, caller) in &mut callers.all {
            if let Role::Follower(had) = caller.role
                && had != output.published
            {
                caller.role = Role::Follower(output.published);
                let old = output.recent.len().saturating_sub(output.published - had);
                let news = output.recent.iter().skip(old).cloned().map(Reply::Event);
                stalled.extend(caller.send(news).is_none().then_some(*key));
            }
        }
        stalled.into_iter().for_each(|key| _ = callers.hang_up(key));
        callers.await_room();
    }

    /// `None` to hang up.
    fn answer(
        &self,
        caller: &mut Caller,
        request: Request,
        chosen: &mut Chosen,
        output: &mut Output,
    ) -> Option<()> {
        let reply = match request {
            Request::Explain { file, .. } => {
                Reply::Outcomes(Some(Explainer::in_force(&chosen.policies).outcomes(&file)))
            }
            Request::Processes => Reply::Processes(chosen.engine.processes()),
            Request::Recent => {
                chosen.engine.flush(output);
                let events = output.recent.iter().map(Arc::clone).map(Reply::Event);
                return caller.send(events.chain([Reply::End]));
            }
            Request::Follow if caller.role == Role::Asker => {
                caller.role = Role::Follower(output.published);
                Reply::End
            }
            // A nested keeper's last events may be read after it has ended.
            Request::Tell(event) if caller.role == Role::Deputy || caller.role == Role::Nested => {
                output.publish((*event).into());
                return Some(());
            }
            _ if !self.is_inside(caller) => return None,
            Request::Untold => {
                chosen.engine.flush(output);
                Reply::Untold(std::mem::take(&mut output.untold))
            }
            Request::TakeOver if chosen.engine.cede(caller.pid.cast_unsigned()) => {
                caller.role = Role::Deputy;
                Reply::Policies(chosen.policies.iter().map(document::to_json).collect())
            }
            Request::TakeOver => Reply::End,
            Request::Nest { run, stderr } => {
                if caller.role == Role::Asker {
                    caller.role = Role::Nested;
                }
                output.nest(run, stderr);
                Reply::End
            }
            _ => return None,
        };
        caller.send([reply])
    }

    fn is_inside(&self, caller: &Caller) -> bool {
        let keeper = std::process::id().cast_signed();
        let ancestors = tree::ancestors(caller.pid)
            .take(MAX_GENERATIONS)
            .map(|it| it.pid);
        [caller.pid]
            .into_iter()
            .chain(ancestors)
            .any(|pid| match self.mark {
                Some(mark) => Mark::on(pid) == Some(mark),
                None => pid == keeper,
            })
    }

    fn describe(&self, chosen: &Chosen, task: Option<&str>) -> RunStatus {
        let names = |is_wanted: fn(&Policy) -> bool| {
            let wanted = chosen.policies.iter().filter(|policy| is_wanted(policy));
            wanted.map(|policy| policy.name.clone()).collect()
        };
        RunStatus {
            run: model::run_name(chosen.run),
            engine: chosen.name,
            enforced: names(|policy| policy.mode == Mode::Enforce),
            audited: names(|policy| policy.mode == Mode::Audit),
            with_exclusions: names(|policy| !policy.exclude.is_empty()),
            out_of_sight: None,
            watcher: self.mark.map(|_| std::process::id()),
            task: task.map(Into::into),
            workload: None,
        }
    }
}
