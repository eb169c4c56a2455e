//! Keeps the list of a run's processes, and decides when to look at them.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::RangeInclusive,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::{Duration, Instant},
};

use guard_engine::Engine;
use guard_events::Sink;
use guard_linux::{
    child::ANY_KIND, cpu_clock, ptrace, ptrace::Stop, scheduler, thread::Thread, tree,
};
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use super::{
    alarms::Alarms,
    census::Census,
    member::{Context, Heritage, Member, Urgency},
    roots::Root,
    stampede::{LEAST_CROWD, Stampede},
    tracer,
    witness::Witness,
};
use crate::common::Run;

/// `pagemap` gives up to 5 GB/s, so a stream is found within about 20 MB.
const TICK: Duration = Duration::from_millis(4);
/// Time enough for a stream to show that it goes on.
const SECOND_LOOK: Duration = Duration::from_micros(200);
/// While every member sleeps, only a `fork` without an `exec` can go unannounced.
const IDLE_TICK: Duration = Duration::from_millis(70);
/// One new process makes another likely, so the ticks go on for this long.
const AFTER_A_START: Duration = Duration::from_millis(50);
/// A start after this long without one is a new command, and no step of a build.
const LULL: Duration = Duration::from_millis(250);
/// How often the sleepers' clocks are read, since a timer misses a run between two scheduler ticks.
const SWEEP: Duration = Duration::from_secs(1);
/// Unless a ruled file is being streamed, looking takes at most one part in this many of a core.
const THRIFT: u32 = 25;

pub struct Watcher {
    context: Context,
    root: Root,
    census: Census,
    members: BTreeMap<u32, Member>,
    /// Those that are awake, are owed a scan, or that no timer will wake.
    polled: Vec<u32>,
    /// Without them, the caller need not block their signals.
    alarms: Option<Alarms>,
    next_look: Instant,
    next_sweep: Instant,
    /// When the latest member was found.
    grown: Option<Instant>,
    /// The same, for the first after a lull.
    commanded: Instant,
    /// This thread's CPU time after the last look.
    spent: Duration,
    /// What `wait` has said, and has yet to be dealt with.
    news: VecDeque<(Pid, WaitStatus)>,
}

impl Watcher {
    pub fn new(run: Arc<Run>, root: Root, alarms: Option<Alarms>, witness: Witness) -> Self {
        let now = Instant::now();
        Self {
            context: Context {
                run,
                resources: Default::default(),
                witness,
                tracer: Default::default(),
                spared: Vec::new(),
                inherited_devices: root.inherited_devices(),
            },
            census: Census::new(matches!(root, Root::Descendants)),
            root,
            members: BTreeMap::new(),
            polled: Vec::new(),
            alarms,
            next_look: now,
            next_sweep: now + SWEEP,
            grown: None,
            commanded: now,
            spent: Duration::MAX,
            news: VecDeque::new(),
        }
    }

    pub fn is_tracing(&self) -> bool {
        self.context.tracer.is_holding()
    }

    pub fn look(&mut self) {
        let now = Instant::now();
        self.admit_newcomers(now);
        if now >= self.next_sweep {
            self.sweep(now);
        }
        let mut urgency = Urgency::Asleep;
        for pid in std::mem::take(&mut self.polled) {
            match self.look_at(pid, now) {
                Some(its) => urgency = urgency.max(its),
                None => _ = self.members.remove(&pid),
            }
            self.head_off_stampede(pid);
        }
        if self.grown.is_some_and(|at| now < at + AFTER_A_START) {
            urgency = urgency.max(Urgency::Awake);
        }
        let pause = self.pause(urgency, now);
        self.next_look = now + pause;
    }

    /// `None` once it has ended.
    fn look_at(&mut self, pid: u32, now: Instant) -> Option<Urgency> {
        let member = self.members.get_mut(&pid)?;
        if member.heritage.nested_keeper.is_some() {
            return member
                .stat()
                .map(|_| member.activity.sleep(false))
                .map(|()| Urgency::Asleep);
        }
        if !member.activity.is_awake()
            && (member.activity.has_stirred() || member.is_scan_due(false, now))
        {
            member.wake(now)?;
        }
        let urgency = match member.activity.is_awake() {
            true => member.look(&mut self.context, self.alarms.is_some(), now)?,
            false => Urgency::Asleep,
        };
        if !member.activity.has_timer() || member.is_unscanned() {
            self.polled.push(pid);
        }
        Some(urgency)
    }

