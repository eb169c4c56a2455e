//! What `exec` and `attach` both hold for a run: its engine, its output and its socket.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::Instant,
};

use anyhow::Result;
use guard_control::runs::EngineName;
use guard_error::Failure;
use guard_linux::wait;
use guard_rootless::watch;

use super::{output::RunOutput, server::RunServer};
use crate::{
    choose::ChosenEngine,
    user_scope::{ScopeUpdate, ScopeUpdates},
};

pub struct GuardedRun {
    pub chosen: ChosenEngine,
    pub output: RunOutput,
    pub server: RunServer,
    updates: Option<ScopeUpdates>,
}

impl GuardedRun {
    pub fn new(mut chosen: ChosenEngine, mut output: RunOutput, server: RunServer) -> Self {
        output.begin_run(chosen.run, chosen.name == EngineName::Guard);
        let updates = chosen.user_scope.take().and_then(|mut scope| {
            output.notices.policy_problem = scope.problem.take();
            let warn = |error: &_| tracing::warn!("cannot follow your policies: {error}");
            scope.follow().inspect_err(warn).ok()
        });
        Self {
            chosen,
            output,
            server,
            updates,
        }
    }

    /// Waits for work or for the deadline, and serves the engine and the socket. Returns which of
    /// the two extra descriptors can be read.
    pub fn poll(
        &mut self,
        [first, second]: [Option<BorrowedFd>; 2],
        deadline: Option<Instant>,
    ) -> [bool; 2] {
        let engine = &mut self.chosen.engine;
        let deadline = deadline.into_iter().chain(engine.deadline()).min();
        let updates = self.updates.as_ref().map(AsFd::as_fd);
        let sources = [
            engine.events(),
            self.server.poll_fd(),
            updates,
            first,
            second,
        ];
        let [has_events, has_client, has_update, first, second] =
            wait::until_readable(sources, deadline);
        engine.pump(has_events, &mut self.output);
        if has_update {
            self.apply_update();
        }
        if has_client {
            self.server.serve(&mut self.chosen, &mut self.output);
        }
        self.server.send_to_followers(&self.output);
        [first, second]
    }

    fn apply_update(&mut self) {
        let Some(scope) = self.updates.as_mut().and_then(ScopeUpdates::take) else {
            self.updates = None;
            return;
        };
        let problem =
            (scope.and_then(|it| self.reload(it)).err()).map(|it| Failure::from_error(&it));
        if let Some(problem) = &problem {
            self.output.notices.add(format!(
                "your changed policies are not used, so the earlier ones stay in force: {}",
                problem.one_line()
            ));
        }
        self.output.notices.policy_problem = problem;
    }

    fn reload(&mut self, ScopeUpdate { scope, late_rules }: ScopeUpdate) -> Result<()> {
        let policies = scope.policies();
        self.chosen.engine.reload(scope)?;
        if policies.iter().all(|it| it.effect().is_none()) {
            self.output
                .notices
                .add("your policies now refuse nothing; add `include: [baseline]`".into());
        }
        if self.chosen.name == EngineName::Watch
            && let Some(warning) = watch::late_warning(&late_rules)
        {
            self.output.notices.add(warning);
        }
        self.chosen.policies = policies;
        Ok(())
    }

    /// Publishes every event so far, those of nested runs included.
    pub fn flush(&mut self) {
        self.server.serve(&mut self.chosen, &mut self.output);
        self.chosen.engine.flush(&mut self.output);
        self.server.send_to_followers(&self.output);
    }
}
