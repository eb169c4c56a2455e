//! Polls one process: decides when its descriptors are worth scanning, and updates the estimates
//! of its restricted files from each scan.

use std::{
    io, mem,
    time::{Duration, Instant},
};

use guard_linux::{host::monotonic_ns, thread::Thread};
use procfs::process::Stat;

use super::{
    activity::ActivityCounters,
    context::WatchContext,
    estimate::Interval,
    process::{Urgency, WatchedProcess},
    process_fds::{FdOwner, RestrictedFd},
    reader_threads, suspect,
};
use crate::common::{has_io_uring, lock};

/// Reading this much since the last scan makes another one due.
const WORTH_A_SCAN: u64 = 256 << 10;
/// A scan costs about 3 µs for each descriptor. This gap keeps scanning to a twentieth of the
/// time, unless `MAX_UNSCANNED` bytes have been read meanwhile.
const GAP_PER_FD: Duration = Duration::from_micros(60);
const MAX_UNSCANNED: u64 = 256 << 20;
/// A process that runs but seems not to read may be splicing, or have a thread blocked on a device.
/// It is scanned this often, and more often while it is young.
const LONGEST_GAP: Duration = Duration::from_millis(100);
/// After this much between two scans, the file may have just been closed, and be reopened soon.
const BURST: u64 = 16 << 20;
/// Two files of one name are steps of a walk if they are seen within this time.
const LONGEST_STEP: Duration = Duration::from_secs(1);

/// Samples an awake process, and scans it if that is due. `None` once it has exited.
pub fn poll(
    process: &mut WatchedProcess,
    context: &mut WatchContext,
    has_timers: bool,
    now: Instant,
) -> Option<Urgency> {
    let has_io_counts = process.activity.sample(now)?;
    let is_idle = process.activity.is_idle(now);
    if is_due(process, is_idle, now) && (scan(process, context, now).is_none() || !has_io_counts) {
        // Its credentials may have changed, so `/proc` is opened again.
        process.urgency = Urgency::Awake;
        if !is_idle {
            process.wake(now)?;
        }
    }
    if is_idle {
        process.activity.sleep(has_timers);
        process.urgency = Urgency::Awake;
        return Some(Urgency::Asleep);
    }
    Some(process.urgency)
}

pub fn is_due(process: &WatchedProcess, is_idle: bool, now: Instant) -> bool {
    let (last, urgency) = (&process.last_scan, process.urgency);
    let elapsed = now.saturating_duration_since(last.at);
    let read = (process.activity.counters.bytes).saturating_sub(last.counters.bytes);
    let least_gap = GAP_PER_FD * process.fds.total;
    if urgency == Urgency::Unconfirmed || read >= MAX_UNSCANNED {
        true
    } else if read >= WORTH_A_SCAN || urgency == Urgency::Streaming && read != 0 {
        is_idle || elapsed >= least_gap
    } else {
        let longest_gap = match urgency {
            Urgency::Streaming => Duration::ZERO,
            _ if last.burst_at.is_some_and(|at| now < at + LONGEST_STEP) => LONGEST_GAP / 10,
            _ => LONGEST_GAP.min(last.at - process.found + LONGEST_GAP / 3),
        };
        process.has_run_since_scan() && elapsed >= longest_gap.max(4 * least_gap)
    }
}

/// `None` if `/proc` no longer shows the process or its descriptors.
pub fn scan(process: &mut WatchedProcess, context: &mut WatchContext, now: Instant) -> Option<()> {
    process.note_executable(&context.run);
    let ActivityCounters { bytes, cpu, .. } = process.activity.counters;
    let bytes_at_last_listing = mem::replace(&mut process.last_scan.bytes_before_listing, bytes);
    let restricted = list_restricted(process, context, now);
    let thread = process.thread;
    let thread_bytes_before = process.last_scan.thread_bytes.take();
    if restricted.as_ref().is_ok_and(|it| !it.is_empty()) {
        process.last_scan.thread_bytes =
            (process.has_had_children).then(|| reader_threads::bytes_read_by_all(thread));
        // Sampled again, so that the counter includes every byte that the positions show.
        process.activity.sample(now);
    }
    let (before, mut after) = (process.last_scan.counters, process.activity.counters);
    let traced = context.tracer.bytes_in_flight(process.pid);
    after.bytes = after.bytes.saturating_sub(traced).max(before.bytes);
    // It may have opened or closed a file since the listing, and that must earn another scan.
    after.cpu = cpu;
    (process.last_scan.at, process.last_scan.counters) = (now, after);
    let mut interval = Interval {
        bytes: after.bytes - before.bytes,
        calls: after.calls.saturating_sub(before.calls),
        ..Interval::default()
    };
    if interval.bytes >= BURST {
        process.last_scan.burst_at = Some(now);
    }
    let restricted = restricted.ok()?;
    let (previous, old_urgency) = (process.last_scan.stat.take(), process.urgency);
    process.urgency = Urgency::Awake;
    if let Some((_, _, bytes)) = &mut process.walk {
        *bytes += interval.bytes;
    }
    if restricted.is_empty() {
        return Some(());
    }
    let stat = process.last_scan.stat.insert(Box::new(process.stat()?));
    process.has_had_children |= stat.cminflt != 0;
    let grown = stat.rss.saturating_sub(process.initial_rss) * procfs::page_size();
    let feeds_a_pipe = || thread.fd_stat(1).is_ok_and(|it| it.kind.is_fifo());
    process.may_retain =
        interval.bytes >= WORTH_A_SCAN && (grown >= after.bytes / 2 || feeds_a_pipe());
    if let Some(previous) = previous {
        // It has reaped a child, so the kernel has added that child's reads to its counter.
        if stat.cminflt != previous.cminflt {
            // These two counts enclose the interval. If they fell short of it, a stream would seem
            // to have jumped.
            let since = |then| reader_threads::bytes_read_by_all(thread).saturating_sub(then);
            interval.bytes = (interval.bytes).min(thread_bytes_before.map_or(MAX_UNSCANNED, since));
        }
        // Under ptrace we see every call anyway, and the tracing itself takes kernel time.
        if !context.tracer.is_tracing(thread) {
            interval.kernel_time = unexplained_kernel_time(interval, &previous, stat, thread);
        }
    }
    let since_listing = Interval {
        bytes: after.bytes.saturating_sub(bytes_at_last_listing),
        ..interval
    };
    for found in restricted {
        let interval = if found.is_new {
            since_listing
        } else {
            interval
        };
        let urgency = update_file(process, context, found, interval, now);
        // A doubtful file earns one early poll, and not a series of them.
        let if_doubtful = match old_urgency {
            Urgency::Unconfirmed => Urgency::Streaming,
            _ => Urgency::Unconfirmed,
        };
        process.urgency = process.urgency.max(urgency.unwrap_or(if_doubtful));
    }
    Some(())
}

