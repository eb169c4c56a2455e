//! `out-of-memory`: stops the process of the run that is about to use up the last of the memory.
//!
//! A tool is killed. A process that may be the agent has its reads failed first, and is killed only
//! if it goes on growing into the reserve. Its reads are failed at [`Severity::Early`] if those that
//! have returned do not account for its memory, since it may then be inside one long `read`.
//!
//! A process is stopped one severity later while a file's own rule is about to refuse it: a tool
//! that reads an endless device, or an agent that reads one or `/proc/PID/mem`.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::Path,
    time::{Duration, Instant},
};

use guard_events::model::{Event, Resource};
use guard_harm::{Culprit, ProcessSizes, Severity, Shortage, ShortageMonitor, ShortageQuery};
use guard_linux::thread::Thread;
use guard_policy::model::Condition;

use super::{Processes, applied_rule::AppliedRule, capture, endless_device, program};
use crate::{
    common::streamable_fds,
    watch::{context::WatchContext, process::WatchedProcess, reader_threads},
};

/// A thread that has read less in all its life, and is not running, is not the one that fills memory.
const READER: u64 = 1 << 20;
/// While no pool falls, sampling takes at most a core divided by this, unless it gets too rare.
const CPU_DIVISOR: u32 = 25;
const MAX_CALM_GAP: Duration = Duration::from_millis(20);
/// In bytes a second: about twice as fast as one `read` of `/dev/zero` fills ordinary pages.
const FILL_RATE: f64 = 8e9;
/// One late poll widens the margin for about this long.
const LATENESS_MEMORY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct MemoryRule {
    monitor: ShortageMonitor,
    next_sample: Option<Instant>,
    /// The last poll asked to be followed at `next_sample`.
    is_scheduled: bool,
    /// The most that a recent sample was late by, and when.
    lateness: Option<(Duration, Instant)>,
    /// Whether a pool was nearly out at the last sample.
    was_near: bool,
    /// What the tightest pool had above its reserve then.
    spare: Option<u64>,
}

#[derive(Default)]
pub struct MemoryUse {
    /// Its size, and its CPU time then. It cannot grow without running.
    last: Option<(u64, Duration)>,
    /// Its size when it was first spared in this shortage, or last had a read failed.
    size_at_warning: Option<u64>,
    /// It has been killed or reported, or no rule applies to it. It then counts as an outsider.
    pub is_dealt_with: bool,
}

impl MemoryRule {
    /// Returns when to call it next. That is never, while the whole run sleeps.
    pub fn poll(
        &mut self,
        processes: &mut Processes,
        context: &mut WatchContext,
        is_awake: bool,
        now: Instant,
    ) -> Option<Instant> {
        let is_awake = is_awake && context.may_have(|it| it == Condition::OutOfMemory);
        let was_scheduled = std::mem::replace(&mut self.is_scheduled, is_awake);
        if is_awake && self.next_sample.is_none_or(|at| now >= at) {
            self.lateness
                .take_if(|(_, at)| now >= *at + LATENESS_MEMORY);
            if let Some(due) = self.next_sample.filter(|_| was_scheduled) {
                self.lateness = self.lateness.max(Some((now - due, now)));
            }
            let gap = self.sample(processes, context, now);
            self.next_sample = gap.map(|gap| Instant::now() + gap);
        }
        self.next_sample.filter(|_| is_awake)
    }

    pub fn time_to_fill(&self) -> Option<Duration> {
        Some(Duration::from_secs_f64(self.spare? as f64 / FILL_RATE).max(MAX_CALM_GAP))
    }

