//! What the watcher knows about one process of the run.

use std::{collections::HashSet, io, time::Instant};

use guard_linux::{invocation, thread::Thread, tree};
use procfs::process::{Process, Stat};
use rustix::process::Signal;

use super::{
    activity::{ActivityCounters, ProcessActivity},
    context::WatchContext,
    process_fds::ProcessFds,
    process_rules::{Behaviour, ToolCall},
    suspicion::Suspicion,
};
use crate::common::CompiledRun;

/// How soon a process must be polled again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Asleep,
    Awake,
    /// It is streaming a restricted file.
    Streaming,
    /// It may be streaming one, and the next poll will show whether it is.
    Unconfirmed,
}

/// What a process gets from its parent.
#[derive(Clone, Default)]
pub struct InheritedState {
    /// The selector keys of the selected programs that it or its ancestors have run.
    pub executables: Vec<u64>,
    /// The keeper of a nested run, which enforces our policies on this process in our place.
    pub nested_keeper: Option<u32>,
    /// When the parent started, or 0 if the parent is not in the run.
    pub parent_started: u64,
    pub tool_call: Option<ToolCall>,
}

pub struct WatchedProcess {
    pub pid: u32,
    /// In clock ticks since boot.
    pub started: u64,
    /// When the watcher found it, and its resident pages then.
    pub found: Instant,
    pub initial_rss: u64,
    /// It is the command, or the process that was attached to.
    pub is_first: bool,
    pub has_had_children: bool,
    /// A living thread, through which to read `/proc`. The first thread may have exited.
    pub thread: Thread,
    pub activity: ProcessActivity,
    pub fds: ProcessFds,
    pub inherited: InheritedState,
    pub suspicion: Suspicion,
    pub behaviour: Behaviour,
    /// The last scan found a restricted file, and that the process keeps what it reads in memory, or
    /// writes to a pipe whose reader may.
    pub may_retain: bool,
    pub last_scan: LastScan,
    pub urgency: Urgency,
    /// For a walk: the latest new file's name, when it was seen, and the bytes read since then
    /// that no restricted file accounts for.
    pub walk: Option<(Vec<u8>, Instant, u64)>,
}

/// How things stood at the last scan of a process's descriptors.
pub struct LastScan {
    pub at: Instant,
    pub counters: ActivityCounters,
    /// When a scan last found a burst of reading.
    pub burst_at: Option<Instant>,
    /// The process's byte count just before the descriptors were listed.
    pub bytes_before_listing: u64,
    /// Kept only while it has a restricted file.
    pub stat: Option<Box<Stat>>,
    /// What its living threads had read just before `counters` were sampled. Kept only once it has
    /// also had a child.
    pub thread_bytes: Option<u64>,
}

impl WatchedProcess {
    pub fn new(stat: &Stat, inherited: InheritedState, is_first: bool, now: Instant) -> Self {
        let pid = stat.pid.cast_unsigned();
        Self {
            pid,
            started: stat.starttime,
            found: now,
            initial_rss: stat.rss,
            is_first,
            has_had_children: stat.cminflt != 0,
            thread: Thread(pid),
            activity: ProcessActivity::new(pid, now),
            fds: ProcessFds::default(),
            inherited,
            suspicion: Suspicion::default(),
            behaviour: Behaviour::default(),
            may_retain: false,
            last_scan: LastScan {
                at: now,
                counters: ActivityCounters::default(),
                burst_at: None,
                bytes_before_listing: 0,
                stat: None,
                thread_bytes: None,
            },
            urgency: Urgency::Awake,
            walk: None,
        }
    }

    /// `None` once it has exited, even if its pid has been reused.
    pub fn stat(&self) -> Option<Stat> {
        tree::stat_of(self.pid.cast_signed(), self.started)
    }

    /// Has it polled at every tick again. `None` once it has exited.
    pub fn wake(&mut self, now: Instant) -> Option<()> {
        // A thread that calls `execve` takes over the first thread's id, and loses its own.
        self.thread = match self.stat()?.state {
            'Z' => *Thread(self.pid).threads().last()?,
            _ => Thread(self.pid),
        };
        self.activity.wake(self.thread, now);
        Some(())
    }

    /// Whether it has run since the last scan, and so may have begun to wait on a device.
    pub fn has_run_since_scan(&self) -> bool {
        self.activity.counters.cpu != self.last_scan.counters.cpu
    }

    /// Notes that it has a new child, and returns what that inherits.
    pub fn add_child(&mut self, run: &CompiledRun) -> InheritedState {
        self.has_had_children = true;
        self.note_executable(run);
        InheritedState {
            parent_started: self.started,
            tool_call: ToolCall::of_child(self),
            ..self.inherited.clone()
        }
    }

    /// Notes the program that it runs now, if a policy excludes that program.
    pub fn note_executable(&mut self, run: &CompiledRun) {
        if run.selects_executables()
            && let Ok(process) = Process::new(self.pid.cast_signed())
        {
            let wanted: HashSet<_> = run.selector_keys().collect();
            let mut keys = invocation::selector_keys(&process, &wanted);
            keys.retain(|key| !self.inherited.executables.contains(key));
            if !keys.is_empty() {
                self.inherited.executables.extend(keys);
                self.fds = ProcessFds::default();
            }
        }
    }

    /// Traces and interrupts one of its threads. `ESRCH` if that has exited.
    pub fn seize(&self, thread: Thread, context: &mut WatchContext) -> io::Result<()> {
        // Ids are reused, and a thread outside the run must never be seized.
        if thread.tgid().ok() != Some(self.pid) || self.stat().is_none() {
            return Err(rustix::io::Errno::SRCH.into());
        }
        context.tracer.seize(self.pid, thread)
    }

    /// Returns whether the signal was sent.
    pub fn kill(&self) -> bool {
        tree::send_signal(self.pid.cast_signed(), self.started, Signal::KILL).is_some()
    }
}