/// If the thread that we look through has exited, this looks through another at once. A scan that
/// saw no files would lose the bytes read until then, and the stream would look like a seek.
fn list_restricted(
    process: &mut WatchedProcess,
    context: &WatchContext,
    now: Instant,
) -> io::Result<Vec<RestrictedFd>> {
    if !context.watches_files {
        return Ok(Vec::new());
    }
    let list = |process: &mut WatchedProcess| {
        let owner = FdOwner::new(context, process.thread, &process.inherited.executables);
        process.fds.scan(owner)
    };
    let thread = process.thread;
    list(process).or_else(|error| match process.wake(now) {
        Some(()) if process.thread != thread => list(process),
        _ => Err(error),
    })
}

/// Updates one file's estimate and judges it. `None` if it is doubtful: it takes another poll to
/// tell whether the file is being streamed, or by which thread.
fn update_file(
    process: &mut WatchedProcess,
    context: &mut WatchContext,
    RestrictedFd { fd, info, is_new }: RestrictedFd,
    mut interval: Interval,
    now: Instant,
) -> Option<Urgency> {
    if is_new {
        (process.fds.get(fd)?).start_estimate(info, mem::take(&mut interval));
        process.suspicion.is_cleared = false;
    }
    let is_step = is_new && note_walk_step(process, context, fd, now);
    let file = process.fds.get(fd)?;
    let delivered = file.update_estimate(process.thread, fd, info, interval, &mut context.notifier);
    let has_delivered = file.meter.open.bytes.get() != 0;
    let is_doubtful = is_new && (file.estimate.has_pending_bytes() || has_delivered);
    if let Some((_, _, bytes)) = &mut process.walk {
        *bytes = bytes.saturating_sub(delivered);
    }
    // A new file that is already past its limit would deliver megabytes before a second poll.
    let is_past_limit = is_new && has_delivered && file.is_past_limit();
    if delivered != 0 || is_step || is_past_limit {
        suspect::judge_stream(process, context, fd, delivered).then_some(Urgency::Streaming)
    } else {
        suspect::judge_blocked_read(process, context, fd);
        (!is_doubtful).then_some(Urgency::Awake)
    }
}

/// A walk may close each file before a second scan sees it. So the bytes read between finding two
/// files of one name are charged to the walk. Returns whether there were any.
fn note_walk_step(
    process: &mut WatchedProcess,
    context: &WatchContext,
    fd: u32,
    now: Instant,
) -> bool {
    let file = process.fds.get(fd);
    let Some(file) = file.filter(|it| it.is_walked_at(it.estimate.position)) else {
        return false;
    };
    let name = file.name();
    match process.walk.replace((name.clone(), now, 0)) {
        Some((last_name, at, bytes)) if last_name == name && now < at + LONGEST_STEP => {
            let walk = context.run.walk(&name);
            let walk = lock(&walk);
            walk.bytes.set(walk.step(monotonic_ns()) + bytes);
            bytes != 0
        }
        _ => false,
    }
}

/// The kernel time between two `stat`s, if the process did little else and no byte was counted.
fn unexplained_kernel_time(read: Interval, old: &Stat, new: &Stat, thread: Thread) -> Duration {
    let ticks = new.stime.saturating_sub(old.stime);
    let is_unexplained = read.bytes == 0
        && ticks > new.utime.saturating_sub(old.utime)
        // Page faults point to one long `read`, whose bytes will be counted when it returns.
        && (new.minflt == old.minflt || has_io_uring(thread));
    let tick = Duration::from_secs(1) / procfs::ticks_per_second() as u32;
    tick * if is_unexplained { ticks as u32 } else { 0 }
}
