//! Programs that are loaded for one `exec`, and go with it.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::Instant,
};

use anyhow::Result;
use guard_engine::{Engine, Scope};
use guard_events::Sink;
use guard_resolve::selectors;

use crate::{Guard, Pipeline, Settings};

pub struct Standalone {
    pipeline: Pipeline,
    _guard: Guard,
}

impl Standalone {
    /// Returns once the kernel has confirmed the calling thread's tag.
    pub fn guard_this_thread(scope: &Scope, run: u64) -> Result<Self> {
        let compiled = &scope.compiled;
        let mut guard = Guard::start(Settings::default(), compiled)?;
        let executables = selectors::programs(compiled);
        // Only the host knows where their symlinks lead.
        if !executables.is_empty() {
            guard.apply(compiled, executables)?;
        }
        let mut pipeline = Pipeline::new(guard.records()?);
        pipeline.learn(selectors::catalog(compiled), compiled.devices.clone());

        let marks = selectors::of_run(&scope.tag, false, run);
        let ticket = guard.issue_ticket(marks, false)?;
        ticket.present();
        guard.settle_ticket(ticket)?;
        Ok(Self {
            pipeline,
            _guard: guard,
        })
    }
}

impl Engine for Standalone {
    fn events(&self) -> Option<BorrowedFd<'_>> {
        Some(self.pipeline.as_fd())
    }

    fn deadline(&self) -> Option<Instant> {
        self.pipeline.deadline()
    }

    fn pump(&mut self, _is_readable: bool, sink: &mut dyn Sink) {
        self.pipeline.pump(sink);
    }

    fn flush(&mut self, sink: &mut dyn Sink) {
        self.pipeline.flush(None, sink);
    }

    /// Each hook takes a grace period, and the kernel detaches them one at a time.
    fn is_slow_to_unload(&self) -> bool {
        true
    }
}
