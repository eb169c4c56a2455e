//! The watcher's loop: keeps the list of a run's processes, and decides when to poll them.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    ops::RangeInclusive,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::{Duration, Instant},
};

use guard_engine::{Engine, Scope};
use guard_events::Sink;
use guard_linux::{
    child::WAIT_ALL, cpu_clock, ptrace, ptrace::PtraceStop, scheduler, thread::Thread, tree,
};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, wait};

use super::{
    context::{RunLookup, WatchContext},
    crowd::{MIN_CROWD, ReaderCrowd},
    fd_scan,
    process::{InheritedState, Urgency, WatchedProcess},
    process_fds::ProcessFds,
    process_rules::ProcessRules,
    process_scan::ProcessScanner,
    read_notifier::ReadNotifier,
    root::RunRoot,
    traced_calls,
    wakeups::Wakeups,
};
use crate::common::CompiledRun;

/// `pagemap` gives 5 to 9 GB/s, so a stream is found within 20 to 40 MB.
const TICK: Duration = Duration::from_millis(4);
/// Long enough for a possible stream to show that it goes on.
const SECOND_POLL: Duration = Duration::from_micros(200);
/// While the whole run sleeps, polling is needed only to find a `fork` without an `exec`.
const IDLE_TICK: Duration = Duration::from_millis(70);
/// One new process makes another likely, so the fast ticks go on for this long.
const AFTER_A_START: Duration = Duration::from_millis(50);
/// A process that starts after this long without one is a new command, and not a step of a build.
const NEW_COMMAND_GAP: Duration = Duration::from_millis(250);
/// The longest between two sweeps, which read sleeping processes' CPU clocks. A timer misses work
/// between scheduler ticks, and does not fire until its process returns from the kernel.
const MAX_SWEEP_GAP: Duration = Duration::from_secs(1);
/// A clock takes about a microsecond to read.
const SWEEP_GAP_PER_PROCESS: Duration = Duration::from_millis(1);
/// Closing inotify is slow, so it is left open for a while after its last use.
const NOTIFIER_CHECK_GAP: Duration = Duration::from_secs(1);
/// Polling takes at most a core divided by this, unless a restricted file is being streamed.
const CPU_DIVISOR: u32 = 25;

pub struct WatchEngine {
    context: WatchContext,
    root: RunRoot,
    scanner: ProcessScanner,
    processes: BTreeMap<u32, WatchedProcess>,
    /// The processes that are awake, that still need a scan, or that no timer will wake.
    to_poll: Vec<u32>,
    process_rules: ProcessRules,
    wakeups: Option<Wakeups>,
    next_poll: Instant,
    last_sweep: Instant,
    next_notifier_check: Instant,
    /// When the latest process was found, and when the latest new command was.
    last_start: Option<Instant>,
    last_command: Instant,
    /// This thread's CPU time after the last poll.
    cpu_time: Duration,
    /// Results of `wait` that have yet to be handled.
    waited: VecDeque<(Pid, WaitStatus)>,
}

impl WatchEngine {
    /// The self-test passes no `wakeups`. The engine then needs no signal to be blocked, and uses
    /// neither CPU timers nor inotify.
    pub fn new(run: Arc<CompiledRun>, root: RunRoot, wakeups: Option<Wakeups>) -> Self {
        let (now, mut notifier) = (Instant::now(), ReadNotifier::default());
        notifier.is_disabled = wakeups.is_none();
        Self {
            context: WatchContext {
                run,
                resources: Default::default(),
                notifier,
                tracer: Default::default(),
                ignored_fds: Vec::new(),
                watches_files: true,
                nested_runs: None,
                inherited_devices: root.inherited_devices(),
            },
            scanner: ProcessScanner::new(matches!(root, RunRoot::Descendants)),
            root,
            processes: BTreeMap::new(),
            to_poll: Vec::new(),
            process_rules: ProcessRules::default(),
            wakeups,
            next_poll: now,
            last_sweep: now,
            next_notifier_check: now + NOTIFIER_CHECK_GAP,
            last_start: None,
            last_command: now,
            cpu_time: Duration::MAX,
            waited: VecDeque::new(),
        }
    }

    /// Leaves these descriptors to the seccomp engine, which also knows of any nested runs.
    pub fn work_with_seccomp(&mut self, fds: Vec<RangeInclusive<u32>>, nested_runs: RunLookup) {
        (self.context.ignored_fds, self.context.nested_runs) = (fds, Some(nested_runs));
    }

    /// Leaves all files to an eBPF engine.
    pub fn ignore_files(&mut self) {
        self.context.watches_files = false;
    }

