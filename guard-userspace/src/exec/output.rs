//! Where a run's events go.

use std::{
    io::{self, IsTerminal},
    sync::Arc,
};

use anyhow::Result;
use rustix::fs::FileType;

use super::Plan;
use crate::event::{
    RunEvent, Sink,
    digest::Digest,
    log_file::{Anchor, LogFile, Rotation},
    model::Event,
    outlet::Outlet,
    render,
};

pub struct Output {
    outlet: Option<Outlet>,
    is_stderr: bool,
    task: Option<String>,
    /// Unwatched calls that only the file has been told of.
    unseen: u64,
    pub untold: Digest,
}

impl Output {
    pub fn open(plan: &Plan) -> Result<Self> {
        let outlet = match &plan.events {
            Some(path) => LogFile::outlet(path, Rotation::default(), Anchor::Folder)?,
            // A line in the middle of a full-screen program would garble it.
            None if io::stderr().is_terminal() => {
                Outlet::open_held("stderr", io::stderr(), signed)?
            }
            None => Outlet::open("stderr", io::stderr(), signed)?,
        };
        Ok(Self {
            outlet: Some(outlet),
            is_stderr: plan.events.is_none(),
            task: plan.tagging.task.clone(),
            unseen: 0,
            untold: Digest::default(),
        })
    }

    pub fn task(&self) -> Option<&str> {
        self.task.as_deref()
    }

    /// Gives up the caller's terminal and pipes, whose readers would otherwise
    /// wait for the keeper. Events still reach a file.
    pub fn let_go_of_the_caller(&mut self) {
        let is_file = rustix::fs::fstat(io::stderr())
            .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file());
        if self.is_stderr {
            self.close();
            self.outlet = is_file
                .then(|| Outlet::open("stderr", io::stderr(), signed).ok())
                .flatten();
        } else if let Some(outlet) = &self.outlet {
            outlet.drain();
            self.mention_unseen();
        }
        if !is_file {
            // Stdout has been /dev/null since the command started.
            let _ = rustix::stdio::dup2_stderr(io::stdout());
        }
    }

    pub fn close(&mut self) {
        if let Some(outlet) = self.outlet.take() {
            outlet.close();
        }
        self.mention_unseen();
    }

    /// Nobody should have to search the file to learn that the run was not wholly guarded.
    fn mention_unseen(&mut self) {
        if let calls @ 1.. = std::mem::take(&mut self.unseen)
            && !self.is_stderr
        {
            tracing::warn!(
                "the seccomp engine could not watch {calls} of the command's calls: see the `unseen` events"
            );
        }
    }
}

impl Sink for Output {
    fn enrich(&mut self, found: &mut RunEvent) {
        found.event.task = self.task.clone().or(found.event.task.take());
    }

    fn publish(&mut self, found: RunEvent) {
        self.unseen += found.event.calls.unwrap_or(0);
        if found.quiet {
            return;
        }
        let event = Arc::new(found.event);
        if Digest::takes(&event) {
            self.untold.add(&event);
        }
        self.outlet.iter().for_each(|outlet| outlet.send(&event));
    }
}

/// The command's own errors go to the same place.
fn signed(event: &Event) -> String {
    format!("readguard: {}", render::sentence(event))
}
