//! One process of a run: when its descriptors are worth a look, and what that look finds.

use std::{
    collections::HashSet,
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, Instant},
};

use guard_common::matcher::table::header;
use guard_harm::Resources;
use guard_linux::{host::monotonic_ns, invocation, thread::Thread, tree};
use procfs::process::{Process, Stat};

use super::{
    activity::{Activity, Counters},
    descriptors,
    descriptors::{Descriptors, Holder},
    estimate::Interval,
    readers,
    ruled_file::Info,
    suspect::Suspicion,
    tracer::Tracer,
    witness::Witness,
};
use crate::common::{Run, lock};

/// Having read this much is reason for a scan.
const WORTH_A_SCAN: u64 = 256 << 10;
/// A scan costs about 3 µs for each descriptor, and may take a twentieth of the time,
/// unless this much has been read meanwhile.
const GAP_PER_DESCRIPTOR: Duration = Duration::from_micros(60);
const MAX_UNSCANNED: u64 = 256 << 20;
/// A process that only runs may be splicing, or have a thread that waits on a device.
/// It is scanned this often, and more often while it is young.
const LONGEST_GAP: Duration = Duration::from_millis(100);
/// After this much between two scans, the file may have been closed just then, and be open again soon.
const GULP: u64 = 16 << 20;
/// Two files of one name are steps of a walk if they are seen within this time.
const LONGEST_STEP: Duration = Duration::from_secs(1);

/// What the members of a run share.
pub struct Context {
    pub run: Arc<Run>,
    pub resources: Resources,
    pub witness: Witness,
    pub tracer: Tracer,
    /// The devices on the stdio that the run was given.
    pub inherited_devices: Vec<u64>,
    /// The descriptors whose every read another engine judges.
    pub spared: Vec<RangeInclusive<u32>>,
}

/// How soon a member needs its next look.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Asleep,
    Awake,
    /// It is streaming a ruled file.
    Streaming,
    /// It seems to be, and one more look will tell.
    Unconfirmed,
}

/// What a process passes on to its children.
#[derive(Clone, Default)]
pub struct Heritage {
    /// The keys of the selected programs that it has run.
    pub executables: Vec<u64>,
    /// The keeper of a nested run that enforces our policies on it, in our place.
    pub nested_keeper: Option<u32>,
    /// When the parent started, or 0 if that is no member.
    pub parent_started: u64,
}

pub struct Member {
    pub pid: u32,
    /// In clock ticks.
    pub started: u64,
    /// Its pages when it was found.
    first_resident: u64,
    /// It is the command, or the process that was attached to.
    pub is_first: bool,
    pub has_had_children: bool,
    /// A thread through which `/proc` shows the process. Its first may have ended.
    pub view: Thread,
    pub activity: Activity,
    pub descriptors: Descriptors,
    pub heritage: Heritage,
    pub suspicion: Suspicion,
    /// The last scan has found a ruled file, and that it keeps what it reads.
    pub is_hoarding: bool,
    found: Instant,
    scan: Scan,
    urgency: Urgency,
    /// The name of the latest new file, when it was seen, and what has been read since from no ruled file.
    walk: Option<(Vec<u8>, Instant, u64)>,
}

/// How things stood at the last scan.
struct Scan {
    at: Instant,
    counters: Counters,
    /// When one last found that it had taken a [`GULP`].
    gulped: Option<Instant>,
    /// The count of bytes just before the descriptors were listed.
    bytes_before: u64,
    /// Only while it has a ruled file.
    stat: Option<Box<Stat>>,
    /// What its living threads had read; only once it has reaped a child too.
    own_bytes: Option<u64>,
}

impl Member {
    pub fn new(stat: &Stat, heritage: Heritage, is_first: bool, now: Instant) -> Self {
        let pid = stat.pid.cast_unsigned();
        Self {
            pid,
            started: stat.starttime,
            first_resident: stat.rss,
            is_first,
            has_had_children: stat.cminflt != 0,
            view: Thread(pid),
            activity: Activity::new(pid, now),
            descriptors: Descriptors::default(),
            heritage,
            suspicion: Suspicion::default(),
            is_hoarding: false,
            found: now,
            scan: Scan {
                at: now,
                counters: Counters::default(),
                gulped: None,
                bytes_before: 0,
                stat: None,
                own_bytes: None,
            },
            urgency: Urgency::Awake,
            walk: None,
        }
    }

    pub fn is(&self, stat: &Stat) -> bool {
        stat.starttime == self.started
    }

    /// `None` once it has ended, even if another has its id now.
    pub fn stat(&self) -> Option<Stat> {
        tree::living(self.pid.cast_signed()).filter(|stat| self.is(stat))
    }

    /// Whether it is alive, and we may not look into it.
    pub fn is_out_of_sight(&self) -> bool {
        self.view.io().is_err() && self.stat().is_some()
    }

