//! Writes a run's events to a file, or else to stderr and the user's history,
//! and keeps the latest for the run's socket.

use std::{
    collections::{HashSet, VecDeque},
    io, mem,
    path::Path,
    sync::{Arc, mpsc::Sender},
};

use anyhow::Result;
use guard_control::protocol::MAX_RECENT;
use guard_error::Failure;
use guard_events::{
    RunEvent, Sink,
    digest::Digest,
    history::History,
    log_file::{Anchor, LogFile, Rotation},
    model,
    model::Event,
    render,
    writer::EventWriter,
};
use guard_linux::{thread::Thread, user::SudoUser};

use super::{
    history::RunHistory,
    nesting::OuterRuns,
    notices::Notices,
    stderr::{self, SharedStderr},
};

#[derive(Default)]
pub struct RunOutput {
    outlet: Option<EventWriter>,
    is_stderr: bool,
    /// The running guard logs the refusals of files, and tells the agent of them.
    is_under_guard: bool,
    /// While this exists, the command may be in the middle of a line, so events wait for a gap.
    stderr_gate: Option<Sender<()>>,
    /// The nested runs that write their events to the same stderr.
    sharing_stderr: HashSet<String>,
    pub task: Option<String>,
    /// The number of calls that the engine could not watch, since the last warning.
    unseen: u64,
    pub outer: OuterRuns,
    unreported: Digest,
    history: RunHistory,
    pub notices: Notices,
    /// Where the run began.
    cwd: Option<String>,
    /// The latest events, and how many there have been.
    pub recent: VecDeque<Arc<Event>>,
    pub published: usize,
}

impl RunOutput {
    pub fn open(
        events: Option<&Path>,
        task: Option<String>,
        user: Option<&SudoUser>,
    ) -> Result<Self> {
        let mut output = Self {
            is_stderr: events.is_none(),
            task,
            history: RunHistory::new(History::to_record(user).filter(|_| events.is_none())),
            cwd: Thread(std::process::id()).cwd(),
            ..Self::default()
        };
        match events {
            Some(path) => {
                output.outlet = Some(LogFile::writer(path, Rotation::default(), Anchor::Dir)?)
            }
            None => output.open_stderr()?,
        }
        Ok(output)
    }

    fn open_stderr(&mut self) -> io::Result<()> {
        let (writer, gate) = SharedStderr::new();
        self.outlet = Some(EventWriter::open("stderr", writer, with_prefix)?);
        self.stderr_gate = Some(gate);
        Ok(())
    }

    pub fn begin_run(&mut self, run: u64, is_under_guard: bool) {
        self.history.run = model::run_name(run);
        self.is_under_guard = is_under_guard;
    }

    pub fn problems(&self) -> impl Iterator<Item = Failure> {
        self.notices
            .policy_problem
            .clone()
            .into_iter()
            .chain(self.history.problem())
    }

    pub fn take_unreported(&mut self) -> Digest {
        Digest {
            notices: self.notices.take(self.history.problem()),
            ..mem::take(&mut self.unreported)
        }
    }

    /// If a nested run writes to the same stderr, its events are not written a second time.
    pub fn add_nested_run(&mut self, run: u64, its_stderr: Option<(u64, u64)>) {
        if self.is_stderr && its_stderr.is_some() && its_stderr == stderr::identity(io::stderr()) {
            self.sharing_stderr.insert(model::run_name(run));
        }
    }

    /// Lets go of the caller's terminal and pipes, whose readers would otherwise wait for the
    /// keeper. Events still reach a file.
    pub fn release_stderr(&mut self) {
        let is_file = stderr::is_file();
        if self.is_stderr {
            self.close();
            if is_file {
                let _ = self.open_stderr();
            }
        } else if let Some(outlet) = &self.outlet {
            outlet.drain();
            self.print_warnings();
        }
        if !is_file {
            // Stdout has been /dev/null since the command started.
            let _ = rustix::stdio::dup2_stderr(io::stdout());
        }
    }

    pub fn close(&mut self) {
        self.stderr_gate = None;
        if let Some(outlet) = self.outlet.take() {
            outlet.close();
        }
        self.print_warnings();
    }

    fn print_warnings(&mut self) {
        self.history.drain();
        for notice in self.notices.take(self.history.problem()) {
            tracing::warn!("{}", guard_text::printable(&notice));
        }
        // Nobody should have to search the file to learn that the run was not wholly guarded.
        if let calls @ 1.. = mem::take(&mut self.unseen)
            && !self.is_stderr
        {
            tracing::warn!(
                "the engine could not watch {calls} of the command's calls: see the `unseen` events"
            );
        }
    }
}

impl Sink for RunOutput {
    fn enrich(&mut self, run_event: &mut RunEvent) {
        run_event.event.task = self.task.clone().or(run_event.event.task.take());
        if run_event.event.rule.is_some() && run_event.event.cwd.is_none() {
            run_event.event.cwd.clone_from(&self.cwd);
        }
    }

    fn publish(&mut self, run_event: RunEvent) {
        self.unseen += run_event.event.calls.unwrap_or(0);
        if run_event.quiet {
            return;
        }
        let event = Arc::new(run_event.event);
        let is_ours = !self.is_under_guard || event.condition.is_some();
        if is_ours && Digest::accepts(&event) {
            self.unreported.add(&event);
        }
        if !event.is_only_for_model() {
            if !(event.run.as_ref()).is_some_and(|run| self.sharing_stderr.contains(run)) {
                self.outlet.iter().for_each(|outlet| outlet.send(&event));
            }
            if is_ours {
                self.history.add(&event);
            }
        }
        self.outer.forward(&event);
        if self.recent.len() == MAX_RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back(event);
        self.published += 1;
    }
}

/// The prefix sets an event apart from the command's own errors.
fn with_prefix(event: &Event) -> String {
    let line = format!("readguard: {}", render::sentence(event));
    match render::exception_hint(event) {
        Some(hint) => format!("{}. {hint}\n", line.trim_end_matches(['.', '\n'])),
        None => line,
    }
}
