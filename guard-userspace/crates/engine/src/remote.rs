//! A run that another process guards, and whose events come over a socket.

use std::{
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use guard_control::{
    client::Client,
    protocol::{Reply, Request, TagRequest},
};
use guard_error::Failure;
use guard_events::{RunEvent, Sink};

use crate::Engine;

/// How often the next guard is looked for. It keeps a run's latest events for one that comes late.
const REJOIN_GAP: Duration = Duration::from_millis(500);
/// A guard that hangs up on this many tries in a row will not have the run.
const MAX_REBUFFS: u32 = 5;

pub struct Remote {
    /// `None` once the other end has gone.
    client: Option<Client>,
    /// What that means for the command.
    if_lost: &'static str,
    /// For a run whose tag outlasts its guard.
    rejoining: Option<Rejoining>,
}

struct Rejoining {
    state_dir: PathBuf,
    request: Request,
    next_try: Instant,
    /// The replies that are still due to the greeting and the request.
    unanswered: u32,
    rebuffs: u32,
}

impl Remote {
    pub fn new(client: Client, if_lost: &'static str) -> Self {
        Self {
            client: Some(client),
            if_lost,
            rejoining: None,
        }
    }

    /// Returns, with the run's id, once the running guard has confirmed the calling thread's tag.
    pub fn guard_this_thread(
        mut client: Client,
        tagging: &TagRequest,
        state_dir: &Path,
    ) -> Result<(Self, u64)> {
        client.send(&Request::Tag(tagging.clone()));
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
        client.receive()?;
        let if_lost = if grant.persistent {
            "the command stays guarded for as long as its pins do, and its events go on when a guard is back"
        } else {
            "the command may no longer be guarded"
        };
        let rejoining = grant.persistent.then(|| Rejoining {
            state_dir: state_dir.to_owned(),
            request: Request::Rejoin {
                run: grant.run,
                task: tagging.task.clone(),
            },
            next_try: Instant::now(),
            unanswered: 0,
            rebuffs: 0,
        });
        let remote = Self {
            rejoining,
            ..Self::new(client, if_lost)
        };
        Ok((remote, grant.run))
    }

    /// Passes on the next reply, and says whether more must follow it.
    fn relay(&mut self, sink: &mut dyn Sink) -> bool {
        let reply = self.client.as_mut().map(Client::receive);
        match (
            reply,
            self.rejoining.as_mut().filter(|it| it.unanswered != 0),
        ) {
            (Some(Ok(Reply::Event(event))), _) => {
                let mut found = RunEvent::from(Arc::unwrap_or_clone(event));
                sink.enrich(&mut found);
                sink.publish(found);
                return true;
            }
            (Some(Ok(_)), Some(rejoining)) => {
                rejoining.unanswered -= 1;
                if rejoining.unanswered == 0 {
                    rejoining.rebuffs = 0;
                }
                return true;
            }
            (Some(Err(_)), Some(rejoining)) => {
                rejoining.rebuffs += 1;
                self.client = None;
                if self
                    .rejoining
                    .take_if(|it| it.rebuffs >= MAX_REBUFFS)
                    .is_some()
                {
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

    fn rejoin(&mut self) {
        if let Some(rejoining) = self.rejoining.as_mut().filter(|_| self.client.is_none()) {
            self.client = Client::leave_word(&rejoining.state_dir, &rejoining.request);
            (rejoining.next_try, rejoining.unanswered) = (Instant::now() + REJOIN_GAP, 2);
        }
    }
}

impl Engine for Remote {
    fn events(&self) -> Option<BorrowedFd<'_>> {
        self.client.as_ref().map(AsFd::as_fd)
    }

    fn deadline(&self) -> Option<Instant> {
        match &self.client {
            Some(client) => client.has_buffered().then(Instant::now),
            None => self.rejoining.as_ref().map(|it| it.next_try),
        }
    }

    fn pump(&mut self, is_readable: bool, sink: &mut dyn Sink) {
        let is_due = self.deadline().is_some_and(|it| it <= Instant::now());
        match self.client {
            Some(_) if is_readable || is_due => _ = self.relay(sink),
            None if is_due => self.rejoin(),
            _ => {}
        }
    }

    fn flush(&mut self, sink: &mut dyn Sink) {
        self.rejoin();
        if let Some(client) = &mut self.client {
            client.send(&Request::Flush);
        }
        while self.relay(sink) {}
    }
}