    /// Has it sampled at each tick again. `None` once it has ended.
    pub fn wake(&mut self, now: Instant) -> Option<()> {
        if self.stat()?.state == 'Z' {
            self.view = *Thread(self.pid).threads().last()?;
        }
        self.activity.wake(self.view, now);
        Some(())
    }

    /// Notes that it has a new child.
    pub fn bequeath(&mut self, run: &Run) -> Heritage {
        self.has_had_children = true;
        self.note_program(run);
        Heritage {
            parent_started: self.started,
            ..self.heritage.clone()
        }
    }

    /// Notes the program that it runs now, if a policy excludes that.
    fn note_program(&mut self, run: &Run) {
        if run.selects(header::SELECTS_EXECUTABLES)
            && let Ok(process) = Process::new(self.pid.cast_signed())
        {
            let wanted: HashSet<_> = run.selectors().collect();
            let mut keys = invocation::keys_of(&process, &wanted);
            keys.retain(|key| !self.heritage.executables.contains(key));
            if !keys.is_empty() {
                self.heritage.executables.extend(keys);
                self.descriptors = Descriptors::default();
            }
        }
    }

    /// Leaves bytes that a trace has seen out of the next estimate.
    pub fn account_for(&mut self, bytes: u64) {
        self.scan.counters.bytes += bytes;
    }

    /// Brings the estimates up to date, now that a thread has stopped.
    pub fn catch_up(&mut self, context: &mut Context) {
        let now = Instant::now();
        if self.activity.sample(now) == Some(true) {
            self.scan(context, now);
        }
    }

    /// `None` once it has ended.
    pub fn look(
        &mut self,
        context: &mut Context,
        has_timers: bool,
        now: Instant,
    ) -> Option<Urgency> {
        let is_whole = self.activity.sample(now)?;
        let is_drowsy = self.activity.is_drowsy(now);
        if self.is_scan_due(is_drowsy, now) && (self.scan(context, now).is_none() || !is_whole) {
            // Its first thread has ended, or its rights have changed.
            self.urgency = Urgency::Awake;
            if !is_drowsy {
                self.wake(now)?;
            }
        }
        if is_drowsy {
            self.activity.sleep(has_timers);
            self.urgency = Urgency::Awake;
            return Some(Urgency::Asleep);
        }
        Some(self.urgency)
    }

    /// Whether it has run since the last scan, and so may have begun to wait on a device.
    pub fn is_unscanned(&self) -> bool {
        self.activity.counters.cpu != self.scan.counters.cpu
    }

    pub fn is_scan_due(&self, is_drowsy: bool, now: Instant) -> bool {
        let (counters, elapsed) = (
            self.activity.counters,
            now.saturating_duration_since(self.scan.at),
        );
        let read = counters.bytes.saturating_sub(self.scan.counters.bytes);
        let least_gap = GAP_PER_DESCRIPTOR * self.descriptors.count;
        if self.urgency == Urgency::Unconfirmed || read >= MAX_UNSCANNED {
            true
        } else if read >= WORTH_A_SCAN || self.urgency == Urgency::Streaming && read != 0 {
            is_drowsy || elapsed >= least_gap
        } else {
            let longest_gap = match self.urgency {
                Urgency::Streaming => Duration::ZERO,
                _ if self.scan.gulped.is_some_and(|at| now < at + LONGEST_STEP) => LONGEST_GAP / 10,
                _ => LONGEST_GAP.min(self.scan.at - self.found + LONGEST_GAP / 3),
            };
            self.is_unscanned() && elapsed >= longest_gap.max(4 * least_gap)
        }
    }

