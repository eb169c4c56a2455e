//! Carries out the requests that arrive on the control socket.
//!
//! `exec` gets its tag in three steps. `Tag` is answered with a ticket, a random number. The client
//! presents the ticket to the kernel, which marks its thread. `Confirm` checks that this worked.

use std::{collections::HashMap, sync::Arc, time::Instant};

use anyhow::Result;
use guard_common::matcher::{keys::tag_key, marks::Marks, selection::Selection};
use guard_control::{
    protocol::{Grant, Reply, Request, TagRequest},
    ticket::TicketNumber,
};
use guard_engine::unselected_tag;
use guard_error::Failure;
use guard_linux::process;
use guard_policy::{model::Mode, name_table::NameTable};
use guard_resolve::selectors;

use super::{
    fanout::OpenRun,
    queries::{PendingQueries, ScanQuery},
    socket::{ClientHandle, SocketMessage},
    state::Daemon,
};

const MAX_TASK_BYTES: usize = 255;
const MAX_FOLLOWERS_PER_USER: usize = 16;

#[derive(Default)]
pub struct RequestHandler {
    /// By connection, the tickets of agent hooks that are about to ask for their run's refusals.
    tickets: HashMap<u64, TicketNumber>,
}

impl RequestHandler {
    pub fn handle(
        &mut self,
        daemon: &mut Daemon,
        queries: &mut PendingQueries,
        message: SocketMessage,
    ) {
        match message {
            SocketMessage::Request(responder, request) => match request {
                Request::Status(target) => {
                    queries.start(daemon, ScanQuery::Status(responder, target))
                }
                Request::Runs => queries.start(daemon, ScanQuery::Runs(responder)),
                Request::Explain { file, pid } => {
                    queries.start(daemon, ScanQuery::Explain(responder, file, pid));
                }
                request => {
                    let reply = self.reply(daemon, &responder.client, request);
                    responder.answer(reply);
                }
            },
            SocketMessage::Disconnected(connection) => {
                let of_run = daemon.fanout.leave(connection).and_then(|run| run.ticket);
                for ticket in of_run.into_iter().chain(self.tickets.remove(&connection)) {
                    let _ = daemon.reconciler.kernel.collect_ticket(ticket);
                }
            }
        }
    }

    fn reply(
        &mut self,
        daemon: &mut Daemon,
        client: &ClientHandle,
        request: Request,
    ) -> Result<Reply> {
        let is_subscribed = daemon.fanout.has(client.id) || self.tickets.contains_key(&client.id);
        let guard = &mut daemon.reconciler.kernel;
        match request {
            Request::Recent => send_recent(daemon, client, None),
            Request::EventsOf { run, follow: false } => send_recent(daemon, client, Some(run)),
            Request::Follow if !is_subscribed => follow(daemon, client, None)?,
            Request::EventsOf { run, .. } if !is_subscribed => follow(daemon, client, Some(run))?,
            Request::Tag(request) if !is_subscribed => {
                return open_run(daemon, client, request).map(Reply::Grant);
            }
            Request::Rejoin { run, task, tag } if !is_subscribed => {
                send_recent(daemon, client, Some(run));
                join(daemon, client, run, (task, tag), None);
                daemon.send_process_rules(Some(client.id));
            }
            Request::Ticket if !is_subscribed => {
                let ticket = guard.issue_ticket(Marks::default(), false)?;
                self.tickets.insert(client.id, ticket);
                return Ok(Reply::Ticket(ticket));
            }
            Request::Unreported => {
                let run = self.flush_own_run(daemon, client)?;
                let unreported = &mut daemon.fanout.unreported;
                return Ok(Reply::Unreported(unreported.take(
                    run,
                    client.uid,
                    Instant::now(),
                )));
            }
            Request::RecentOfOwnRun => {
                if let run @ 1.. = self.flush_own_run(daemon, client)? {
                    send_recent(daemon, client, Some(run));
                }
            }
            Request::Confirm => {
                let ticket = daemon.fanout.run(client.id).and_then(|it| it.ticket.take());
                guard.collect_ticket(ticket.ok_or_else(out_of_turn)?)?;
                daemon.send_process_rules(Some(client.id));
            }
            Request::Flush => {
                let run = daemon.fanout.run(client.id).ok_or_else(out_of_turn)?.id;
                daemon.flush(run);
                daemon.fanout.report_missed(client.id);
            }
            _ => return Err(out_of_turn().into()),
        }
        Ok(Reply::End)
    }

