//! Answers a call on a watched descriptor: a read, or the making of a duplicate.

use std::{
    io,
    os::fd::AsFd,
    sync::{Arc, Mutex},
};

use guard_common::{
    budget::MAX_CALL_BYTES,
    decision::Blocking,
    table::{Table, ruling},
};
use rustix::fs::{Mode, OFlags};

use super::{
    calls::Call,
    ledger::Descriptor,
    lineage::Lineage,
    listener::{Answer, Trap},
    lock,
    meter::{Meter, Reading},
    retention,
    supervisor::{Supervisor, Unseen},
};
use crate::{event::model::Gap, identity, sys::thread::Thread};

const DEFAULT_PIPE_BYTES: u64 = 64 << 10;

/// A ruled file behind a descriptor.
struct Watched {
    meter: Arc<Mutex<Meter>>,
    position: u64,
    blocking: Blocking,
    lineage: Arc<Lineage>,
}

fn find(supervisor: &Supervisor, thread: Thread, number: u32) -> Result<Option<Watched>, Gap> {
    let link = format!("fd/{number}");
    let find = || -> io::Result<_> {
        if !identity::may_be_pseudo_file(&thread.stat(&link)?) {
            return Ok(None);
        }
        let (
            lineage,
            Descriptor {
                key,
                position,
                blocking,
            },
        ) = (
            supervisor.lineages.of(thread),
            Descriptor::of(thread, number)?,
        );
        let meter = match supervisor.ledger.find(key) {
            None => (supervisor.identify(&thread.handle(&link)?, thread, b"", &lineage)?)
                .filter(|target| {
                    !supervisor
                        .interests(target, thread, &lineage, blocking)
                        .is_empty()
                })
                .map(|target| supervisor.ledger.add(key, Meter::new(target, thread))),
            known => known,
        };
        Ok(meter.map(|meter| Watched {
            meter,
            position,
            blocking,
            lineage,
        }))
    };
    find().or_else(|error| match error.kind() {
        io::ErrorKind::NotFound => Ok(None),
        io::ErrorKind::PermissionDenied => Err(Gap::Unreadable),
        _ => Err(Gap::Unidentified),
    })
}

pub fn read(supervisor: &Supervisor, trap: &Trap) -> Result<Answer, Unseen> {
    let number = trap.arguments[usize::from(trap.call == Call::Sendfile)] as u32;
    let Some(Watched {
        meter,
        position,
        blocking,
        lineage,
    }) = find(supervisor, trap.thread, number)?
    else {
        return Ok(Answer::Proceed);
    };
    let reading = match decode(trap, position) {
        Ok(reading) => reading,
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            return Err(Gap::Unreadable.into());
        }
        Err(_) => return Ok(Answer::Proceed),
    };
    let mut meter = lock(&meter);
    meter.pass_to(trap.thread);
    let interests = supervisor.interests(&meter.target, trap.thread, &lineage, blocking);
    if interests.is_empty() {
        return Ok(Answer::Proceed);
    }
    meter.settle(position, reading);
    meter.follow_stream(&interests, reading, &supervisor.cgroups);
    let retained = interests
        .iter()
        .map(|it| it.run.table().word(it.ruling + ruling::LOWEST_RETAINED));
    let process = meter.process;
    retention::observe(
        &meter.open,
        trap.thread,
        process,
        retained.min().unwrap_or(u64::MAX),
    );
    let usage = meter.usage(&lineage, &interests, position, reading);
    if let Some(refusal) = meter.judge(&lineage, &interests, usage, position) {
        return Ok(refusal.carry_out(trap));
    }
    if meter.awaits_total() {
        supervisor.ledger.await_total();
    }
    // An interrupted call is made again, and must be charged once.
    if trap.answer(Answer::Proceed) {
        meter.charge(position, reading);
    }
    Ok(Answer::Given)
}

fn decode(trap: &Trap, position: u64) -> io::Result<Reading> {
    let ([first, second, third, fourth, fifth, _], width) =
        (trap.arguments, trap.abi.pointer_bytes);
    let offset_in = |low: usize| match trap.abi.split_offset {
        Some(_) => trap.arguments[low] | trap.arguments[low + 1] << 32,
        None => trap.arguments[low],
    };
    let offset_at = |address| -> io::Result<_> {
        Ok(if address == 0 {
            None
        } else {
            trap.thread.integers(address, width, 1)?.pop()
        })
    };
    let vectored = || -> io::Result<u64> {
        let spans = trap.thread.integers(
            second,
            width,
            2 * third.min(libc::UIO_MAXIOV as u64) as usize,
        )?;
        Ok(spans
            .chunks(2)
            .fold(0, |sum: u64, span| sum.saturating_add(span[1])))
    };
    let (len, offset) = match trap.call {
        Call::Pread => (third, Some(offset_in(trap.abi.split_offset.unwrap_or(3)))),
        Call::Readv => (vectored()?, None),
        Call::Preadv | Call::Preadv2 => (
            vectored()?,
            Some(offset_in(3)).filter(|&offset| offset != u64::MAX),
        ),
        Call::Sendfile => (
            fourth.min(capacity(trap.thread, first as u32)),
            offset_at(third)?,
        ),
        Call::Splice => (
            fifth.min(capacity(trap.thread, third as u32)),
            offset_at(second)?,
        ),
        _ => (third, None),
    };
    Ok(Reading {
        len: len.min(MAX_CALL_BYTES),
        offset: offset.unwrap_or(position),
        moves_position: offset.is_none(),
    })
}

/// The most that one call can move into this descriptor.
fn capacity(thread: Thread, number: u32) -> u64 {
    let link = format!("fd/{number}");
    if !thread
        .stat(&link)
        .is_ok_and(|status| status.st_mode & libc::S_IFMT == libc::S_IFIFO)
    {
        return u64::MAX;
    }
    // The caller is a writer already, so one more wakes nobody.
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let size = rustix::fs::open(thread.folder().join(link), flags, Mode::empty())
        .and_then(rustix::pipe::fcntl_getpipe_size);
    size.map_or(DEFAULT_PIPE_BYTES, |size| size as u64)
}

/// Where the kernel would pick the new number, it is picked from the window instead.
pub fn duplicate(supervisor: &Supervisor, trap: &Trap) -> Result<Answer, Unseen> {
    let [number, command, lowest, ..] = trap.arguments.map(|argument| argument as u32);
    let Some(Watched { meter, .. }) = find(supervisor, trap.thread, number)? else {
        return Ok(Answer::Proceed);
    };
    let moved = Unseen::of(&lock(&meter).target, Gap::Moved);
    let (lowest, closes_on_exec) = match trap.call {
        Call::Dup => (0, false),
        Call::Fcntl => (lowest, command == libc::F_DUPFD_CLOEXEC as u32),
        _ => return Err(moved),
    };
    let file = trap.thread.duplicate(number).ok();
    let placed = file.and_then(|file| {
        supervisor
            .window
            .place(trap, file.as_fd(), lowest, closes_on_exec)
            .ok()
    });
    placed.ok_or(moved)
}
