//! Handles an open: lets it go ahead, denies it, or puts the file where its reads are intercepted.

use std::{
    io::{self, ErrorKind},
    os::fd::{AsFd, AsRawFd},
};

use guard_common::limits::{access, access::Blocking, usage::Usage};
use guard_events::model::UnseenReason;
use guard_resolve::WalkedPath;
use rustix::{
    fs::{self, Access, AtFlags, OFlags},
    io::Errno,
};

use super::{
    listener::{Notification, Response, UnseenCall},
    metered_files,
    open_args::{self, READS_NOTHING},
    open_as_caller::{self, Credentials},
    supervisor::Supervisor,
};
use crate::common::{FileMeter, MatchedRules, RefuseBy};

pub fn open(supervisor: &Supervisor, call: &Notification) -> Result<Response, UnseenCall> {
    let (caller, ours) = (call.thread, &supervisor.credentials);

    // 1. Copy the path and flags from the caller.
    let (lookup, flags) = match open_args::decode(call) {
        Ok(Some(decoded)) => decoded,
        Err(it) if it.kind() == ErrorKind::PermissionDenied => {
            return Err(UnseenReason::Unreadable.into());
        }
        // The kernel will reject the call for the same reason.
        Ok(None) | Err(_) => return Ok(Response::Continue),
    };
    if flags.bits() as i32 & READS_NOTHING != 0 || flags.contains(OFlags::CREATE | OFlags::EXCL) {
        return Ok(Response::Continue);
    }

    // 2. Follow the path as the caller would, and find which pseudo-file it leads to.
    let route = match lookup.walk_to_pseudo_file() {
        Ok(Some(route)) => route,
        Err(error) if !would_fail_too(call, ours, &error) => {
            return Err(UnseenReason::Unidentified.into());
        }
        Ok(None) | Err(_) => return Ok(Response::Continue),
    };
    let state = supervisor.states.of(caller);
    let target = state.identify(&route.file, caller, &lookup.path);
    let Some(target) = target.map_err(|_| UnseenReason::Unidentified)? else {
        return Ok(Response::Continue);
    };

    // 3. Find the rules that apply. Some allow a blocking open, and deny only its reads.
    let blocking = Blocking::of(flags.bits(), access::Access::Open);
    let matches = state.match_rules(&target, caller, blocking);
    let denies_only_reads =
        blocking == Blocking::Open && state.match_rules(&target, caller, Blocking::Read) != matches;
    if matches.is_empty() && !denies_only_reads || lacks_permission(call, ours, &route) {
        return Ok(Response::Continue);
    }

    // 4. Judge the open itself.
    let mut meter = FileMeter::new(target, caller);
    if let Some(it) = meter.judge(&state.runs, &matches, Usage::default(), 0, RefuseBy::Errno) {
        return Ok(call.refuse(&it));
    }

    // 5. Open the file ourselves only if its reads must be judged: opening a device has effects.
    let is_capped = meter.target.file.is_counted() && matches.iter().any(MatchedRules::has_cap);
    if denies_only_reads {
        meter.open.note_blocking_open();
    } else if !is_capped {
        return Ok(Response::Continue);
    }
    let path = Some(meter.target.file.to_string());
    if state.is_landlocked {
        return Err(UnseenCall(UnseenReason::Confined, path));
    }
    open_in_window(supervisor, call, &route, flags, meter).map_err(|gap| UnseenCall(gap, path))
}

/// Whether an error that we got in following a path is one that the caller would get too.
fn would_fail_too(call: &Notification, ours: &Credentials, error: &io::Error) -> bool {
    match Errno::from_io_error(error) {
        Some(Errno::ACCESS | Errno::PERM) => {
            Credentials::of(call.thread).is_ok_and(|theirs| !theirs.may_exceed(ours))
        }
        Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) | None => false,
        Some(_) => true,
    }
}

/// The kernel checks a file's mode before any policy, so an open that fails there has no event.
fn lacks_permission(call: &Notification, ours: &Credentials, route: &WalkedPath) -> bool {
    route.steps.last().is_some_and(|last| {
        let access = fs::accessat(&last.dir, &*last.name, Access::READ_OK, AtFlags::EACCESS);
        access == Err(Errno::ACCESS) && would_fail_too(call, ours, &Errno::ACCESS.into())
    })
}

/// Opens the file with the caller's rights, starts to meter it, and returns it to the caller.
fn open_in_window(
    supervisor: &Supervisor,
    call: &Notification,
    route: &WalkedPath,
    flags: OFlags,
    meter: FileMeter,
) -> Result<Response, UnseenReason> {
    let (target, ours) = (&meter.target, &supervisor.credentials);
    // A process may open its own `/proc` files, and its children's `mem`, where another process
    // with the same credentials may not.
    let is_mem =
        (target.path_in_filesystem()).is_some_and(|(_, names)| names.ends_with(&[b"mem".into()]));
    let our_flags = (flags - OFlags::CREATE) | OFlags::NOCTTY;
    let opened = open_as_caller::open(call.thread, ours, target, &route.steps, our_flags);
    let file = match opened.map_err(|_| UnseenReason::Confined)? {
        Ok(file) => file,
        Err(Errno::ACCESS | Errno::PERM) if target.own || is_mem => {
            return Err(UnseenReason::Confined);
        }
        Err(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => return Err(UnseenReason::NoRoom),
        Err(errno) => return Ok(Response::Fail(errno.raw_os_error())),
    };
    // If labelling fails, the first read meters it like a file that came from elsewhere.
    let label = metered_files::label(file.as_raw_fd());
    let _kept_from_sweeps = label.map(|key| supervisor.files.add(key, meter));
    (supervisor.window).place(call, file.as_fd(), 0, flags.contains(OFlags::CLOEXEC))
}