    fn sample(
        &mut self,
        processes: &mut Processes,
        context: &mut WatchContext,
        now: Instant,
    ) -> Option<Duration> {
        for process in processes.values_mut().filter(|it| it.activity.is_awake()) {
            if process.behaviour.interception.take_failure() {
                process.behaviour.memory.size_at_warning = Some(size_of(process));
                self.monitor.start_afresh();
            }
        }
        // A tool that has a cgroup of its own can fill that without harm to the agent.
        let oldest = processes.values().min_by_key(|it| (it.started, it.pid))?;
        let query = ShortageQuery {
            anchor: oldest.thread,
            reserve: context.run.reserve(),
            lateness: self.lateness.map_or(Duration::ZERO, |it| it.0),
        };
        let shortages = (self.monitor).update(&query, &context.resources, || sizes(processes));
        let mut gap = shortages.iter().map(|it| it.gap).min()?;
        if shortages.iter().all(|it| it.is_calm) {
            gap = gap.max((CPU_DIVISOR * now.elapsed()).min(MAX_CALM_GAP));
        }
        let tightest = shortages.iter().min_by_key(|it| it.spare())?;
        self.spare = Some(tightest.spare());
        let is_near = shortages.iter().any(|it| it.is_near);
        if std::mem::replace(&mut self.was_near, is_near) && !is_near {
            (processes.values_mut()).for_each(|it| it.behaviour.memory.size_at_warning = None);
        }
        for shortage in &shortages {
            if let Some(culprit) = shortage.culprit
                && let Some(process) = processes.get_mut(&culprit.pid)
                && is_in(process.thread, shortage)
                && stop(process, culprit, shortage, context, now) == Some(true)
            {
                self.monitor.start_afresh();
                return Some(gap);
            }
        }
        gap = gap.min(capture::check(processes, tightest, context).unwrap_or(gap));
        Some(gap)
    }
}

fn sizes(processes: &mut Processes) -> ProcessSizes {
    let ours = (processes.values_mut())
        .filter(|it| it.inherited.nested_keeper.is_none() && !it.behaviour.memory.is_dealt_with);
    ours.map(|it| (it.pid, size_of(it))).collect()
}

/// What killing it would free.
pub fn size_of(process: &mut WatchedProcess) -> u64 {
    let (cpu, last) = (
        process.activity.counters.cpu,
        &mut process.behaviour.memory.last,
    );
    last.take_if(|(_, then)| process.activity.is_awake() || *then != cpu);
    let read = || {
        let status = process.thread.status().ok()?;
        let more = ["RssShmem", "VmPTE"].map(|name| status.bytes(name).unwrap_or(0));
        Some(status.private_bytes() + more[0] + more[1])
    };
    last.get_or_insert_with(|| (read().unwrap_or(0), cpu)).0
}

fn is_in(process: Thread, shortage: &Shortage) -> bool {
    shortage.cgroup.as_ref().is_none_or(|limited| {
        let own = process.cgroup("memory").or_else(|| process.cgroup(""));
        own.is_some_and(|it| Path::new(OsStr::from_bytes(&it)).starts_with(limited))
    })
}

/// Returns whether the process was killed.
fn stop(
    process: &mut WatchedProcess,
    culprit: Culprit,
    shortage: &Shortage,
    context: &mut WatchContext,
    now: Instant,
) -> Option<bool> {
    let may_be_agent = process.is_first || process.has_had_children || process.behaviour.is_agent;
    if culprit.severity == Severity::Early
        && (!may_be_agent || reads_in_many_calls(process.thread, culprit))
    {
        return None;
    }
    let is_warned = process.behaviour.interception.wants_bulk_reads(now);
    let has_grown_since = (process.behaviour.memory.size_at_warning)
        .is_some_and(|then| culprit.size >= then + culprit.least_growth);
    let is_streaming = !may_be_agent && endless_device::is_open_in(process.thread);
    if is_streaming {
        (process.behaviour.memory.size_at_warning).get_or_insert(culprit.size);
    }
    let must_kill = match may_be_agent || is_streaming {
        true => culprit.severity == Severity::Last && has_grown_since,
        false => culprit.severity >= Severity::AtReserve,
    };
    let must_warn = may_be_agent && !is_warned && !is_left_to_stream_rule(process.thread, culprit);
    (must_kill || must_warn).then_some(())?;
    let Some(rule) = AppliedRule::of(Condition::OutOfMemory, process, context) else {
        process.behaviour.memory.is_dealt_with = true;
        return None;
    };
    (!rule.is_second || culprit.severity == Severity::Last).then_some(())?;
    let details = details(shortage, culprit.size);
    if !rule.is_enforced || must_kill {
        process.behaviour.memory.is_dealt_with = true;
        rule.kill(process, details);
        return Some(rule.is_enforced);
    }
    let report = move |path| {
        rule.report(|event| {
            details(event);
            event.path = path;
        });
    };
    (process.behaviour.interception).fail_bulk_reads(Box::new(report), now);
    for thread in process.thread.threads().into_iter().filter(may_be_reading) {
        // Seizing does not interrupt a thread that a file's rule has traced already.
        let interception = &mut process.behaviour.interception;
        (context.tracer).abort_read(thread, |call| interception.judge_running(call, now));
        let _ = process.seize(thread, context);
    }
    // Measured anew, since what it took before it was interrupted is no reason to kill it.
    let size = size_of(process);
    process.behaviour.memory.size_at_warning.get_or_insert(size);
    Some(false)
}

