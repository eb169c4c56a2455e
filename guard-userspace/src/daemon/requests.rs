//! Carries out what is asked on the control socket.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use guard_common::{names::tag_key, subject::Selection};
use tokio::time;

use super::{
    fanout::Run,
    serve::Daemon,
    socket::{Call, Peer, Question},
    survey::{Focus, Survey},
};
use crate::{
    control::{
        protocol::{Grant, Reply, Request, TagRequest},
        status::Target,
    },
    engine::unselected_tag,
    error::Failure,
    policy::{catalog::Catalog, marks, model::Mode},
    sys::{process, wait},
};

const MAX_TASK_BYTES: usize = 255;
const MAX_FOLLOWERS_PER_USER: usize = 16;
/// How long `status` waits for running programs to be marked, so that it seldom shows a reload half done.
const ADOPTION_PATIENCE: Duration = Duration::from_secs(1);

/// A `status` that is ready to be answered.
pub struct Surveyed {
    question: Question,
    target: Option<Target>,
    /// The survey knows policies by their index in this table.
    generation: u64,
    survey: Result<Survey>,
}

impl Daemon<'_> {
    pub fn answer(&mut self, call: Call) {
        match call {
            Call::Request(question, Request::Status(target)) => self.start_status(question, target),
            Call::Request(question, request) => {
                let reply = self.reply(&question.peer, request);
                question.answer(reply);
            }
            Call::HungUp(connection) => {
                if let Some(ticket) = self.fanout.leave(connection).and_then(|run| run.ticket) {
                    let _ = self.reconciler.kernel.settle_ticket(ticket);
                }
            }
        }
    }

    fn reply(&mut self, peer: &Peer, request: Request) -> Result<Reply> {
        let is_subscribed = self.fanout.has(peer.id);
        match request {
            Request::Recent => {
                self.pump();
                for event in self.fanout.recent(peer.uid) {
                    let _ = peer.replies.try_send(Reply::Event(Arc::clone(event)));
                }
            }
            Request::Follow if !is_subscribed => {
                if peer.uid != 0 && self.fanout.followers(peer.uid) >= MAX_FOLLOWERS_PER_USER {
                    let cause = format!(
                        "one user may follow events {MAX_FOLLOWERS_PER_USER} times at once"
                    );
                    return Err(
                        Failure::new("guard.busy", cause, "end some `readguard events`").into(),
                    );
                }
                self.fanout.join(peer.clone(), None);
            }
            Request::Tag(request) if !is_subscribed => {
                return self.open_run(peer, request).map(Reply::Grant);
            }
            Request::Confirm => {
                let ticket = self.fanout.run(peer.id).and_then(|run| run.ticket.take());
                (self.reconciler.kernel).settle_ticket(ticket.ok_or_else(out_of_turn)?)?;
            }
            Request::Flush => {
                let run = self.fanout.run(peer.id).ok_or_else(out_of_turn)?.id;
                (self.pipeline).flush(Some(run), &mut self.fanout.with(self.reconciler.sources));
                self.fanout.catch_up(peer.id);
            }
            _ => return Err(out_of_turn().into()),
        }
        Ok(Reply::End)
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
            guard.issue_ticket(marks::of_run(&request.tag, request.audit, id), !is_root)?;
        let task =
            (request.task).map(|task| task[..task.floor_char_boundary(MAX_TASK_BYTES)].to_owned());
        self.fanout.join(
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
            enforced: is_enforced && !paused,
            paused,
            persistent,
        })
    }

    fn start_status(&mut self, question: Question, target: Option<Target>) {
        let focus = (target.as_ref())
            .map(|target| Focus::on(target, question.peer.pid, self.reconciler.sources))
            .transpose();
        let (census, generation) = (
            self.reconciler.kernel.census(),
            self.reconciler.kernel.generation(),
        );
        let adopted = self.adoption.settled();
        self.surveys.spawn(async move {
            let _ = time::timeout(ADOPTION_PATIENCE, adopted).await;
            let survey = wait::off_thread(move || Survey::take(&census?, focus?)).await;
            Surveyed {
                question,
                target,
                generation,
                survey,
            }
        });
    }

    pub fn finish_status(&mut self, surveyed: Surveyed) {
        let Surveyed {
            question,
            target,
            generation,
            survey,
        } = surveyed;
        if generation != self.reconciler.kernel.generation() {
            return self.start_status(question, target);
        }
        let status = survey.and_then(|survey| self.status(&survey, question.peer.uid));
        question.answer(status.map(|status| Reply::Status(Box::new(status))));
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