    fn has_work(&self) -> bool {
        self.context.watches_files || self.context.may_have(|_| true)
    }

    /// Each open file is looked up again, and counted afresh.
    pub fn replace_run(&mut self, run: Arc<CompiledRun>) {
        self.context.run = run;
        let now = Instant::now();
        for process in self.processes.values_mut() {
            process.fds = ProcessFds::default();
            process.behaviour.judge_afresh();
            process.wake(now);
        }
        self.to_poll = self.processes.keys().copied().collect();
    }

    pub fn poll(&mut self) {
        let now = Instant::now();
        self.add_new_processes(now);
        if now >= self.next_sweep() {
            self.sweep(now);
        }
        if now >= self.next_notifier_check {
            self.close_unused_notifier(now);
        }
        let mut urgency = Urgency::Asleep;
        for pid in mem::take(&mut self.to_poll) {
            match self.poll_process(pid, now) {
                Some(its) => urgency = urgency.max(its),
                None => _ = self.processes.remove(&pid),
            }
            self.seize_crowd_around(pid);
        }
        if self.last_start.is_some_and(|at| now < at + AFTER_A_START) {
            urgency = urgency.max(Urgency::Awake);
        }
        let (is_awake, context) = (urgency != Urgency::Asleep, &mut self.context);
        let for_rules = (context.may_have(|_| true)).then(|| {
            self.process_rules
                .poll(&mut self.processes, context, is_awake, Instant::now())
        });
        let for_files = (now + self.delay(urgency, now)).min(self.next_sweep());
        self.next_poll = for_rules
            .flatten()
            .map_or(for_files, |it| it.min(for_files));
    }

    /// `None` once the process has exited.
    fn poll_process(&mut self, pid: u32, now: Instant) -> Option<Urgency> {
        let process = self.processes.get_mut(&pid)?;
        if process.inherited.nested_keeper.is_some() {
            process.stat()?;
            process.activity.sleep(false);
            return Some(Urgency::Asleep);
        }
        if !process.activity.is_awake()
            && (process.activity.has_run() || fd_scan::is_due(process, false, now))
        {
            process.wake(now)?;
        }
        let urgency = match process.activity.is_awake() {
            true => fd_scan::poll(process, &mut self.context, self.wakeups.is_some(), now)?,
            false => Urgency::Asleep,
        };
        if !process.activity.has_timer() || process.has_run_since_scan() {
            self.to_poll.push(pid);
        }
        Some(urgency)
    }

    /// `pid` has just been polled.
    fn seize_crowd_around(&mut self, pid: u32) {
        let process = self.processes.get_mut(&pid);
        if process.is_some_and(|it| mem::take(&mut it.may_retain))
            && let Some(crowd) = ReaderCrowd::around(pid, &self.processes, &self.context)
        {
            // Seizing the known processes first frees the CPU for finding the rest.
            crowd.seize(&mut self.processes, &mut self.context);
            self.add_new_processes(Instant::now());
            crowd.seize(&mut self.processes, &mut self.context);
        }
    }

    /// How long to wait before the next poll.
    fn delay(&mut self, urgency: Urgency, now: Instant) -> Duration {
        let cpu_time = cpu_clock::of_this_thread();
        let cost = cpu_time.saturating_sub(mem::replace(&mut self.cpu_time, cpu_time));
        match urgency {
            Urgency::Unconfirmed => cost + SECOND_POLL,
            Urgency::Streaming => TICK.max(2 * cost).min(IDLE_TICK),
            Urgency::Awake if !self.context.watches_files => IDLE_TICK,
            // A new command may stream from its start, and the first polls of it are slow.
            Urgency::Awake if now < self.last_command + 2 * TICK => TICK / 2,
            // With few processes, one costly poll, as of a new process, must not delay the next.
            Urgency::Awake if self.to_poll.len() < CPU_DIVISOR as usize => TICK,
            Urgency::Awake => (CPU_DIVISOR * cost).clamp(TICK, IDLE_TICK),
            Urgency::Asleep => {
                self.wakeups.iter_mut().for_each(|it| it.arm_dnotify(now));
                IDLE_TICK
            }
        }
    }

