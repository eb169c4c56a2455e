//! Handles a read or a `dup` of an intercepted descriptor.

use std::{
    io::{self, ErrorKind},
    os::fd::AsFd,
    sync::Arc,
};

use guard_events::model::UnseenReason;
use guard_linux::thread::Thread;

use super::{
    listener::{Notification, Response, UnseenCall},
    metered_files::{OpenFd, SharedMeter},
    process_state::ProcessState,
    supervisor::Supervisor,
};
use crate::common::{FileMeter, ReadArgs, RefuseBy, SyscallKind, lock};

pub fn read(supervisor: &Supervisor, call: &Notification, fd: u32) -> Result<Response, UnseenCall> {
    if supervisor.run.restarted_reads.remove(call.thread, fd) {
        return Ok(Response::Continue);
    }
    let Some((meter, open_fd, state)) = find_meter(supervisor, call.thread, fd)? else {
        return Ok(Response::Continue);
    };
    let (position, runs) = (open_fd.position, &state.runs);
    let read = match ReadArgs::of(call, position) {
        Ok(read) => read,
        Err(it) if it.kind() == ErrorKind::PermissionDenied => {
            return Err(UnseenReason::Unreadable.into());
        }
        Err(_) => return Ok(Response::Continue),
    };
    let mut meter = lock(&meter);
    meter.set_reader(call.thread);
    let blocking = meter.open.blocking(open_fd.blocking);
    let matches = state.match_rules(&meter.target, call.thread, blocking);
    if matches.is_empty() {
        return Ok(Response::Continue);
    }
    meter.count_pending_read(position, read);
    let usage = meter.usage(runs, &matches, position, read, &supervisor.resources);
    if let Some(refusal) = meter.judge(runs, &matches, usage, position, RefuseBy::Errno) {
        return Ok(call.refuse(&refusal));
    }
    if meter.has_pending_total() {
        supervisor.files.schedule_sweep();
    }
    // An interrupted call is restarted and comes here again, so it must not be charged now.
    if call.respond(Response::Continue) {
        meter.charge(position, read);
    }
    Ok(Response::AlreadySent)
}

/// Where the kernel would pick the new descriptor, picks it from the window instead.
pub fn dup(supervisor: &Supervisor, call: &Notification) -> Result<Response, UnseenCall> {
    let [fd, command, lowest, ..] = call.args.map(|arg| arg as u32);
    let Some((meter, ..)) = find_meter(supervisor, call.thread, fd)? else {
        return Ok(Response::Continue);
    };
    let moved = UnseenCall(
        UnseenReason::Moved,
        Some(lock(&meter).target.file.to_string()),
    );
    let (lowest, is_cloexec) = match call.kind {
        SyscallKind::Dup => (0, false),
        SyscallKind::Fcntl => (lowest, command == libc::F_DUPFD_CLOEXEC as u32),
        _ => return Err(moved),
    };
    let Ok(file) = call.thread.duplicate_fd(fd) else {
        return Err(moved);
    };
    let placed = (supervisor.window).place(call, file.as_fd(), lowest, is_cloexec);
    placed.or(Err(moved))
}

/// The meter of the file behind `fd`, made now if need be. `None` if no rule denies or caps it.
fn find_meter(
    supervisor: &Supervisor,
    thread: Thread,
    fd: u32,
) -> Result<Option<(SharedMeter, OpenFd, Arc<ProcessState>)>, UnseenReason> {
    let link = format!("fd/{fd}");
    let find = || -> io::Result<_> {
        if !guard_resolve::may_be_pseudo_file(&thread.stat(&link)?) {
            return Ok(None);
        }
        let (state, open_fd) = (supervisor.states.of(thread), OpenFd::of(thread, fd)?);
        let (files, key) = (&supervisor.files, open_fd.key);
        let meter = match files.find(key) {
            None => (state.identify(&thread.open_path(&link)?, thread, b"")?)
                .filter(|it| !state.match_rules(it, thread, open_fd.blocking).is_empty())
                .map(|target| files.add(key, FileMeter::new(target, thread))),
            known => known,
        };
        Ok(meter.map(|meter| (meter, open_fd, state)))
    };
    find().or_else(|error| match error.kind() {
        ErrorKind::NotFound => Ok(None),
        ErrorKind::PermissionDenied => Err(UnseenReason::Unreadable),
        _ => Err(UnseenReason::Unidentified),
    })
}