/// A stream's rule judges between two reads, so it cannot help where one long `read` has brought
/// most of the memory.
fn is_left_to_stream_rule(agent: Thread, culprit: Culprit) -> bool {
    culprit.severity == Severity::Near
        && reads_in_many_calls(agent, culprit)
        && has_input_with_memory_limit(agent, culprit.size)
}

/// A debugger may hold `/proc/PID/mem` open while it reads a file that can account for its `size`.
fn has_input_with_memory_limit(process: Thread, size: u64) -> bool {
    let inputs = streamable_fds(process);
    let is_large = |&fd: &u32| process.fd_stat(fd).is_ok_and(|it| it.size >= size / 2);
    endless_device::input_among(process, &inputs).is_some()
        || inputs.iter().any(|&fd| process.fd_is_proc_mem(fd)) && !inputs.iter().any(is_large)
}

/// Whether reads that have returned can account for most of its memory.
fn reads_in_many_calls(process: Thread, culprit: Culprit) -> bool {
    reader_threads::bytes_read_by_all(process) >= culprit.size / 2
}

/// The bytes of one long `read` are counted only when it returns.
fn may_be_reading(thread: &Thread) -> bool {
    reader_threads::bytes_read_by(*thread) >= Some(READER)
        || reader_threads::stat_of(*thread).is_some_and(|it| matches!(it.state, 'R' | 'D'))
}

pub fn details(shortage: &Shortage, bytes: u64) -> impl Fn(&mut Event) + Send + use<> {
    let place = shortage.cgroup.as_deref().map(program::text);
    let (left, rate) = (shortage.left, shortage.rate);
    move |event| {
        (event.resource, event.place) = (Some(Resource::Memory), place.clone());
        (event.bytes, event.left, event.rate) = (Some(bytes), Some(left), Some(rate));
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::Read,
        process::{Command, Stdio},
    };

    use super::*;

    #[test]
    fn only_the_input_that_can_have_filled_memory_counts() {
        const SIZE: u64 = 400 << 20;
        let file = tempfile::NamedTempFile::new().unwrap();
        for (other, file_size, has_limit) in [
            ("/proc/self/mem", 1 << 20, true),
            ("/proc/self/mem", SIZE, false),
            ("/proc/self/maps", 0, false),
        ] {
            file.as_file().set_len(file_size).unwrap();
            let mut shell = Command::new("sh")
                .args(["-c", r#"exec 3<"$0" 4<"$1"; echo; read line"#, other])
                .arg(file.path())
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            (shell.stdout.take().unwrap().read_exact(&mut [0])).unwrap();
            let found = has_input_with_memory_limit(Thread(shell.id()), SIZE);
            shell.wait().unwrap();
            assert_eq!(found, has_limit, "{other}, {file_size}");
        }
    }
}