    /// `pid` has just been looked at.
    fn head_off_stampede(&mut self, pid: u32) {
        let member = self.members.get_mut(&pid);
        if member.is_some_and(|it| std::mem::take(&mut it.is_hoarding))
            && let Some(stampede) = Stampede::around(pid, &self.members, &self.context)
        {
            // Those that are known come first, which frees the CPU for finding the rest.
            stampede.hold(&mut self.members, &mut self.context);
            self.admit_newcomers(Instant::now());
            stampede.hold(&mut self.members, &mut self.context);
        }
    }

    fn pause(&mut self, urgency: Urgency, now: Instant) -> Duration {
        let spent = cpu_clock::of_this_thread();
        let cost = spent.saturating_sub(std::mem::replace(&mut self.spent, spent));
        match urgency {
            Urgency::Unconfirmed => cost + SECOND_LOOK,
            Urgency::Streaming => TICK.max(2 * cost).min(IDLE_TICK),
            // A new command may stream from its start, while the first looks at it are slow.
            Urgency::Awake if now < self.commanded + 2 * TICK => TICK / 2,
            // A single dear look, as at a new process, must not delay the next.
            Urgency::Awake if self.polled.len() < THRIFT as usize => TICK,
            Urgency::Awake => (THRIFT * cost).clamp(TICK, IDLE_TICK),
            Urgency::Asleep => {
                self.alarms
                    .iter_mut()
                    .for_each(|it| it.listen_for_starts(now));
                IDLE_TICK
            }
        }
    }

    fn admit_newcomers(&mut self, now: Instant) {
        let mut found = self.census.newcomers(now);
        // So a child is looked at after its parent, and has another by then if that has ended.
        found.sort_unstable();
        let mut newcomers = Vec::new();
        for pid in found {
            let mut next = tree::living(pid.cast_signed());
            // A parent that was slow to appear may not have been found yet.
            while let Some(stat) = next {
                let is_missing = self.census.add(stat.ppid.cast_unsigned());
                next = is_missing.then(|| tree::living(stat.ppid)).flatten();
                newcomers.push(stat);
            }
        }
        // Parents first. Those of one clock tick are out of order only where the ids have wrapped.
        newcomers.sort_unstable_by_key(|it| (it.starttime, it.pid));
        for stat in newcomers {
            let pid = stat.pid.cast_unsigned();
            if pid == std::process::id()
                || self.members.get(&pid).is_some_and(|known| known.is(&stat))
            {
                continue;
            }
            self.members.remove(&pid);
            let parent = self.members.get_mut(&stat.ppid.cast_unsigned());
            let heritage = match parent {
                Some(parent) if parent.stat().is_some() => parent.bequeath(&self.context.run),
                // It has just become an orphan.
                Some(_) => {
                    self.census.try_again(vec![pid], now);
                    self.members.remove(&stat.ppid.cast_unsigned());
                    continue;
                }
                None if self.root.has(&stat) => Heritage::default(),
                None => continue,
            };
            self.root.enrol(&stat);
            let is_first = self.root.is_first(&stat, self.grown.is_none());
            self.members
                .insert(pid, Member::new(&stat, heritage, is_first, now));
            self.poll(pid);
            if self.grown.replace(now).is_none_or(|at| now > at + LULL) {
                self.commanded = now;
            }
            if self.members.len() == LEAST_CROWD {
                // A stampede would leave no time for this.
                self.context.resources.find_cgroups();
            }
            self.alarms.iter_mut().for_each(|it| it.vindicate(now));
        }
    }

    fn poll(&mut self, pid: u32) {
        if !self.polled.contains(&pid) {
            self.polled.push(pid);
        }
    }

    fn sweep(&mut self, now: Instant) {
        self.next_sweep = now + SWEEP;
        let sleepers = self.members.values().filter(|it| !it.activity.is_awake());
        let stirred: Vec<_> = sleepers
            .filter(|it| it.activity.has_stirred())
            .map(|it| it.pid)
            .collect();
        stirred.into_iter().for_each(|pid| self.poll(pid));
        let mut files = self.members.values().flat_map(|it| it.descriptors.files());
        if self.context.witness.is_in_use() && files.all(|file| file.question.is_none()) {
            self.context.witness.dismiss();
        }
    }

    pub fn is_repairing(&self, thread: Thread) -> bool {
        self.context.tracer.is_repairing(thread)
    }

    fn is_holding(&self, thread: Thread) -> bool {
        self.context.tracer.process_of(thread).is_some()
    }

