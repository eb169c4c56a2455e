//! Runs a watcher beside an eBPF engine, for the process rules alone, since no kernel program has them.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, mpsc::Receiver},
    time::Instant,
};

use anyhow::Result;
use guard_engine::{Engine, Scope};
use guard_events::Sink;
use guard_linux::wait;
use rustix::{
    event::epoll::{self, CreateFlags, EventData, EventFlags},
    process::{Pid, WaitOptions, WaitStatus},
};

use super::{RunRoot, Wakeups, WatchEngine};
use crate::common::{CompiledRun, check_proc};

/// A watcher that has yet to be paired with its engine.
pub struct Companion {
    watcher: WatchEngine,
    /// Readable when either of the two has work to do.
    epoll: OwnedFd,
}

struct AccompaniedEngine {
    engine: Box<dyn Engine>,
    companion: Companion,
    /// From the running guard, whenever its policies or its pause change.
    updates: Option<Receiver<Scope>>,
}

impl Companion {
    /// Call it before the thread is tagged, so that no policy applies to the files that it opens.
    pub fn new() -> Result<Self> {
        check_proc()?;
        let run = Arc::new(CompiledRun::for_probe()?);
        let mut watcher = WatchEngine::new(run, RunRoot::Descendants, Some(Wakeups::new()?));
        watcher.ignore_files();
        Ok(Self {
            watcher,
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
        })
    }

    pub fn beside(
        mut self,
        engine: Box<dyn Engine>,
        (scope, run): (Scope, u64),
        updates: Option<Receiver<Scope>>,
    ) -> Result<Box<dyn Engine>> {
        self.watcher
            .replace_run(CompiledRun::new(scope, run)?.into());
        let mut both = AccompaniedEngine {
            engine,
            companion: self,
            updates,
        };
        both.after_engine();
        Ok(Box::new(both))
    }
}

impl AccompaniedEngine {
    fn sources(&self) -> [Option<BorrowedFd<'_>>; 2] {
        [self.engine.events(), self.companion.watcher.events()]
    }

    /// The connection to a guard is replaced when that restarts. Adding a source twice does nothing.
    fn register(&self) {
        for source in self.sources().into_iter().flatten() {
            let _ = epoll::add(
                &self.companion.epoll,
                source,
                EventData::new_u64(0),
                EventFlags::IN,
            );
        }
    }

    fn after_engine(&mut self) {
        self.register();
        if let Some(scope) = self.updates.as_ref().and_then(|it| it.try_iter().last())
            && let Err(error) = self.companion.watcher.reload(scope)
        {
            tracing::warn!("the guard's changed process rules are not used: {error}");
        }
    }
}

impl Engine for AccompaniedEngine {
    fn events(&self) -> Option<BorrowedFd<'_>> {
        Some(self.companion.epoll.as_fd())
    }

    fn deadline(&self) -> Option<Instant> {
        let deadlines = [self.engine.deadline(), self.companion.watcher.deadline()];
        deadlines.into_iter().flatten().min()
    }

    fn pump(&mut self, is_readable: bool, sink: &mut dyn Sink) {
        let now = Instant::now();
        let [has_events, has_wakeup] = match is_readable {
            true => wait::until_readable(self.sources(), Some(now)),
            false => [false; 2],
        };
        if has_events || self.engine.deadline().is_some() {
            self.engine.pump(has_events, sink);
            self.after_engine();
        }
        self.companion.watcher.pump(has_wakeup, sink);
    }

    fn flush(&mut self, sink: &mut dyn Sink) {
        self.engine.flush(sink);
        self.after_engine();
        self.companion.watcher.flush(sink);
    }

    fn reload(&mut self, scope: Scope) -> Result<()> {
        self.engine.reload(scope.clone())?;
        self.companion.watcher.reload(scope)
    }

    fn on_command_start(&mut self, command: Pid) {
        self.companion.watcher.on_command_start(command);
    }

    fn note_agent(&mut self, pid: u32) {
        self.companion.watcher.note_agent(pid);
    }

    fn reap(&mut self, options: WaitOptions) -> rustix::io::Result<Option<(Pid, WaitStatus)>> {
        self.companion.watcher.reap(options)
    }

    fn is_slow_to_unload(&self) -> bool {
        self.engine.is_slow_to_unload()
    }
}
