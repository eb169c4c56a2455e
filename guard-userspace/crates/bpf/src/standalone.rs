//! The engine of one `exec` with no running guard: programs that are unloaded when it ends.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::Instant,
};

use anyhow::Result;
use guard_engine::{Engine, Scope};
use guard_events::Sink;
use guard_resolve::selectors;

use crate::{BpfGuard, Pipeline, Settings};

pub struct Standalone {
    pipeline: Pipeline,
    guard: BpfGuard,
}

impl Standalone {
    /// Returns once the kernel has confirmed the calling thread's tag.
    pub fn guard_this_thread(scope: &Scope, run: u64) -> Result<Self> {
        let compiled = &scope.compiled;
        let mut guard = BpfGuard::start(Settings::default(), compiled)?;
        let executables = selectors::programs(compiled);
        // The compiler cannot know where the executables' symlinks lead on this host.
        if !executables.is_empty() {
            guard.apply(compiled, executables)?;
        }
        let mut pipeline = Pipeline::new(guard.records()?);
        pipeline.set_names(selectors::name_table(compiled), compiled.devices.clone());

        let marks = selectors::marks_of_run(&scope.tag, false, run);
        let ticket = guard.issue_ticket(marks, false)?;
        ticket.present();
        guard.collect_ticket(ticket)?;
        Ok(Self { pipeline, guard })
    }
}

impl Engine for Standalone {
    fn reload(&mut self, Scope { compiled, .. }: Scope) -> Result<()> {
        self.guard
            .apply(&compiled, selectors::programs(&compiled))?;
        self.pipeline
            .set_names(selectors::name_table(&compiled), compiled.devices);
        Ok(())
    }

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

    /// The kernel detaches the programs one at a time, and waits an RCU grace period for each.
    fn is_slow_to_unload(&self) -> bool {
        true
    }
}
