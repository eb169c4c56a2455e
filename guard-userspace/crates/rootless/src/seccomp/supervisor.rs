//! The state that the supervisor's threads share, and its set-up from the inherited descriptors.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, atomic::AtomicBool, mpsc::Sender},
};

use anyhow::Result;
use guard_events::{Sink, model::UnseenReason};
use guard_harm::Resources;
use guard_linux::thread::Thread;
use guard_resolve::ResolvedFile;
use rustix::process::{Resource, getrlimit};

use super::{
    fd_window::FdWindow,
    metered_files::{self, MeterKey, MeteredFiles, OpenFd},
    open_as_caller::Credentials,
    process_state::ProcessStates,
    signal_tracer::DetachRequest,
};
use crate::common::{CompiledRun, FdInfo};

pub struct Supervisor {
    /// The outermost run, with the policies that it began with. `states` has those in force.
    pub run: Arc<CompiledRun>,
    /// The runs of `exec`s beneath this one, by id.
    pub nested: Mutex<HashMap<u64, Arc<CompiledRun>>>,
    pub window: FdWindow,
    pub files: MeteredFiles,
    pub states: ProcessStates,
    pub credentials: Credentials,
    pub resources: Resources,
    pub detach_requests: Sender<DetachRequest>,
    /// Set from the end of the self-test until the signal tracer has attached to the command.
    pub is_starting: AtomicBool,
}

impl Supervisor {
    pub fn new(run: &Arc<CompiledRun>, detach_requests: Sender<DetachRequest>) -> Result<Self> {
        let us = Thread(std::process::id());
        let mut inherited = Vec::new();
        for (fd, target) in inherited_files(us, run) {
            let is_labelled = matches!(OpenFd::of(us, fd)?.key, MeterKey::Label(_));
            // Without a label, each process that reads the file would get a budget of its own.
            if target.file.is_counted() && !is_labelled {
                metered_files::label(fd as i32)?;
            }
            inherited.push(fd);
        }
        let supervisor = Self {
            run: Arc::clone(run),
            nested: Mutex::default(),
            window: FdWindow::new(getrlimit(Resource::Nofile).current, inherited),
            files: MeteredFiles::default(),
            states: ProcessStates::new(Arc::clone(run))?,
            credentials: Credentials::of(us)?,
            resources: Resources::default(),
            detach_requests,
            is_starting: AtomicBool::new(false),
        };
        supervisor.report_unseen_inherited_files(us, run);
        Ok(supervisor)
    }

    pub fn report_unseen_inherited_files(&self, keeper: Thread, run: &Arc<CompiledRun>) {
        for (fd, target) in inherited_files(keeper, run) {
            if !self.window.intercepted().any(|range| range.contains(&fd)) {
                let path = target.file.to_string();
                run.events
                    .push_unseen(UnseenReason::Moved, keeper, Some(&path));
            }
        }
    }

    /// Publishes all of a run's events, with the totals of the files that have been closed.
    pub fn flush(&self, run: &CompiledRun, sink: &mut dyn Sink) {
        self.files.report_totals();
        run.events.flush(sink);
    }
}

/// The denied or capped files that a command will inherit from `keeper`, which starts it.
fn inherited_files(
    keeper: Thread,
    run: &Arc<CompiledRun>,
) -> impl Iterator<Item = (u32, ResolvedFile)> {
    let fds = keeper.descriptors().into_iter().flatten();
    fds.filter_map(move |fd| {
        let info = FdInfo::of(keeper, fd).filter(|it| !it.is_cloexec)?;
        let file = keeper.open_path(&format!("fd/{fd}")).ok()?;
        let target = run.identify(&file, keeper).ok()??;
        let is_own = || target.belongs_to(keeper);
        run.match_rules(&target, keeper, &[], info.blocking, is_own)?;
        Some((fd, target))
    })
}