    fn add_new_processes(&mut self, now: Instant) {
        let mut pids = self.scanner.new_pids(now);
        // Parents are read first, so a child whose parent has exited shows its new parent.
        pids.sort_unstable();
        let mut found = Vec::new();
        for pid in pids {
            let mut next = tree::live_stat(pid.cast_signed());
            // The scanner may have missed a parent that was slow to appear in `/proc`.
            while let Some(stat) = next {
                let is_missing = self.scanner.mark_seen(stat.ppid.cast_unsigned());
                next = is_missing.then(|| tree::live_stat(stat.ppid)).flatten();
                found.push(stat);
            }
        }
        // Parents first. Within one clock tick the pids give the order, unless they have wrapped.
        found.sort_unstable_by_key(|it| (it.starttime, it.pid));
        for stat in found {
            let (pid, ppid) = (stat.pid.cast_unsigned(), stat.ppid.cast_unsigned());
            let known_start = self.processes.get(&pid).map(|it| it.started);
            if pid == std::process::id() || known_start == Some(stat.starttime) {
                continue;
            }
            self.processes.remove(&pid);
            let inherited = match self.processes.get_mut(&ppid) {
                Some(parent) if parent.stat().is_some() => parent.add_child(&self.context.run),
                // Its parent has just exited, so it is read again once it has a new one.
                Some(_) => {
                    self.scanner.retry(vec![pid], now);
                    self.processes.remove(&ppid);
                    continue;
                }
                None if self.root.contains(&stat) => InheritedState::default(),
                None => continue,
            };
            self.root.mark(&stat);
            let is_first = self.root.is_first(&stat, self.last_start.is_none());
            let process = WatchedProcess::new(&stat, inherited, is_first, now);
            self.processes.insert(pid, process);
            self.schedule_poll(pid);
            if (self.last_start.replace(now)).is_none_or(|at| now > at + NEW_COMMAND_GAP) {
                self.last_command = now;
            }
            if self.processes.len() == MIN_CROWD {
                // Done in advance, since a crowd of readers would leave no time for it.
                self.context.resources.find_cgroups();
            }
            self.wakeups.iter_mut().for_each(|it| it.reset_budget(now));
        }
    }

    fn schedule_poll(&mut self, pid: u32) {
        if !self.to_poll.contains(&pid) {
            self.to_poll.push(pid);
        }
    }

    /// Soon enough to find a process that has gone from sleep straight into one huge `read`.
    fn next_sweep(&self) -> Instant {
        let gap = (self.process_rules.time_to_fill_memory()).unwrap_or(MAX_SWEEP_GAP);
        let least_gap = SWEEP_GAP_PER_PROCESS * self.processes.len() as u32;
        self.last_sweep + gap.max(least_gap).min(MAX_SWEEP_GAP)
    }

    /// Finds the sleeping processes that have run unnoticed.
    fn sweep(&mut self, now: Instant) {
        self.last_sweep = now;
        let sleeping = self.processes.values().filter(|it| !it.activity.is_awake());
        let have_run = sleeping.filter(|it| it.activity.has_run());
        let pids: Vec<_> = have_run.map(|it| it.pid).collect();
        pids.into_iter().for_each(|pid| self.schedule_poll(pid));
    }

    fn close_unused_notifier(&mut self, now: Instant) {
        self.next_notifier_check = now + NOTIFIER_CHECK_GAP;
        let mut files = self.processes.values().flat_map(|it| it.fds.files());
        if self.context.notifier.is_open() && files.all(|file| file.inotify_watch.is_none()) {
            self.context.notifier.close();
        }
    }

    pub fn is_tracing(&self) -> bool {
        self.context.tracer.thread_count() != 0
    }

    pub fn is_restarting(&self, thread: Thread) -> bool {
        self.context.tracer.is_restarting(thread)
    }

    /// Handles a thread's ptrace stop, or with `None` its exit. Returns false if the watcher does
    /// not trace the thread, or no longer needs to. The caller must then resume or detach it.
    pub fn handle_stop(&mut self, thread: Thread, stop: Option<PtraceStop>) -> bool {
        let Some(pid) = self.context.tracer.pid_of(thread) else {
            return false;
        };
        let context = &mut self.context;
        let Some(process) = self.processes.get_mut(&pid) else {
            context.tracer.forget(thread);
            return false;
        };
        // A thread that is off its CPU in the middle of a read looks idle. That read must be
        // sampled at this stop, or the stream would seem to have a gap.
        let has_woken = !process.activity.is_awake() && process.wake(Instant::now()).is_some();
        let is_kept =
            stop.is_some_and(|it| traced_calls::handle_stop(process, context, thread, it));
        if !is_kept && !context.tracer.forget(thread) {
            traced_calls::abandon_check(process, context);
        }
        if has_woken {
            self.schedule_poll(pid);
        }
        is_kept
    }

