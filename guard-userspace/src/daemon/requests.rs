//! Answers the control socket.

use std::sync::Arc;

use anyhow::Result;

use super::{
    Daemon,
    connection::{Call, Peer},
    listeners::Run,
};
use crate::{
    control::protocol::{Grant, Reply, Request, TagRequest},
    engine::unselected_tag,
    error::Failure,
    policy::{
        marks,
        model::{Mode, Selector},
    },
    sys::process,
};

const MAX_TASK_BYTES: usize = 255;
const MAX_FOLLOWERS_PER_USER: usize = 16;

impl Daemon<'_> {
    pub(super) fn answer(&mut self, call: Call) {
        match call {
            Call::Request(peer, request) => {
                let reply = self.reply(&peer, request);
                let _ = peer.replies.try_send(
                    reply.unwrap_or_else(|error| Reply::Failed(Failure::from_error(&error))),
                );
            }
            Call::HungUp(connection) => {
                if let Some(ticket) = self.listeners.leave(connection).and_then(|run| run.ticket) {
                    let _ = self.enforcer.guard.settle_ticket(ticket);
                }
            }
        }
    }

    fn reply(&mut self, peer: &Peer, request: Request) -> Result<Reply> {
        match request {
            Request::Status(target) => return Ok(Reply::Status(Box::new(self.status(target)?))),
            Request::Recent => {
                self.pump();
                for event in self.listeners.recent(peer.uid) {
                    let _ = peer.replies.try_send(Reply::Event(Arc::clone(event)));
                }
            }
            Request::Follow | Request::Tag(_) if self.listeners.has(peer.id) => {
                return Err(out_of_turn().into());
            }
            Request::Follow
                if peer.uid != 0
                    && self.listeners.followers(peer.uid) >= MAX_FOLLOWERS_PER_USER =>
            {
                let cause =
                    format!("one user may follow events {MAX_FOLLOWERS_PER_USER} times at once");
                return Err(
                    Failure::new("guard.busy", cause, "end some `readguard events`").into(),
                );
            }
            Request::Follow => self.listeners.join(peer.clone(), None),
            Request::Tag(request) => return self.open_run(peer, request).map(Reply::Grant),
            Request::Confirm => {
                let ticket = self
                    .listeners
                    .run(peer.id)
                    .and_then(|run| run.ticket.take());
                self.enforcer
                    .guard
                    .settle_ticket(ticket.ok_or_else(out_of_turn)?)?;
            }
            Request::Flush => {
                let run = self.listeners.run(peer.id).ok_or_else(out_of_turn)?.id;
                self.flush(run);
                self.listeners.catch_up(peer.id);
            }
        }
        Ok(Reply::End)
    }

    fn open_run(&mut self, peer: &Peer, request: TagRequest) -> Result<Grant> {
        let selector = Selector::Tag(request.tag.clone());
        let policies = || self.enforcer.compiled().loaded().map(|(_, policy)| policy);
        let mut selecting = policies()
            .filter(|policy| policy.workloads.contains(&selector))
            .peekable();
        if selecting.peek().is_none() {
            return Err(unselected_tag(&request.tag).into());
        }
        let is_root = peer.uid == 0;
        if let Some(policy) = policies()
            .find(|policy| policy.exclude.contains(&selector))
            .filter(|_| !is_root)
        {
            return Err(Failure::new(
                "exec.tag-excludes",
                format_args!(
                    "the tag `{}` lifts the policy `{}`, so only root may take it",
                    request.tag, policy.name
                ),
                "use another `--tag`",
            )
            .into());
        }
        let paused = self.enforcer.guard.is_paused()?;
        let enforced = !paused && selecting.any(|policy| policy.mode == Mode::Enforce);
        drop(selecting);

        let id = process::random()?;
        let ticket = self
            .enforcer
            .guard
            .issue_ticket(marks::of_run(&request.tag, request.audit, id), !is_root)?;
        let task = request
            .task
            .map(|task| task[..task.floor_char_boundary(MAX_TASK_BYTES)].to_owned());
        self.listeners.join(
            peer.clone(),
            Some(Run {
                id,
                task,
                ticket: Some(ticket),
            }),
        );
        Ok(Grant {
            ticket,
            needs_no_new_privs: !is_root,
            enforced,
            paused,
            persistent: self.config.persist,
        })
    }
}

fn out_of_turn() -> Failure {
    Failure::new(
        "guard.protocol",
        "the request is out of turn",
        "use the `readguard` that the guard runs from",
    )
}
