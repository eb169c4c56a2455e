//! Judges a file by its estimate, and starts to trace its readers when that reaches a limit.

use std::time::Instant;

use guard_common::limits::usage::{Kind, Usage};
use guard_linux::thread::Thread;

use super::{
    blocked_call,
    context::WatchContext,
    process::WatchedProcess,
    restricted_file::{KeepTraced, ReachedLimit},
    suspicion::UntraceableState,
    untraceable,
};
use crate::common::{RefuseBy, has_io_uring};

/// On a busy host, seeing the danger and then seizing the reader can be this many polls late.
/// That does not hold for reads so large that each fills a poll, hence the bound in bytes.
const LATE_POLLS: u64 = 6;
const MAX_LATE_BYTES: u64 = 256 << 20;

/// Judges a file that has just `delivered` bytes. Returns false if it takes another poll to tell
/// which thread to trace.
pub fn judge_stream(
    process: &mut WatchedProcess,
    context: &mut WatchContext,
    fd: u32,
    delivered: u64,
) -> bool {
    let (Some(file), suspicion) = (process.fds.get(fd), &mut process.suspicion) else {
        return true;
    };
    // As much again may be read before the next poll, and that poll must not come too late.
    suspicion.untraceable.next_bytes = 2 * delivered;
    let lookahead = 2 * delivered + (LATE_POLLS * delivered).min(MAX_LATE_BYTES);
    suspicion.lookahead = lookahead.max(suspicion.lookahead / 2);
    let usage = file.estimated_usage(2 * delivered, &context.resources);
    let is_near = context.run.enforces() && file.meter.is_near_harm(suspicion.lookahead);
    let precaution = is_near.then_some(ReachedLimit {
        kind: Kind::Memory,
        is_enforced: true,
    });
    let Some(limit) = file.reached_limit(usage).or(precaution) else {
        if suspicion.untraceable.fd == Some(fd) {
            suspicion.untraceable = UntraceableState {
                is_reported: suspicion.untraceable.is_reported,
                ..UntraceableState::default()
            };
        }
        return true;
    };
    // In audit mode a process is traced only if nothing else can show its offsets.
    if !limit.is_enforced && !file.assumes_offsets(limit) {
        let usage = file.estimated_usage(0, &context.resources);
        file.judge(usage, RefuseBy::Errno);
        return true;
    }
    let is_guess = file.estimate.is_guess();
    if is_guess && has_io_uring(process.thread) {
        untraceable::judge(process, context, fd, process.thread);
        return true;
    }
    let readers = suspicion.readers.busy(process.thread, is_guess);
    trace(process, context, fd, limit, &readers);
    !readers.is_empty()
}

/// Judges a file that has delivered nothing, in case it is denied and a thread is blocked on it.
pub fn judge_blocked_read(process: &mut WatchedProcess, context: &mut WatchContext, fd: u32) {
    let Some(file) = process.fds.get(fd) else {
        return;
    };
    let Some(denial) = file.denial() else { return };
    match blocked_call::readers_of(process.thread, fd) {
        Ok(blocked) if blocked.is_empty() => {}
        Ok(_) if !denial.is_enforced => _ = file.judge(Usage::default(), RefuseBy::Errno),
        Ok(blocked) => trace(process, context, fd, denial, &blocked),
        Err(_) => untraceable::judge_blocked_read(process, fd),
    }
}

fn trace(
    process: &mut WatchedProcess,
    context: &mut WatchContext,
    fd: u32,
    limit: ReachedLimit,
    threads: &[Thread],
) {
    let mut is_traced = false;
    for &thread in threads {
        match process.seize(thread, context) {
            Ok(()) => is_traced = true,
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
            Err(_) => return untraceable::judge(process, context, fd, thread),
        }
    }
    let Some(file) = process.fds.get(fd).filter(|_| is_traced) else {
        return;
    };
    if limit.kind == Kind::Deny {
        file.keep_traced = Some(KeepTraced::UntilClosed);
    } else if !file.is_kept_traced(Instant::now()) {
        process.suspicion.start_check(fd, file, limit);
    }
}
