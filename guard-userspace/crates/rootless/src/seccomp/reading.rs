//! Answers a call on a watched descriptor: a read, or the making of a duplicate.

use std::{
    io,
    os::fd::AsFd,
    sync::{Arc, Mutex},
};

use guard_common::limits::decision::Blocking;
use guard_events::model::Gap;
use guard_linux::thread::Thread;

use super::{
    ledger::Descriptor,
    lineage::Lineage,
    listener::{Answer, Trap},
    refusal,
    supervisor::{Supervisor, Unseen},
};
use crate::common::{Call, Means, Meter, Reading, lock};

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
        if !guard_resolve::may_be_pseudo_file(&thread.stat(&link)?) {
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

pub fn read(supervisor: &Supervisor, trap: &Trap, number: u32) -> Result<Answer, Unseen> {
    if supervisor.run.repeats.take(trap.thread, number) {
        return Ok(Answer::Proceed);
    }
    let Some(Watched {
        meter,
        position,
        blocking,
        lineage,
    }) = find(supervisor, trap.thread, number)?
    else {
        return Ok(Answer::Proceed);
    };
    let reading = match Reading::of(trap, position) {
        Ok(reading) => reading,
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            return Err(Gap::Unreadable.into());
        }
        Err(_) => return Ok(Answer::Proceed),
    };
    let mut meter = lock(&meter);
    meter.pass_to(trap.thread);
    let blocking = meter.open.blocking(blocking);
    let interests = supervisor.interests(&meter.target, trap.thread, &lineage, blocking);
    if interests.is_empty() {
        return Ok(Answer::Proceed);
    }
    meter.settle(position, reading);
    let usage = meter.usage(
        &lineage.runs,
        &interests,
        position,
        reading,
        &supervisor.resources,
    );
    if let Some(refusal) = meter.judge(&lineage.runs, &interests, usage, position, Means::FailCall)
    {
        return Ok(refusal::carry_out(&refusal, trap));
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
