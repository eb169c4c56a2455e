//! Serves a run's socket, for `hook`, `ps`, `status`, `events`, `explain` and nested runs.
//!
//! Anyone who connects is sent the run's status. Only root, the run's user and the run's own
//! processes may then make requests.

use std::os::fd::{AsFd, BorrowedFd};

use guard_control::{
    protocol::{Reply, Request},
    runs::RunStatus,
};
use guard_events::{Sink, model};
use guard_linux::{host, mark::AttachMark, tree};
use guard_policy::{
    document,
    explain::Explainer,
    model::{Mode, Policy},
};

use super::{
    clients::{ClientRole, RunClient, RunClients},
    output::RunOutput,
};
use crate::choose::ChosenEngine;

/// Bounds the walk up from a client, which anyone could put beneath a very long chain of parents.
const MAX_ANCESTORS: usize = 64;

pub struct RunServer {
    clients: Option<RunClients>,
    /// The user who called `sudo`.
    user: Option<u32>,
    /// The mark on the processes of an attached run.
    mark: Option<AttachMark>,
    pub started_by: Option<String>,
    pub settings: Option<String>,
}

impl RunServer {
    /// A failure to listen is only logged, since the run is guarded all the same.
    pub fn listen(user: Option<u32>, mark: Option<AttachMark>) -> Self {
        let clients = RunClients::listen().inspect_err(|error| {
            tracing::debug!("`hook` and `ps` will not find this run: {error}")
        });
        Self {
            clients: clients.ok(),
            user,
            mark,
            started_by: None,
            settings: None,
        }
    }

    /// Readable when a client needs to be served.
    pub fn poll_fd(&self) -> Option<BorrowedFd<'_>> {
        self.clients.as_ref().map(AsFd::as_fd)
    }

    pub fn serve(&mut self, chosen: &mut ChosenEngine, output: &mut RunOutput) {
        let Some(mut clients) = self.clients.take() else {
            return;
        };
        // Older connections go first, so that an agent hook gets the events that a nested run sent
        // before the hook connected.
        for key in clients.ready() {
            let is_connected = clients.all.get_mut(&key).is_some_and(|client| {
                let (requests, is_connected) = client.requests();
                (requests.into_iter()).all(|it| self.answer(client, it, chosen, output).is_some())
                    && is_connected
                    && client.send([]).is_some()
            });
            if !is_connected
                && let Some(client) = clients.hang_up(key)
                && client.role == ClientRole::Delegate
            {
                chosen.engine.end_delegation(client.pid.cast_unsigned());
            }
        }
        if let Some(mut client) = clients.accept() {
            let is_trusted = host::is_root_or_self(client.uid)
                || self.user == Some(client.uid)
                || self.is_inside(&client);
            let mut status = self.describe(chosen, output.task.as_deref());
            status.out_of_sight = is_trusted
                .then(|| chosen.engine.unreadable_processes())
                .filter(|&count| count != 0);
            status
                .problems
                .extend(output.problems().filter(|_| is_trusted));
            status.settings = self.settings.clone().filter(|_| is_trusted);
            if client.send([Reply::Run(status)]).is_some() && is_trusted {
                clients.keep(client);
            }
        }
        self.clients = Some(clients);
    }

    /// Sends each follower the new events. A follower that does not keep up is disconnected.
    pub fn send_to_followers(&mut self, output: &RunOutput) {
        let Some(clients) = &mut self.clients else {
            return;
        };
        let mut stalled = Vec::new();
        for (key, client) in &mut clients.all {
            if let ClientRole::Follower(sent) = client.role
                && sent != output.published
            {
                client.role = ClientRole::Follower(output.published);
                let old = output.recent.len().saturating_sub(output.published - sent);
                let events = output.recent.iter().skip(old).cloned().map(Reply::Event);
                stalled.extend(client.send(events).is_none().then_some(*key));
            }
        }
        stalled.into_iter().for_each(|key| _ = clients.hang_up(key));
        clients.poll_for_room();
    }

    /// Returns `None` if the client is to be disconnected.
    fn answer(
        &self,
        client: &mut RunClient,
        request: Request,
        chosen: &mut ChosenEngine,
        output: &mut RunOutput,
    ) -> Option<()> {
        let reply = match request {
            Request::Explain { file, .. } => {
                Reply::Outcomes(Some(Explainer::in_force(&chosen.policies).explain(&file)))
            }
            Request::Processes => Reply::Processes(chosen.engine.processes()),
            Request::Recent => {
                chosen.engine.flush(output);
                let events = output.recent.iter().cloned().map(Reply::Event);
                return client.send(events.chain([Reply::End]));
            }
            Request::Follow if client.role == ClientRole::Plain => {
                client.role = ClientRole::Follower(output.published);
                Reply::End
            }
            // A nested keeper's last events may be read after it has ended.
            Request::NestedEvent(event)
                if client.role == ClientRole::Delegate || client.role == ClientRole::Nested =>
            {
                output.publish((*event).into());
                return Some(());
            }
            _ if !self.is_inside(client) => return None,
            Request::Unreported => {
                chosen.engine.flush(output);
                Reply::Unreported(output.take_unreported())
            }
            Request::Agent(pid) => {
                chosen.engine.note_agent(pid);
                Reply::End
            }
            Request::TakeOver if chosen.engine.delegate_to(client.pid.cast_unsigned()) => {
                client.role = ClientRole::Delegate;
                Reply::Policies(chosen.policies.iter().map(document::to_json).collect())
            }
            Request::TakeOver => Reply::End,
            Request::Nest { run, stderr } => {
                if client.role == ClientRole::Plain {
                    client.role = ClientRole::Nested;
                }
                output.add_nested_run(run, stderr);
                Reply::End
            }
            _ => return None,
        };
        client.send([reply])
    }

    /// Whether a client is one of the run's processes.
    fn is_inside(&self, client: &RunClient) -> bool {
        let keeper = std::process::id().cast_signed();
        let ancestors = tree::ancestors(client.pid).take(MAX_ANCESTORS);
        let mut pids = [client.pid].into_iter().chain(ancestors.map(|it| it.pid));
        pids.any(|pid| match self.mark {
            Some(mark) => AttachMark::of_process(pid) == Some(mark),
            None => pid == keeper,
        })
    }

    fn describe(&self, chosen: &ChosenEngine, task: Option<&str>) -> RunStatus {
        let names = |is_wanted: fn(&Policy) -> bool| {
            let wanted = chosen.policies.iter().filter(|policy| is_wanted(policy));
            wanted.map(|policy| policy.name.clone()).collect()
        };
        RunStatus {
            run: model::run_name(chosen.run),
            engine: chosen.name,
            enforced: names(|policy| policy.effect() == Some(Mode::Enforce)),
            audited: names(|policy| policy.effect() == Some(Mode::Audit)),
            with_exclusions: names(|policy| !policy.exclude.is_empty()),
            out_of_sight: None,
            watcher: self.mark.map(|_| std::process::id()),
            started_by: self.started_by.clone(),
            settings: None,
            problems: Vec::new(),
            task: task.map(Into::into),
            workload: None,
        }
    }
}