    /// Handles a result of `wait`. Returns false unless that was a stop of a traced thread.
    pub fn handle_wait_status(&mut self, child: Pid, status: WaitStatus) -> bool {
        let (thread, stop) = (Thread::from(child), PtraceStop::of(status));
        if !self.context.tracer.is_tracing(thread) || status.continued() {
            return false;
        }
        if let (false, Some(stop)) = (self.handle_stop(thread, stop), stop) {
            let _ = ptrace::detach(thread, stop);
        }
        stop.is_some()
    }

    /// `wait` always checks threads in the same order, so a busy one could starve the rest.
    /// So all that have stopped are collected at once, and then handled in turn.
    fn wait_fairly(
        &mut self,
        options: WaitOptions,
    ) -> rustix::io::Result<Option<(Pid, WaitStatus)>> {
        if self.waited.is_empty() {
            self.waited.extend(wait(options | WAIT_ALL)?);
            let more = || wait(options | WaitOptions::NOHANG | WAIT_ALL).ok()?;
            let others = self.context.tracer.thread_count().saturating_sub(1);
            self.waited.extend(std::iter::from_fn(more).take(others));
        }
        Ok(self.waited.pop_front())
    }
}

impl Engine for WatchEngine {
    fn reload(&mut self, scope: Scope) -> anyhow::Result<()> {
        self.replace_run(self.context.run.reloaded(scope)?.into());
        Ok(())
    }

    fn on_command_start(&mut self, _command: Pid) {
        scheduler::request_short_slice();
    }

    fn events(&self) -> Option<BorrowedFd<'_>> {
        self.wakeups.as_ref().map(|it| it.signals.as_fd())
    }

    fn deadline(&self) -> Option<Instant> {
        self.has_work().then_some(self.next_poll)
    }

    fn pump(&mut self, is_readable: bool, sink: &mut dyn Sink) {
        let now = Instant::now();
        if let Some(wakeups) = self.wakeups.as_mut().filter(|_| is_readable) {
            let pids = wakeups.drain(now);
            pids.into_iter().for_each(|pid| self.schedule_poll(pid));
        }
        if is_readable || self.deadline().is_some_and(|it| now >= it) {
            self.poll();
        }
        self.context.run.events.pump(sink);
    }

    fn flush(&mut self, sink: &mut dyn Sink) {
        // Dropping a process that has exited reports the totals of its audited files.
        (self.processes).retain(|_, it| it.fds.files().next().is_none() || it.stat().is_some());
        ProcessRules::flush(&mut self.processes, Instant::now());
        self.context.run.events.flush(sink);
    }

    fn reap(&mut self, options: WaitOptions) -> rustix::io::Result<Option<(Pid, WaitStatus)>> {
        let is_nonblocking = options.contains(WaitOptions::NOHANG);
        while let Some((child, status)) = self.wait_fairly(options)? {
            if !self.handle_wait_status(child, status) {
                return Ok(Some((child, status)));
            }
            // With many traced threads, one is always stopped. So return when a poll is overdue,
            // and raise `SIGCHLD` so that the caller comes back for the rest.
            if is_nonblocking && self.waited.is_empty() && Instant::now() >= self.next_poll + TICK {
                return kill_process(getpid(), Signal::CHILD).map(|()| None);
            }
        }
        Ok(None)
    }

    fn delegate_to(&mut self, keeper: u32) -> bool {
        self.add_new_processes(Instant::now());
        let process = self.processes.get_mut(&keeper);
        (process.map(|it| it.inherited.nested_keeper = Some(keeper))).is_some()
    }

    fn end_delegation(&mut self, keeper: u32) {
        for process in self.processes.values_mut() {
            if process.inherited.nested_keeper == Some(keeper) {
                process.inherited.nested_keeper = None;
                self.to_poll.push(process.pid);
            }
        }
        self.to_poll.sort_unstable();
        self.to_poll.dedup();
    }

    fn note_agent(&mut self, pid: u32) {
        self.add_new_processes(Instant::now());
        (self.processes.get_mut(&pid).into_iter()).for_each(|it| it.behaviour.is_agent = true);
    }

    fn processes(&self) -> Option<Vec<u32>> {
        let living = self.processes.values().filter(|it| it.stat().is_some());
        Some(living.map(|it| it.pid).collect())
    }

    fn is_modifying_call(&self) -> bool {
        self.context.tracer.is_modifying_call()
    }

    fn has_no_processes(&self) -> bool {
        self.processes.is_empty()
    }

    fn unreadable_processes(&self) -> usize {
        let unreadable = self.processes.values().filter(|it| it.thread.io().is_err());
        unreadable.filter(|it| it.stat().is_some()).count()
    }

    fn is_slow_to_unload(&self) -> bool {
        self.context.notifier.is_open()
    }
}

#[cfg(test)]
mod tests;
