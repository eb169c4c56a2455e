//! Follows a traced thread from call to call: runs its trace check, and then judges each read
//! exactly, as the other engines do.
//!
//! A call is failed by changing its descriptor or path to -1, and then replacing the error. Skipping
//! it instead would change its number to one that a sandbox's seccomp filter may kill for.

use std::time::{Duration, Instant};

use guard_common::limits::{stream::IDLE_NS, usage::Kind};
use guard_linux::{ptrace, ptrace::PtraceStop, registers::Registers, thread::Thread};

use super::{
    context::WatchContext,
    fd_scan,
    process::WatchedProcess,
    process_fds::FdOwner,
    reader_threads::ReaderThreads,
    restricted_file::KeepTraced::{Until, UntilClosed},
    suspicion::PRECAUTION_CALLS,
    trace_check::TraceCheck,
    tracer::{
        ReadAction,
        TracePhase::{self, *},
    },
};
use crate::common::{ReadArgs, RefuseBy, Syscall, SyscallKind, lock, undo_interruption};

/// A little longer than a stream stays tripped after the last attempt to read it.
const STREAM_TRIP: Duration = Duration::from_millis(2500);
const WALK_TRIP: Duration = Duration::from_nanos(IDLE_NS);
/// A process that has streamed a file from its start is likely to open the next within this time.
const NEXT_FILE: Duration = Duration::from_millis(500);
/// How long a thread stays traced as a precaution, after the last sign that harm is near.
const PRECAUTION: Duration = Duration::from_millis(250);

/// Handles a stop and resumes the thread. Returns false, with the thread still stopped, if it
/// should no longer be traced.
pub fn handle_stop(
    process: &mut WatchedProcess,
    context: &mut WatchContext,
    thread: Thread,
    stop: PtraceStop,
) -> bool {
    let Some(mut phase) = context.tracer.set_phase(thread, BetweenCalls) else {
        return false;
    };
    if let Seized = phase {
        // A signal or a `fork` may stop it first, and then the interrupt never does.
        let undo = || undo_interruption(thread, &context.run.restarted_reads, || true);
        let restart = (stop == PtraceStop::Interrupt).then(undo).flatten();
        // The estimates must cover all that was read up to this stop.
        let now = Instant::now();
        if process.activity.sample(now) == Some(true) {
            fd_scan::scan(process, context, now);
        }
        phase = restart.map_or(BetweenCalls, Restarting);
    }
    let next = match (stop, phase) {
        (_, Restarting(restart)) => match restart.advance(thread, stop) {
            Some(it) => return context.tracer.set_phase(thread, Restarting(it)).is_some(),
            None => Some(BetweenCalls),
        },
        // A stopped process reads nothing, and its parent learns of the stop only once we detach.
        (PtraceStop::Group, _) => None,
        (PtraceStop::Syscall, InCall(read, action)) => {
            leave_call(process, context, read, action);
            // Detaching wakes the thread as a signal would, so it is done only as a call returns.
            must_stay_traced(process, Instant::now()).then_some(BetweenCalls)
        }
        (PtraceStop::Syscall, _) => enter_call(process, context, thread),
        // Under the seccomp engine, a thread also stops in the middle of a `fork`.
        (PtraceStop::Event(_), _) => Some(InCall(None, ReadAction::Unrelated)),
        _ => Some(BetweenCalls),
    };
    let is_traced = next.is_some_and(|it| context.tracer.set_phase(thread, it).is_some());
    if is_traced {
        let _ = ptrace::run_to_syscall(thread, stop);
    }
    is_traced
}

/// `None` if the thread must be detached.
fn enter_call(
    process: &mut WatchedProcess,
    context: &WatchContext,
    thread: Thread,
) -> Option<TracePhase> {
    let mut registers = Registers::of(thread).ok()?;
    let unrelated = Some(InCall(None, ReadAction::Unrelated));
    let Some(syscall) = Syscall::in_registers(thread, &registers) else {
        return unrelated;
    };
    match syscall.kind {
        // A traced thread would start a setuid program without its privileges.
        SyscallKind::Exec | SyscallKind::ExecAt => return None,
        SyscallKind::Close => before_close(process, context, syscall.args[0] as u32),
        _ => {}
    }
    let Some(index) = syscall.file_index() else {
        return unrelated;
    };
    let action = match (process.behaviour.interception).judge(&syscall, Instant::now()) {
        Some(errno) => ReadAction::Fail(errno),
        None if syscall.read_fd().is_none() => return unrelated,
        None => judge_read(process, context, &syscall).unwrap_or(ReadAction::Unrelated),
    };
    if let ReadAction::Fail(_) = action {
        registers.set_argument(index, u64::MAX);
        registers.store().ok()?;
    }
    Some(InCall(Some(syscall), action))
}

fn leave_call(
    process: &mut WatchedProcess,
    context: &WatchContext,
    read: Option<Syscall>,
    action: ReadAction,
) -> Option<()> {
    let Some(syscall) = read else {
        note_unrelated_call(process, context, 0);
        return None;
    };
    let mut registers = Registers::of(syscall.thread).ok()?;
    let delivered = u64::try_from(registers.result()).unwrap_or(0);
    // We have seen these bytes, so the next estimate must not. `/proc/PID/io` omits `splice`.
    if syscall.kind != SyscallKind::Splice {
        process.last_scan.counters.bytes += delivered;
    }
    (process.behaviour.interception).note_result(&syscall, delivered);
    match action {
        ReadAction::Unrelated => note_unrelated_call(process, context, delivered),
        ReadAction::Count(read) => {
            (process.fds.get(syscall.read_fd()?)?).count_traced_read(read, delivered)
        }
        ReadAction::Fail(errno) => {
            let index = syscall.file_index()?;
            registers.set_argument(index, syscall.args[index]);
            registers.set_result((-errno).into());
            registers.store().ok()?;
        }
    }
    Some(())
}