    /// Returns the run in which the client has presented its ticket, or 0 if it is in none.
    fn flush_own_run(&mut self, daemon: &mut Daemon, client: &ClientHandle) -> Result<u64> {
        let ticket = self.tickets.remove(&client.id).ok_or_else(out_of_turn)?;
        let run = daemon.reconciler.kernel.collect_ticket(ticket)?;
        if run != 0 {
            daemon.flush(run);
        }
        Ok(run)
    }
}

fn send_recent(daemon: &mut Daemon, client: &ClientHandle, run: Option<u64>) {
    daemon.pump();
    for event in daemon.fanout.recent(client.uid, run) {
        let _ = client.replies.try_send(Reply::Event(Arc::clone(event)));
    }
}

fn follow(daemon: &mut Daemon, client: &ClientHandle, run: Option<u64>) -> Result<(), Failure> {
    if client.uid != 0 && daemon.fanout.followers(client.uid) >= MAX_FOLLOWERS_PER_USER {
        return Err(Failure::new(
            "guard.busy",
            format_args!("one user may follow events {MAX_FOLLOWERS_PER_USER} times at once"),
            "end some `readguard events`",
        ));
    }
    daemon.fanout.subscribe(client.clone(), run, None);
    Ok(())
}

fn join(
    daemon: &mut Daemon,
    client: &ClientHandle,
    id: u64,
    (task, tag): (Option<String>, Option<String>),
    ticket: Option<TicketNumber>,
) {
    let run = OpenRun {
        id,
        task: task.map(|task| task[..task.floor_char_boundary(MAX_TASK_BYTES)].to_owned()),
        rejoined_by: ticket.is_none().then_some(client.uid),
        ticket,
        tag,
    };
    daemon.fanout.subscribe(client.clone(), Some(id), Some(run));
}

fn open_run(daemon: &mut Daemon, client: &ClientHandle, request: TagRequest) -> Result<Grant> {
    let (is_root, persistent) = (client.uid == 0, daemon.is_persistent());
    let selection = daemon.reconciler.kernel.selection(tag_key(&request.tag));
    let in_force = daemon.reconciler.in_force();
    check_tag(&request.tag, &selection, &in_force.names, is_root)?;
    let is_enforced =
        (selection.include.iter()).any(|it| in_force.effect(it) == Some(Mode::Enforce));

    let (guard, id) = (&mut daemon.reconciler.kernel, process::random()?);
    let paused = guard.is_paused()?;
    let marks = selectors::marks_of_run(&request.tag, request.audit, id);
    let ticket = guard.issue_ticket(marks, !is_root)?;
    let tag = request.wants_process_rules.then_some(request.tag);
    join(daemon, client, id, (request.task, tag), Some(ticket));
    Ok(Grant {
        run: id,
        ticket,
        needs_no_new_privs: !is_root,
        enforced: is_enforced && !paused,
        paused,
        persistent,
    })
}

/// Refuses a tag that would guard nothing, or would free a user from a policy.
fn check_tag(
    tag: &str,
    selection: &Selection,
    names: &NameTable,
    is_root: bool,
) -> Result<(), Failure> {
    if selection.include.is_empty() {
        return Err(unselected_tag(tag));
    }
    if let Some(index) = selection.exclude.iter().next().filter(|_| !is_root) {
        let policy = names.at(index).map_or("", |policy| &policy.name);
        return Err(Failure::new(
            "exec.tag-excludes",
            format_args!("the tag `{tag}` lifts the policy `{policy}`, so only root may take it"),
            "use another `--tag`",
        ));
    }
    Ok(())
}

fn out_of_turn() -> Failure {
    Failure::new(
        "guard.protocol",
        "the request is out of turn",
        "use the `readguard` that the guard runs from",
    )
}
