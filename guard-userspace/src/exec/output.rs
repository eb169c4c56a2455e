//! Where a run's events go.

use std::{
    collections::{HashSet, VecDeque},
    io,
    sync::{Arc, mpsc::Sender},
};

use anyhow::Result;
use guard_events::{
    RunEvent, Sink,
    digest::Digest,
    log_file::{Anchor, LogFile, Rotation},
    model,
    model::Event,
    outlet::Outlet,
    render,
};

use super::{
    Terms,
    nesting::OuterRuns,
    stderr::{self, BetweenLines},
};

const KEPT: usize = 256;

pub struct Output {
    outlet: Option<Outlet>,
    is_stderr: bool,
    /// While this is held, the command may be in the middle of a line.
    hold: Option<Sender<()>>,
    /// The nested runs that write their events to the same stderr.
    sharing_stderr: HashSet<String>,
    task: Option<String>,
    /// Unwatched calls that only the file has been told of.
    unseen: u64,
    pub outer: OuterRuns,
    pub untold: Digest,
    /// The latest events, and how many there have been.
    pub recent: VecDeque<Arc<Event>>,
    pub published: usize,
}

impl Output {
    pub fn open(terms: &Terms) -> Result<Self> {
        let mut output = Self {
            outlet: None,
            is_stderr: terms.events.is_none(),
            hold: None,
            sharing_stderr: HashSet::new(),
            task: terms.tagging.task.clone(),
            unseen: 0,
            outer: OuterRuns::default(),
            untold: Digest::default(),
            recent: VecDeque::new(),
            published: 0,
        };
        match &terms.events {
            Some(path) => {
                output.outlet = Some(LogFile::outlet(path, Rotation::default(), Anchor::Folder)?)
            }
            None => output.open_stderr()?,
        }
        Ok(output)
    }

    fn open_stderr(&mut self) -> io::Result<()> {
        let (writer, hold) = BetweenLines::new();
        (self.outlet, self.hold) = (Some(Outlet::open("stderr", writer, signed)?), Some(hold));
        Ok(())
    }

    pub fn task(&self) -> Option<&str> {
        self.task.as_deref()
    }

    /// Notes a nested run, and the file that it writes its events to.
    pub fn nest(&mut self, run: u64, its_stderr: Option<(u64, u64)>) {
        if self.is_stderr && its_stderr.is_some() && its_stderr == stderr::identity(io::stderr()) {
            self.sharing_stderr.insert(model::run_name(run));
        }
    }

    /// Gives up the caller's terminal and pipes, whose readers would otherwise
    /// wait for the keeper. Events still reach a file.
    pub fn let_go_of_the_caller(&mut self) {
        let is_file = stderr::is_file();
        if self.is_stderr {
            self.close();
            if is_file {
                let _ = self.open_stderr();
            }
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
        self.hold = None;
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
                "the engine could not watch {calls} of the command's calls: see the `unseen` events"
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
        if !(event.run.as_ref()).is_some_and(|run| self.sharing_stderr.contains(run)) {
            self.outlet.iter().for_each(|outlet| outlet.send(&event));
        }
        self.outer.tell(&event);
        if self.recent.len() == KEPT {
            self.recent.pop_front();
        }
        self.recent.push_back(event);
        self.published += 1;
    }
}

/// The command's own errors go to the same place.
fn signed(event: &Event) -> String {
    format!("readguard: {}", render::sentence(event))
}
