//! Answers an open: lets it go ahead, denies it, or puts the file where its reads are seen.

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
};

use guard_common::limits::{decision, decision::Blocking, verdict::Usage};
use guard_events::model::Gap;
use guard_linux::{file::Cached, thread::Thread};
use guard_resolve::{Lookup, Route};
use rustix::{
    fs::{self, Access, AtFlags, OFlags, ResolveFlags},
    io::Errno,
};

use super::{
    filter::READS_NOTHING,
    ledger,
    listener::{Answer, Trap},
    refusal, stand_in,
    stand_in::Credentials,
    supervisor::{Supervisor, Unseen},
};
use crate::common::{Call, Interest, Means, Meter, Syscall};

pub fn open(supervisor: &Supervisor, trap: &Trap) -> Result<Answer, Unseen> {
    let (lookup, flags) = match decode(trap) {
        Ok(Some(decoded)) => decoded,
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            return Err(Gap::Unreadable.into());
        }
        // The kernel will find the same fault with it.
        Ok(None) | Err(_) => return Ok(Answer::Proceed),
    };
    if flags.bits() as i32 & READS_NOTHING != 0 || flags.contains(OFlags::CREATE | OFlags::EXCL) {
        return Ok(Answer::Proceed);
    }
    let route = match lookup.route_to_pseudo_file() {
        Ok(Some(route)) => route,
        Err(error) if !caller_would_fail_too(supervisor, trap, &error) => {
            return Err(Gap::Unidentified.into());
        }
        Ok(None) | Err(_) => return Ok(Answer::Proceed),
    };
    let lineage = supervisor.lineages.of(trap.thread);
    let target = supervisor.identify(&route.file, trap.thread, &lookup.path, &lineage);
    let Some(target) = target.map_err(|_| Gap::Unidentified)? else {
        return Ok(Answer::Proceed);
    };
    let interests_if = |blocking| supervisor.interests(&target, trap.thread, &lineage, blocking);
    let blocking = Blocking::of(flags.bits(), decision::Access::Open);
    let interests = interests_if(blocking);
    let denies_only_reads = blocking == Blocking::Open && interests_if(Blocking::Read) != interests;
    if interests.is_empty() && !denies_only_reads || is_closed_to_caller(supervisor, trap, &route) {
        return Ok(Answer::Proceed);
    }

    let mut meter = Meter::new(target, trap.thread);
    if let Some(refusal) = meter.judge(
        &lineage.runs,
        &interests,
        Usage::default(),
        0,
        Means::FailCall,
    ) {
        return Ok(refusal::carry_out(&refusal, trap));
    }
    // So no device is opened here unless its reads must be seen.
    let is_capped = meter.target.file.is_counted() && interests.iter().any(Interest::has_cap);
    if !is_capped && !denies_only_reads {
        return Ok(Answer::Proceed);
    }
    if denies_only_reads {
        meter.open.note_blocking_open();
    }
    let path = Some(meter.target.file.to_string());
    let handed = if lineage.is_landlocked {
        Err(Gap::Confined)
    } else {
        hand_over(supervisor, trap, &route, flags, meter)
    };
    handed.map_err(|gap| Unseen { gap, path })
}

/// `None` for an open that the kernel will refuse whatever its path.
fn decode(trap: &Syscall) -> io::Result<Option<(Lookup, OFlags)>> {
    let [first, second, third, fourth, ..] = trap.arguments;
    let (folder, path, flags, restrictions) = match trap.call {
        Call::Open => (libc::AT_FDCWD, first, second, 0),
        Call::OpenAt => (first as i32, second, third, 0),
        _ => {
            let how = trap.thread.integers(third, 8, 3)?;
            if is_refused_outright(trap.thread, third, fourth)? {
                return Ok(None);
            }
            (first as i32, second, how[0], how[2])
        }
    };
    let flags = OFlags::from_bits_retain(flags as u32);
    let lookup = Lookup {
        thread: trap.thread,
        folder,
        path: trap.thread.path_at(path)?,
        follows_last_link: !flags.contains(OFlags::NOFOLLOW),
        restrictions: ResolveFlags::from_bits_retain(restrictions),
    };
    Ok(Some((lookup, flags)))
}

