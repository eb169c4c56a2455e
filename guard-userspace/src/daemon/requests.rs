//! Carries out what is asked on the control socket.

use std::{sync::Arc, time::Instant};

use anyhow::Result;
use guard_common::matcher::{
    names::tag_key,
    subject::{Marks, Selection},
};
use guard_control::{
    protocol::{Grant, Reply, Request, TagRequest},
    ticket::TicketNumber,
};
use guard_engine::unselected_tag;
use guard_error::Failure;
use guard_linux::process;
use guard_policy::{catalog::Catalog, model::Mode};
use guard_resolve::selectors;

use super::{
    fanout::Run,
    inquiries::Inquiry,
    serve::Daemon,
    socket::{Call, Peer},
};

const MAX_TASK_BYTES: usize = 255;
const MAX_FOLLOWERS_PER_USER: usize = 16;

impl Daemon<'_> {
    pub fn answer(&mut self, call: Call) {
        match call {
            Call::Request(question, Request::Status(target)) => {
                self.inquire(Inquiry::Status(question, target))
            }
            Call::Request(question, Request::Runs) => self.inquire(Inquiry::Runs(question)),
            Call::Request(question, Request::Explain { file, pid }) => {
                self.inquire(Inquiry::Explain(question, file, pid))
            }
            Call::Request(question, request) => {
                let reply = self.reply(&question.peer, request);
                question.answer(reply);
            }
            Call::HungUp(connection) => {
                let of_run = self.fanout.leave(connection).and_then(|run| run.ticket);
                for ticket in of_run.into_iter().chain(self.askers.remove(&connection)) {
                    let _ = self.reconciler.kernel.settle_ticket(ticket);
                }
            }
        }
    }

    fn reply(&mut self, peer: &Peer, request: Request) -> Result<Reply> {
        let is_subscribed = self.fanout.has(peer.id) || self.askers.contains_key(&peer.id);
        match request {
            Request::Recent => self.send_recent(peer, None),
            Request::EventsOf { run, follow: false } => self.send_recent(peer, Some(run)),
            Request::Follow if !is_subscribed => self.follow(peer, None)?,
            Request::EventsOf { run, .. } if !is_subscribed => self.follow(peer, Some(run))?,
            Request::Tag(request) if !is_subscribed => {
                return self.open_run(peer, request).map(Reply::Grant);
            }
            Request::Rejoin { run, task } if !is_subscribed => {
                self.send_recent(peer, Some(run));
                self.join(peer, run, task, None);
            }
            Request::Ticket if !is_subscribed => {
                let ticket = self
                    .reconciler
                    .kernel
                    .issue_ticket(Marks::default(), false)?;
                self.askers.insert(peer.id, ticket);
                return Ok(Reply::Ticket(ticket));
            }
            Request::Untold => {
                let ticket = self.askers.remove(&peer.id).ok_or_else(out_of_turn)?;
                let run = self.reconciler.kernel.settle_ticket(ticket)?;
                if run != 0 {
                    self.flush(run);
                }
                return Ok(Reply::Untold(self.fanout.untold.take(
                    run,
                    peer.uid,
                    Instant::now(),
                )));
            }
            Request::Confirm => {
                let ticket = self.fanout.run(peer.id).and_then(|run| run.ticket.take());
                (self.reconciler.kernel).settle_ticket(ticket.ok_or_else(out_of_turn)?)?;
            }
            Request::Flush => {
                let run = self.fanout.run(peer.id).ok_or_else(out_of_turn)?.id;
                self.flush(run);
                self.fanout.catch_up(peer.id);
            }
            _ => return Err(out_of_turn().into()),
        }
        Ok(Reply::End)
    }

    fn flush(&mut self, run: u64) {
        (self.pipeline).flush(Some(run), &mut self.fanout.with(self.reconciler.sources));
    }

    fn send_recent(&mut self, peer: &Peer, run: Option<u64>) {
        self.pump();
        for event in self.fanout.recent(peer.uid, run) {
            let _ = peer.replies.try_send(Reply::Event(Arc::clone(event)));
        }
    }

    fn follow(&mut self, peer: &Peer, run: Option<u64>) -> Result<(), Failure> {
        if peer.uid != 0 && self.fanout.followers(peer.uid) >= MAX_FOLLOWERS_PER_USER {
            let cause =
                format!("one user may follow events {MAX_FOLLOWERS_PER_USER} times at once");
            return Err(Failure::new(
                "guard.busy",
                cause,
                "end some `readguard events`",
            ));
        }
        self.fanout.follow(peer.clone(), run);
        Ok(())
    }

    fn join(&mut self, peer: &Peer, id: u64, task: Option<String>, ticket: Option<TicketNumber>) {
        let task = task.map(|task| task[..task.floor_char_boundary(MAX_TASK_BYTES)].to_owned());
        let claimant = ticket.is_none().then_some(peer.uid);
        self.fanout.join(
            peer.clone(),
            Run {
                id,
                task,
                claimant,
                ticket,
            },
        );
    }

    fn open_run(&mut self, peer: &Peer, request: TagRequest) -> Result<Grant> {
        let (is_root, persistent) = (peer.uid == 0, self.is_persistent());
        let selection = self.reconciler.kernel.selection(tag_key(&request.tag));
        let is_enforced = admit(
            &request.tag,
            &selection,
            &self.reconciler.in_force().catalog,
            is_root,
        )?;

        let (guard, id) = (&mut self.reconciler.kernel, process::random()?);
        let paused = guard.is_paused()?;
        let ticket =
            guard.issue_ticket(selectors::of_run(&request.tag, request.audit, id), !is_root)?;
        self.join(peer, id, request.task, Some(ticket));
        Ok(Grant {
            run: id,
            ticket,
            needs_no_new_privs: !is_root,
            enforced: is_enforced && !paused,
            paused,
            persistent,
        })
    }
}

/// Refuses a tag that would guard nothing, or would free a user from a policy.
/// Otherwise says whether some policy that selects it is enforced.
fn admit(
    tag: &str,
    selection: &Selection,
    catalog: &Catalog,
    is_root: bool,
) -> Result<bool, Failure> {
    if selection.include.is_empty() {
        return Err(unselected_tag(tag));
    }
    if let Some(index) = selection.exclude.iter().next().filter(|_| !is_root) {
        let policy = catalog.at(index).map_or("", |policy| &policy.name);
        return Err(Failure::new(
            "exec.tag-excludes",
            format_args!("the tag `{tag}` lifts the policy `{policy}`, so only root may take it"),
            "use another `--tag`",
        ));
    }
    let mut selecting = selection
        .include
        .iter()
        .filter_map(|index| catalog.at(index));
    Ok(selecting.any(|policy| policy.mode() == Mode::Enforce))
}

fn out_of_turn() -> Failure {
    Failure::new(
        "guard.protocol",
        "the request is out of turn",
        "use the `readguard` that the guard runs from",
    )
}