/// Call it once for each call that returns.
fn must_stay_traced(process: &mut WatchedProcess, now: Instant) -> bool {
    let suspicion = &mut process.suspicion;
    suspicion.calls_left = suspicion.calls_left.saturating_sub(1);
    let must_stay = suspicion.check.is_some()
        || suspicion.calls_left != 0
        || process.behaviour.interception.is_active(now)
        || suspicion.traced_until.is_some_and(|end| now < end)
        || process.fds.files().any(|file| file.is_kept_traced(now));
    if !must_stay {
        suspicion.readers = ReaderThreads::default();
        suspicion.is_cleared |= std::mem::take(&mut suspicion.is_in_crowd);
    }
    must_stay
}

/// Judges a read that is about to be made. `None` if it is unrelated.
fn judge_read(
    process: &mut WatchedProcess,
    context: &WatchContext,
    syscall: &Syscall,
) -> Option<ReadAction> {
    let (fd, suspicion) = (
        syscall.read_fd().filter(|_| context.watches_files)?,
        &mut process.suspicion,
    );
    let owner = FdOwner::new(context, syscall.thread, &process.inherited.executables);
    let file = process.fds.refresh(owner, fd)?;
    let read = ReadArgs::of(syscall, file.estimate.position).ok()?;
    let now = Instant::now();
    if let Some(check) = &mut suspicion.check
        && file.denial().is_none()
        && !file.is_kept_traced(now)
    {
        if file.name() != check.name {
            return None;
        }
        // Two descriptors for one file get the same estimate, and either may be the one in use.
        if !check.has_begun() && file.estimate.unverified != 0 {
            check.fd = fd;
        }
        match check.kind {
            Kind::Walked => file.is_walked_at(read.offset).then_some(())?,
            _ => (fd == check.fd).then_some(())?,
        }
        if !check.note_read(file.expected_result(read)) {
            return Some(ReadAction::Count(read));
        }
        if !file.apply_check(check, Some(read.offset)) {
            reset_walk(context, check);
        } else if check.is_enforced {
            file.keep_traced.get_or_insert(Until(now + STREAM_TRIP));
        }
        suspicion.check = None;
    }
    file.meter.set_reader(syscall.thread);
    file.meter.harm.measures_from_start = suspicion.is_in_crowd;
    let usage = file.usage(read, &context.resources);
    let is_crowding = suspicion.is_in_crowd && file.meter.harm.may_fill_memory();
    if is_crowding || file.meter.is_near_harm(suspicion.lookahead) {
        suspicion.trace_until(now + PRECAUTION);
        suspicion.calls_left = PRECAUTION_CALLS;
    }
    // Unverified bytes may have come from another file, so they cannot justify a refusal.
    if file.estimate.unverified != 0 && !file.is_kept_traced(now) && file.denial().is_none() {
        // A process that was seized in a crowd has had no trace check yet.
        if let Some(limit) = file.reached_limit(usage) {
            suspicion.start_check(fd, file, limit);
        }
        return Some(ReadAction::Count(read));
    }
    let Some(refusal) = file.judge(usage, RefuseBy::Errno) else {
        return Some(ReadAction::Count(read));
    };
    match file.reached_limit(usage).map(|it| it.kind) {
        Some(Kind::Deny | Kind::Bytes | Kind::Sequential) => file.keep_traced = Some(UntilClosed),
        Some(Kind::Walked) => suspicion.trace_until(now + WALK_TRIP),
        _ => file.keep_traced = Some(Until(now + STREAM_TRIP)),
    }
    if file.is_walked_at(0) {
        suspicion.trace_until(now + NEXT_FILE);
    }
    if refusal.kills {
        process.kill();
    }
    Some(ReadAction::Fail(refusal.errno))
}

/// For a call that was not a read of the file being checked, and has read this many `bytes`.
fn note_unrelated_call(process: &mut WatchedProcess, context: &WatchContext, bytes: u64) {
    if (process.suspicion.check.as_mut()).is_some_and(|it| it.note_other(bytes)) {
        abandon_check(process, context);
    }
}

fn before_close(process: &mut WatchedProcess, context: &WatchContext, fd: u32) {
    // A walk may be done with each file in a call or two, so its check goes on with the next file.
    let is_walked = process.fds.get(fd).is_some_and(|it| it.is_walked_at(0));
    let check = process.suspicion.check.as_ref();
    if !is_walked && check.is_some_and(|it| it.fd == fd && it.kind != Kind::Walked) {
        abandon_check(process, context);
    }
    process.fds.forget(fd);
    process.behaviour.interception.note_close(fd);
}

/// Ends a trace check that has found too little evidence against the file.
pub fn abandon_check(process: &mut WatchedProcess, context: &WatchContext) {
    if let Some(check) = process.suspicion.check.take() {
        reset_walk(context, &check);
        if let Some(file) = process.fds.get(check.fd) {
            file.apply_check(&check, None);
        }
    }
}

fn reset_walk(context: &WatchContext, check: &TraceCheck) {
    if check.kind == Kind::Walked {
        lock(&context.run.walk(&check.name)).bytes.set(0);
    }
}
