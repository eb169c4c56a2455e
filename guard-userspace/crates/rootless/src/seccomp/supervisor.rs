//! What the supervisor's threads share.

use std::{
    collections::HashMap,
    io,
    os::fd::OwnedFd,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
        mpsc::Sender,
    },
    thread,
    time::Duration,
};

use anyhow::Result;
use guard_common::{
    limits::decision::{Access, Blocking},
    matcher::table::header,
};
use guard_events::{Sink, model::Gap};
use guard_harm::Resources;
use guard_linux::thread::{Fields, Thread};
use guard_resolve::Target;

use super::{
    ledger,
    ledger::{Descriptor, Key, Ledger},
    lineage::{Lineage, Lineages},
    shield::Release,
    stand_in::Credentials,
    window::Window,
};
use crate::common::{Interest, Run};

pub struct Supervisor {
    /// The outermost.
    pub run: Arc<Run>,
    pub window: Window,
    pub ledger: Ledger,
    pub lineages: Lineages,
    pub credentials: Credentials,
    /// Whether the filter stops `execve`, which only `executable` selectors need.
    pub follows_exec: bool,
    /// The runs of `exec`s beneath this one, by id.
    pub nested: Mutex<HashMap<u64, Arc<Run>>>,
    pub resources: Resources,
    pub shield: Sender<Release>,
    /// Set between the proof and the shielding of the command.
    pub is_starting: AtomicBool,
    probe: Arc<Run>,
}

/// A call that goes ahead unwatched.
pub struct Unseen {
    pub gap: Gap,
    pub path: Option<String>,
}

impl Unseen {
    pub fn of(target: &Target, gap: Gap) -> Self {
        Self {
            gap,
            path: Some(target.file.to_string()),
        }
    }
}

impl From<Gap> for Unseen {
    fn from(gap: Gap) -> Self {
        Self { gap, path: None }
    }
}

impl Supervisor {
    pub fn new(run: &Arc<Run>, shield: Sender<Release>) -> Result<Self> {
        let us = Thread(std::process::id());
        let mut supervisor = Self {
            run: Arc::clone(run),
            window: Window::new(Vec::new()),
            ledger: Ledger::new(),
            lineages: Lineages::new(Arc::clone(run))?,
            credentials: Credentials::of(us)?,
            follows_exec: run.selects(header::SELECTS_EXECUTABLES),
            nested: Mutex::default(),
            resources: Resources::default(),
            shield,
            is_starting: AtomicBool::new(false),
            probe: Arc::new(Run::of_probe()?),
        };
        let mut inherited = Vec::new();
        for (number, target) in supervisor.bequest(us, run) {
            let is_labelled = matches!(Descriptor::of(us, number)?.key, Key::Label(_));
            // Or each process that reads it would have a budget of its own.
            if target.file.is_counted() && !is_labelled {
                ledger::label(number as i32)?;
            }
            inherited.push(number);
        }
        supervisor.window = Window::new(inherited);
        supervisor.report_unwatched_bequest(us, run);
        Ok(supervisor)
    }

    /// Holds up a call of the command, for no more than about 100 ms, until it is shielded.
    pub fn await_start(&self, caller: Thread) {
        let must_wait = || {
            self.is_starting.load(Ordering::Relaxed)
                && caller.process().ok() != Some(std::process::id())
        };
        for _ in (0..1000).take_while(|_| must_wait()) {
            thread::sleep(Duration::from_micros(50));
        }
    }

    /// What `file` is to the thread, unless no policy of its lineage can match it.
    pub fn identify(
        &self,
        file: &OwnedFd,
        thread: Thread,
        typed: &[u8],
        lineage: &Lineage,
    ) -> io::Result<Option<Target>> {
        // Every table has the probe's rules too.
        let may_match = |root, bit| lineage.runs.iter().any(|run| run.may_match(root, bit));
        Target::of(file, thread, typed, self.run.devices(), may_match)
    }

    /// The runs that deny or cap the file, outermost first.
    pub fn interests(
        &self,
        target: &Target,
        thread: Thread,
        lineage: &Lineage,
        blocking: Blocking,
    ) -> Vec<Interest> {
        let interest = |run: &Arc<Run>| {
            run.interest(target, thread, &lineage.executables, blocking, || {
                target.belongs_to(thread)
            })
        };
        // The proof must not depend on what a policy says about its two files.
        match lineage.is_probe.then(|| interest(&self.probe)).flatten() {
            Some(probes) => vec![probes],
            None => lineage.runs.iter().filter_map(interest).collect(),
        }
    }

    /// The ruled files that a command which `keeper` starts will inherit.
    fn bequest(&self, keeper: Thread, run: &Arc<Run>) -> impl Iterator<Item = (u32, Target)> {
        let lineage = Lineage {
            runs: vec![Arc::clone(run)],
            ..Lineage::default()
        };
        keeper
            .descriptors()
            .into_iter()
            .flatten()
            .filter_map(move |number| {
                let info = Fields(keeper.read(&format!("fdinfo/{number}")).ok()?);
                let flags = info.open_flags()?;
                if flags as i32 & (libc::O_CLOEXEC | libc::O_WRONLY | libc::O_PATH) != 0 {
                    return None;
                }
                let file = keeper.handle(&format!("fd/{number}")).ok()?;
                let target = self.identify(&file, keeper, b"", &lineage).ok()??;
                let blocking = Blocking::of(flags, Access::Read);
                run.interest(&target, keeper, &[], blocking, || target.belongs_to(keeper))
                    .map(|_| (number, target))
            })
    }

    pub fn report_unwatched_bequest(&self, keeper: Thread, run: &Arc<Run>) {
        for (number, target) in self.bequest(keeper, run) {
            if !self.window.watched().any(|range| range.contains(&number)) {
                run.journal
                    .record_gap(Gap::Moved, keeper, Some(&target.file.to_string()));
            }
        }
    }

    /// Publishes everything about a run, with the totals of the files that have been closed.
    pub fn flush(&self, run: &Run, sink: &mut dyn Sink) {
        if self.ledger.deadline().is_some() {
            self.ledger.sweep();
        }
        run.journal.flush(sink);
    }
}