    /// Deals with a stop of a thread that it holds, or with `None` its end. Returns false if it has
    /// no more use for the thread, which the caller must then let go on.
    pub fn attend(&mut self, thread: Thread, stop: Option<Stop>) -> bool {
        let Some(process) = self.context.tracer.process_of(thread) else {
            return false;
        };
        let Some(member) = self.members.get_mut(&process) else {
            self.context.tracer.forget(thread);
            return false;
        };
        let is_kept =
            stop.is_some_and(|stop| tracer::attend(&mut self.context, member, thread, stop));
        if !is_kept && !self.context.tracer.forget(thread) {
            member.end_probation(&self.context);
        }
        is_kept
    }

    /// Deals with what `wait` has said, and returns false if that is no stop of a traced thread.
    pub fn absorb(&mut self, child: Pid, status: WaitStatus) -> bool {
        let (thread, stop) = (Thread::from(child), Stop::of(status));
        if !self.is_holding(thread) || status.continued() {
            return false;
        }
        if let (false, Some(stop)) = (self.attend(thread, stop), stop) {
            let _ = ptrace::detach(thread, stop);
        }
        stop.is_some()
    }

    /// `wait` always begins with the same thread. So all that have stopped are taken together, and each has its turn.
    fn next_news(&mut self, options: WaitOptions) -> rustix::io::Result<Option<(Pid, WaitStatus)>> {
        if self.news.is_empty() {
            self.news.extend(process::wait(options | ANY_KIND)?);
            let more = || process::wait(options | WaitOptions::NOHANG | ANY_KIND).ok()?;
            let others = self.context.tracer.count().saturating_sub(1);
            self.news.extend(std::iter::from_fn(more).take(others));
        }
        Ok(self.news.pop_front())
    }

    /// Leaves these descriptors to another engine.
    pub fn spare(&mut self, descriptors: Vec<RangeInclusive<u32>>) {
        self.context.spared = descriptors;
    }
}

impl Engine for Watcher {
    fn begin(&mut self, _command: Pid) {
        scheduler::ask_for_prompt_turns();
    }

    fn events(&self) -> Option<BorrowedFd<'_>> {
        self.alarms.as_ref().map(AsFd::as_fd)
    }

    fn deadline(&self) -> Option<Instant> {
        Some(self.next_look)
    }

    fn pump(&mut self, is_readable: bool, sink: &mut dyn Sink) {
        let now = Instant::now();
        if let Some(alarms) = self.alarms.as_mut().filter(|_| is_readable) {
            alarms
                .collect(now)
                .into_iter()
                .for_each(|pid| self.poll(pid));
        }
        if is_readable || now >= self.next_look {
            self.look();
        }
        self.context.run.journal.pump(sink);
    }

    fn flush(&mut self, sink: &mut dyn Sink) {
        // The total of an audited file is written when it is seen to be closed.
        self.members
            .retain(|_, it| it.descriptors.files().next().is_none() || it.stat().is_some());
        self.context.run.journal.flush(sink);
    }

    fn reap(&mut self, options: WaitOptions) -> rustix::io::Result<Option<(Pid, WaitStatus)>> {
        let is_polling = options.contains(WaitOptions::NOHANG);
        loop {
            let Some((child, status)) = self.next_news(options)? else {
                return Ok(None);
            };
            if !self.absorb(child, status) {
                return Ok(Some((child, status)));
            }
            // Many traced threads never leave a gap, so the rest are announced anew.
            if is_polling && self.news.is_empty() && Instant::now() >= self.next_look + TICK {
                return process::kill_process(process::getpid(), Signal::CHILD).map(|()| None);
            }
        }
    }

    fn cede(&mut self, keeper: u32) -> bool {
        self.admit_newcomers(Instant::now());
        let member = self.members.get_mut(&keeper);
        member
            .map(|it| it.heritage.nested_keeper = Some(keeper))
            .is_some()
    }

    fn reclaim(&mut self, keeper: u32) {
        for member in self.members.values_mut() {
            if member
                .heritage
                .nested_keeper
                .take_if(|it| *it == keeper)
                .is_some()
            {
                self.polled.push(member.pid);
            }
        }
        self.polled.sort_unstable();
        self.polled.dedup();
    }

    fn processes(&self) -> Option<Vec<u32>> {
        let living = self.members.values().filter(|it| it.stat().is_some());
        Some(living.map(|it| it.pid).collect())
    }

    fn is_mid_change(&self) -> bool {
        self.context.tracer.is_mid_change()
    }

    fn is_deserted(&self) -> bool {
        self.members.is_empty()
    }

    fn out_of_sight(&self) -> usize {
        self.members
            .values()
            .filter(|it| it.is_out_of_sight())
            .count()
    }

    fn is_slow_to_unload(&self) -> bool {
        self.context.witness.is_in_use()
    }
}
