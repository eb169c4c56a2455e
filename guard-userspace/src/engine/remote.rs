//! A run that another process guards, and whose events come over a socket.

use std::{
    os::fd::{AsFd, BorrowedFd},
    path::Path,
    sync::Arc,
    time::Instant,
};

use anyhow::{Result, bail};

use super::{
    Engine,
    bpf::{
        pins::Pins,
        switch::{self, Activity},
    },
};
use crate::{
    control::{
        client::Client,
        protocol::{Reply, Request, TagRequest},
    },
    error::Failure,
    event::{RunEvent, Sink},
};

pub struct Remote {
    /// `None` once the other end has gone.
    client: Option<Client>,
    /// What that means for the command.
    if_lost: &'static str,
}

impl Remote {
    pub fn new(client: Client, if_lost: &'static str) -> Self {
        Self {
            client: Some(client),
            if_lost,
        }
    }

    /// Returns, with the run's id, once the running guard has confirmed the calling thread's tag.
    pub fn guard_this_thread(mut client: Client, tagging: &TagRequest) -> Result<(Self, u64)> {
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
            "the command stays guarded for as long as its pins do, and further events go to the next guard's log alone"
        } else {
            "the command may no longer be guarded"
        };
        Ok((Self::new(client, if_lost), grant.run))
    }

    /// Passes on the next reply, and says whether it was an event.
    fn relay(&mut self, sink: &mut dyn Sink) -> bool {
        match self.client.as_mut().map(Client::receive) {
            Some(Ok(Reply::Event(event))) => {
                let mut found = RunEvent::from(Arc::unwrap_or_clone(event));
                sink.enrich(&mut found);
                sink.publish(found);
                return true;
            }
            Some(Err(error)) => {
                tracing::warn!("{}; {}", Failure::from_error(&error).cause, self.if_lost);
                self.client = None;
            }
            Some(Ok(_)) | None => {}
        }
        false
    }
}

impl Engine for Remote {
    fn events(&self) -> Option<BorrowedFd<'_>> {
        self.client.as_ref().map(AsFd::as_fd)
    }

    fn deadline(&self) -> Option<Instant> {
        self.client
            .as_ref()
            .is_some_and(Client::has_buffered)
            .then(Instant::now)
    }

    fn pump(&mut self, is_readable: bool, sink: &mut dyn Sink) {
        if is_readable || self.deadline().is_some() {
            self.relay(sink);
        }
    }

    fn flush(&mut self, sink: &mut dyn Sink) {
        if let Some(client) = &mut self.client {
            client.send(&Request::Flush);
        }
        while self.relay(sink) {}
    }
}

pub fn not_running(state_dir: &Path) -> Failure {
    // Only root can see the hooks, but anyone can see that a guard has run here.
    let is_guess = state_dir.exists() && !rustix::process::geteuid().is_root();
    let leftover = match (switch::activity(state_dir), Pins::of(state_dir).exist()) {
        (Some(Activity::Paused), _) => {
            "; its hooks are PAUSED, so nothing is refused until `readguard resume`"
        }
        (Some(Activity::Enforcing), true) => {
            "; what `--persist` pinned stays in force until `readguard unload`"
        }
        (Some(Activity::Enforcing), false) => {
            " that can be reached: one has lost its socket, and still enforces"
        }
        (None, true) => "; `--persist` has left pins, which `readguard unload` removes",
        (None, false) if is_guess && !switch::is_pause_noted(state_dir) => {
            "; if the last one had `--persist`, its rules stay in force until `readguard unload`"
        }
        (None, false) => "",
    };
    Failure::new(
        "guard.not-running",
        format_args!("no guard is running on {}{leftover}", state_dir.display()),
        "start one with `sudo readguard run`, or give `--state-dir` the directory that it uses",
    )
}
