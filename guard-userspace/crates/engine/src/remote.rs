//! The engine of a run that another process guards: the running guard, or an outer run's
//! supervisor. It only relays the run's events from a socket.

use std::{
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    sync::{Arc, mpsc::Sender},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use guard_control::{
    client::Client,
    protocol::{Reply, Request, TagRequest},
};
use guard_error::Failure;
use guard_events::{RunEvent, Sink};

use crate::{Engine, Scope, needs_restart};

/// How often to try to reach a restarted guard, which keeps a run's latest events meanwhile.
const REJOIN_GAP: Duration = Duration::from_millis(500);
/// A guard that hangs up this many times in a row is taken to have rejected the run.
const MAX_HANGUPS: u32 = 5;

pub struct Remote {
    /// `None` once the other end has gone.
    client: Option<Client>,
    /// The end of the warning that is logged then: what the loss means for the command.
    if_lost: &'static str,
    /// Set if the guard's programs are pinned, so that the run stays guarded while the
    /// guard restarts.
    rejoin: Option<Rejoin>,
    /// Where the guard's process rules go, and the run that they are for.
    process_rules: Option<(Sender<Scope>, TagRequest)>,
}

struct Rejoin {
    state_dir: PathBuf,
    request: Request,
    next_try: Instant,
    /// How many of the two replies, to the greeting and to the request, have yet to come.
    replies_due: u32,
    hangups: u32,
}

impl Remote {
    pub fn new(client: Client, if_lost: &'static str) -> Self {
        Self {
            client: Some(client),
            if_lost,
            rejoin: None,
            process_rules: None,
        }
    }

    /// Has the running guard tag the calling thread.
    /// Returns, with the run's id, once that is confirmed. `process_rules` gets the guard's, now and
    /// after each change.
    pub fn guard_this_thread(
        mut client: Client,
        tagging: &TagRequest,
        state_dir: &Path,
        process_rules: Sender<Scope>,
    ) -> Result<(Self, u64)> {
        client.send(&Request::Tag(TagRequest {
            wants_process_rules: true,
            ..tagging.clone()
        }));
        let Reply::Grant(grant) = client.receive()? else {
            bail!("the guard gave no ticket");
        };
        if !grant.enforced && !tagging.audit {
            let state = if grant.paused {
                "is paused"
            } else {
                "only audits this tag"
            };
            tracing::warn!("the guard {state}: nothing will be refused");
        }
        if grant.needs_no_new_privs {
            rustix::thread::set_no_new_privs(true)?;
        }
        grant.ticket.present();
        client.send(&Request::Confirm);
        let process_rules = (process_rules, tagging.clone());
        let mut problem = Some("the guard has sent none, as it is starting or is older".to_owned());
        while let Reply::Policies(documents) = client.receive()? {
            problem = pass_on(&documents, &process_rules);
        }
        if let Some(problem) = problem {
            tracing::warn!("process rules are NOT in force: {problem}");
        }
        let if_lost = if grant.persistent {
            "the command stays guarded for as long as its pins do, and its events go on when a guard is back"
        } else {
            "the command may no longer be guarded"
        };
        let rejoin = (grant.persistent && grant.run != 0).then(|| Rejoin {
            state_dir: state_dir.to_owned(),
            request: Request::Rejoin {
                run: grant.run,
                task: tagging.task.clone(),
                tag: Some(tagging.tag.clone()),
            },
            next_try: Instant::now(),
            replies_due: 0,
            hangups: 0,
        });
        let remote = Self {
            rejoin,
            process_rules: Some(process_rules),
            ..Self::new(client, if_lost)
        };
        Ok((remote, grant.run))
    }

    /// Handles the next reply. Returns whether more replies must follow it.
    fn relay(&mut self, sink: &mut dyn Sink) -> bool {
        let reply = self.client.as_mut().map(Client::receive);
        match (reply, self.rejoin.as_mut().filter(|it| it.replies_due != 0)) {
            (Some(Ok(Reply::Event(event))), _) => {
                let mut found = RunEvent::from(Arc::unwrap_or_clone(event));
                sink.enrich(&mut found);
                sink.publish(found);
                return true;
            }
            (Some(Ok(Reply::Policies(documents))), _) => {
                (self.process_rules.iter()).for_each(|it| _ = pass_on(&documents, it));
                return true;
            }
            (Some(Ok(_)), Some(rejoin)) => {
                rejoin.replies_due -= 1;
                if rejoin.replies_due == 0 {
                    rejoin.hangups = 0;
                }
                return true;
            }
            (Some(Err(_)), Some(rejoin)) => {
                rejoin.hangups += 1;
                self.client = None;
                if rejoin.hangups >= MAX_HANGUPS {
                    self.rejoin = None;
                    tracing::warn!("further events go to the guard's log alone");
                }
            }
            (Some(Err(error)), None) => {
                tracing::warn!("{}; {}", Failure::from_error(&error).cause, self.if_lost);
                self.client = None;
            }
            (Some(Ok(_)), None) | (None, _) => {}
        }
        false
    }

    fn try_rejoin(&mut self) {
        if let Some(rejoin) = self.rejoin.as_mut().filter(|_| self.client.is_none()) {
            self.client = Client::connect_and_send(&rejoin.state_dir, &rejoin.request);
            (rejoin.next_try, rejoin.replies_due) = (Instant::now() + REJOIN_GAP, 2);
        }
    }
}

/// Returns why some of them, or all, are not used.
fn pass_on(documents: &[String], (sender, run): &(Sender<Scope>, TagRequest)) -> Option<String> {
    let (scope, left_out) = match Scope::of_process_rules(documents, &run.tag, run.audit) {
        Ok(found) => found,
        Err(failure) => return Some(failure.cause),
    };
    let _ = sender.send(scope);
    (!left_out.is_empty()).then(|| {
        let names = left_out.join("`, `");
        format!("those of `{names}`, since only the guard can follow its `exclude`")
    })
}

impl Engine for Remote {
    fn reload(&mut self, _: Scope) -> Result<()> {
        bail!(needs_restart(
            "a run inside one under seccomp keeps its policies"
        ))
    }

    fn events(&self) -> Option<BorrowedFd<'_>> {
        self.client.as_ref().map(AsFd::as_fd)
    }

    fn deadline(&self) -> Option<Instant> {
        match &self.client {
            Some(client) => client.has_buffered().then(Instant::now),
            None => self.rejoin.as_ref().map(|it| it.next_try),
        }
    }

    fn pump(&mut self, is_readable: bool, sink: &mut dyn Sink) {
        let is_due = self.deadline().is_some_and(|it| it <= Instant::now());
        match self.client {
            Some(_) if is_readable || is_due => _ = self.relay(sink),
            None if is_due => self.try_rejoin(),
            _ => {}
        }
    }

    fn flush(&mut self, sink: &mut dyn Sink) {
        self.try_rejoin();
        if let Some(client) = &mut self.client {
            client.send(&Request::Flush);
        }
        while self.relay(sink) {}
    }
}