/// Unlike `open`, `openat2` refuses what it does not know. The kernel is asked about no file, and so says only that.
fn is_refused_outright(thread: Thread, address: u64, size: u64) -> io::Result<bool> {
    if size > rustix::param::page_size() as u64 {
        return Ok(true);
    }
    let how: Vec<_> = thread
        .integers(address, 1, size as usize)?
        .into_iter()
        .map(|byte| byte as u8)
        .collect();
    // SAFETY: the kernel reads the empty path and `how`, and with no folder it opens nothing.
    unsafe { libc::syscall(libc::SYS_openat2, -1, c"".as_ptr(), how.as_ptr(), how.len()) };
    Ok(matches!(
        io::Error::last_os_error().raw_os_error(),
        Some(libc::EINVAL | libc::E2BIG | libc::EAGAIN)
    ))
}

/// The file that an open leads to, or `None` if it will fail or make a new one. It is an error if there is no telling.
pub fn file_of(syscall: &Syscall) -> io::Result<Option<Cached>> {
    let Some((lookup, _)) = decode(syscall)? else {
        return Ok(None);
    };
    match lookup.route() {
        Ok(route) => Ok(Some((&fs::fstat(route.file)?).into())),
        Err(error)
            if error.kind() == io::ErrorKind::PermissionDenied
                && !syscall.thread.shares_namespace("user") =>
        {
            Err(error)
        }
        Err(_) => Ok(None),
    }
}

fn caller_would_fail_too(supervisor: &Supervisor, trap: &Trap, error: &io::Error) -> bool {
    match Errno::from_io_error(error) {
        Some(Errno::ACCESS | Errno::PERM) => Credentials::of(trap.thread)
            .is_ok_and(|theirs| !theirs.may_exceed(&supervisor.credentials)),
        Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) | None => false,
        Some(_) => true,
    }
}

/// The kernel checks a file's mode before any policy, so such an open is no event.
fn is_closed_to_caller(supervisor: &Supervisor, trap: &Trap, route: &Route) -> bool {
    route.steps.last().is_some_and(|last| {
        fs::accessat(&last.folder, &*last.name, Access::READ_OK, AtFlags::EACCESS)
            == Err(Errno::ACCESS)
            && caller_would_fail_too(supervisor, trap, &Errno::ACCESS.into())
    })
}

fn hand_over(
    supervisor: &Supervisor,
    trap: &Trap,
    route: &Route,
    flags: OFlags,
    meter: Meter,
) -> Result<Answer, Gap> {
    let target = &meter.target;
    // A process has more right than its equal to its own files, and to its children's memory.
    let may_be_privileged = target.own
        || target
            .place()
            .is_some_and(|(_, names)| names.ends_with(&[b"mem".into()]));
    let opened = stand_in::open(
        trap.thread,
        &supervisor.credentials,
        target,
        &route.steps,
        (flags - OFlags::CREATE) | OFlags::NOCTTY,
    );
    let file = match opened.map_err(|_| Gap::Confined)? {
        Ok(file) => file,
        Err(Errno::ACCESS | Errno::PERM) if may_be_privileged => return Err(Gap::Confined),
        Err(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => return Err(Gap::NoRoom),
        Err(errno) => return Ok(Answer::Fail(errno.raw_os_error())),
    };
    // Without a label, it is counted as a file that came from elsewhere.
    let _in_hand = ledger::label(file.as_raw_fd()).map(|key| supervisor.ledger.add(key, meter));
    supervisor
        .window
        .place(trap, file.as_fd(), 0, flags.contains(OFlags::CLOEXEC))
}