    fn scan(&mut self, context: &mut Context, now: Instant) -> Option<()> {
        self.note_program(&context.run);
        let unlisted_since =
            std::mem::replace(&mut self.scan.bytes_before, self.activity.counters.bytes);
        let holder = Holder::new(context, self.view, &self.heritage.executables);
        let ruled = self.descriptors.scan(holder);
        // Every byte that a position shows must be in the counter.
        if ruled.as_ref().is_ok_and(|it| !it.is_empty()) {
            self.activity.sample(now);
        }
        let (before, mut after) = (self.scan.counters, self.activity.counters);
        let traced = context.tracer.uncounted(self.pid);
        after.bytes = after.bytes.saturating_sub(traced).max(before.bytes);
        (self.scan.at, self.scan.counters) = (now, after);
        let mut interval = Interval {
            bytes: after.bytes - before.bytes,
            calls: after.calls.saturating_sub(before.calls),
            ..Interval::default()
        };
        if interval.bytes >= GULP {
            self.scan.gulped = Some(now);
        }
        let ruled = ruled.ok()?;
        let (previous, was) = (self.scan.stat.take(), self.urgency);
        self.urgency = Urgency::Awake;
        if let Some((_, _, bytes)) = &mut self.walk {
            *bytes += interval.bytes;
        }
        if ruled.is_empty() {
            return (self.descriptors.count != 0).then_some(());
        }
        let stat = self.scan.stat.insert(Box::new(self.stat()?));
        self.has_had_children |= stat.cminflt != 0;
        let grown = stat.rss.saturating_sub(self.first_resident) * procfs::page_size();
        self.is_hoarding = interval.bytes >= WORTH_A_SCAN && grown >= after.bytes / 2;
        let own_bytes = (stat.cminflt != 0).then(|| readers::bytes_read_by_threads(self.view));
        let own_before = std::mem::replace(&mut self.scan.own_bytes, own_bytes);
        if let Some(previous) = previous {
            // It has reaped a child, whose reads have been added to its own.
            if stat.cminflt != previous.cminflt {
                let own = own_bytes
                    .zip(own_before)
                    .map(|(now, then)| now.saturating_sub(then));
                interval.bytes = interval.bytes.min(own.unwrap_or(MAX_UNSCANNED));
            }
            // A trace shows every call, and takes time in the kernel itself.
            if context.tracer.process_of(self.view).is_none() {
                interval.silent = silent_time(interval, &previous, stat, self.view);
            }
        }
        let since_unlisted = Interval {
            bytes: after.bytes.saturating_sub(unlisted_since),
            ..interval
        };
        for (number, info, is_new) in ruled {
            let interval = if is_new { since_unlisted } else { interval };
            let urgency = self.follow(context, (number, info, is_new), interval, now);
            // Only a first sight, or a first finding, earns a look ahead of the tick.
            let most = match was {
                Urgency::Unconfirmed if urgency.is_none() => Urgency::Streaming,
                _ => Urgency::Unconfirmed,
            };
            self.urgency = self.urgency.max(urgency.unwrap_or(most));
        }
        Some(())
    }

    /// `None` for a file that is suspected on too little evidence.
    fn follow(
        &mut self,
        context: &mut Context,
        (number, info, is_new): (u32, Info, bool),
        interval: Interval,
        now: Instant,
    ) -> Option<Urgency> {
        if is_new {
            self.descriptors.get(number)?.begin(info, interval);
            self.suspicion.is_cleared = false;
        }
        let is_step = is_new && self.note_step(context, number, now);
        let file = self.descriptors.get(number)?;
        let since = if is_new {
            Interval::default()
        } else {
            interval
        };
        let delivered = file.follow(self.view, number, info, since, &mut context.witness);
        let is_doubtful =
            is_new && (file.estimate.awaits_witness() || file.meter.open.bytes.get() != 0);
        if let Some((_, _, bytes)) = &mut self.walk {
            *bytes = bytes.saturating_sub(delivered);
        }
        // One that has come this far from its start gives megabytes while a second look is awaited.
        let is_past_limit = is_new && file.meter.open.bytes.get() != 0 && file.is_past_limit();
        if delivered != 0 || is_step || is_past_limit {
            self.judge_stream(context, number, delivered)
                .then_some(Urgency::Streaming)
        } else {
            self.judge_wait(context, number);
            (!is_doubtful).then_some(Urgency::Awake)
        }
    }

    /// A walk may be done with each file before it is looked at twice. So what was read between
    /// the sights of two files of one name is put down to it.
    fn note_step(&mut self, context: &Context, number: u32, now: Instant) -> bool {
        let Some(file) = self.descriptors.get(number).filter(|it| it.is_walked()) else {
            return false;
        };
        let name = file.name();
        let last = self.walk.replace((name.clone(), now, 0));
        let Some((_, _, bytes)) =
            last.filter(|(last, at, _)| *last == name && now < *at + LONGEST_STEP)
        else {
            return false;
        };
        let walk = context.run.walk(&name);
        let walk = lock(&walk);
        walk.bytes.set(walk.step(monotonic_ns()) + bytes);
        bytes != 0
    }

    pub fn kill(&self) {
        tree::send(
            self.pid.cast_signed(),
            self.started,
            rustix::process::Signal::KILL,
        );
    }
}

/// The time in the kernel between two `stat`s, if that is all there is to show for it.
fn silent_time(interval: Interval, before: &Stat, after: &Stat, view: Thread) -> Duration {
    let inside = after.stime.saturating_sub(before.stime);
    let is_silent = interval.bytes == 0
        && inside > after.utime.saturating_sub(before.utime)
        // New pages show one long `read`, whose bytes will be counted when it returns.
        && (after.minflt == before.minflt || descriptors::has_ring(view));
    let tick = Duration::from_secs(1) / procfs::ticks_per_second() as u32;
    tick * if is_silent { inside as u32 } else { 0 }
}
