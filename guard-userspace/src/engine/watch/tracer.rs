//! Holds the threads of offenders with ptrace, and fails their reads.
//!
//! A read is failed by giving it no descriptor, and then replacing its error. Skipping the
//! call instead would show a sandbox's seccomp filter a number that it kills for.

use std::{collections::HashMap, io, mem, time::Instant};

use rustix::fs::CWD;

use super::{
    descriptors,
    member::{Context, Member},
    suspect::Ruling,
};
use crate::{
    engine::userspace::{Call, Reading, Syscall},
    sys::{
        file::Cached,
        ptrace::{self, Stop},
        registers::{RESTART_UNLESS_HANDLED, Registers},
        thread::Thread,
    },
};

#[derive(Default)]
pub struct Tracer {
    /// With the process of each.
    held: HashMap<Thread, (u32, Phase)>,
}

#[derive(Default)]
enum Phase {
    /// It has been interrupted, and has yet to stop.
    Seized,
    #[default]
    BetweenCalls,
    /// With the call, if it reads.
    InCall(Option<Syscall>, Ruling),
}

impl Tracer {
    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn process_of(&self, thread: Thread) -> Option<u32> {
        self.held.get(&thread).map(|it| it.0)
    }

    /// Takes hold of a member's thread, unless it is held already.
    pub fn hold(&mut self, member: &Member, thread: Thread) -> io::Result<()> {
        // Ids are reused, and no stranger may be touched.
        if thread.process().ok() != Some(member.pid) || member.stat().is_none() {
            return Err(rustix::io::Errno::SRCH.into());
        }
        match ptrace::seize(thread, 0) {
            Err(_) if self.held.contains_key(&thread) => Ok(()),
            seized => {
                seized?;
                self.held.insert(thread, (member.pid, Phase::Seized));
                ptrace::interrupt(thread)
            }
        }
    }

    /// Notes that a thread has ended, or has been let go. Says whether its process has another held.
    pub fn forget(&mut self, thread: Thread) -> bool {
        let process = self.held.remove(&thread).map(|it| it.0);
        self.held.values().any(|it| Some(it.0) == process)
    }
}

/// Deals with a stop of a held thread, and lets it go on.
pub fn attend(context: &mut Context, member: &mut Member, thread: Thread, stop: Stop) {
    let Some(phase) = context
        .tracer
        .held
        .get_mut(&thread)
        .map(|it| mem::take(&mut it.1))
    else {
        return;
    };
    let next = match (stop, phase) {
        // A stopped process reads nothing, and its parent is told of the stop only if we let go.
        (Stop::Group, _) => None,
        (Stop::Interrupt, Phase::Seized) => {
            let _ = undo_interruption(thread);
            member.catch_up(context);
            Some(Phase::BetweenCalls)
        }
        (Stop::Syscall, Phase::InCall(syscall, ruling)) => {
            let _ = leave_call(context, member, thread, syscall, ruling);
            // Letting go wakes the thread as a signal would, so it must not be about to read.
            member
                .needs_tracing(Instant::now())
                .then_some(Phase::BetweenCalls)
        }
        (Stop::Syscall, _) => enter_call(context, member, thread),
        _ => Some(Phase::BetweenCalls),
    };
    match next.zip(context.tracer.held.get_mut(&thread)) {
        Some((next, (_, phase))) => {
            *phase = next;
            let _ = ptrace::run_to_syscall(thread, stop);
        }
        None => {
            let _ = ptrace::detach(thread, stop);
            if !context.tracer.forget(thread) {
                member.end_probation(context);
            }
        }
    }
}

fn syscall_in(registers: &Registers, thread: Thread) -> Option<Syscall> {
    Syscall::new(
        thread,
        registers.architecture(),
        registers.number(),
        registers.arguments(),
    )
}

/// `None` if the thread must be let go.
fn enter_call(context: &Context, member: &mut Member, thread: Thread) -> Option<Phase> {
    let mut registers = Registers::of(thread).ok()?;
    let unrelated = Some(Phase::InCall(None, Ruling::Unrelated));
    let Some(syscall) = syscall_in(&registers, thread) else {
        return unrelated;
    };
    match syscall.call {
        // A traced thread would start a setuid program without its rights.
        Call::Exec | Call::ExecAt => return None,
        Call::Close => member.before_close(context, syscall.arguments[0] as u32),
        _ => {}
    }
    let Some((source, number)) = syscall.source().zip(syscall.descriptor()) else {
        return unrelated;
    };
    let ruling = member.before_read(context, &syscall, number);
    if let Ruling::Fail(_) = ruling {
        registers.set_argument(source, u64::MAX);
        registers.store().ok()?;
    }
    Some(Phase::InCall(Some(syscall), ruling))
}

fn leave_call(
    context: &Context,
    member: &mut Member,
    thread: Thread,
    read: Option<Syscall>,
    ruling: Ruling,
) -> Option<()> {
    let Some(syscall) = read else {
        member.after_other_call(context, 0);
        return None;
    };
    let mut registers = Registers::of(thread).ok()?;
    let delivered = u64::try_from(registers.result()).unwrap_or(0);
    if syscall.call != Call::Splice {
        member.account_for(delivered);
    }
    match ruling {
        Ruling::Unrelated => member.after_other_call(context, delivered),
        Ruling::Count(reading) => {
            (member.descriptors.get(syscall.descriptor()?)?).count_traced(reading, delivered)
        }
        Ruling::Fail(errno) => {
            let source = syscall.source()?;
            registers.set_argument(source, syscall.arguments[source]);
            registers.set_result((-errno).into());
            registers.store().ok()?;
        }
    }
    Some(())
}

/// The kernel repeats most calls that we have interrupted. This has it repeat those that it
/// would fail with `EINTR`, and a read of an endless device, which it would cut short: `dd`
/// takes that for a whole block.
fn undo_interruption(thread: Thread) -> Option<()> {
    let mut registers = Registers::of(thread).ok().filter(Registers::is_returning)?;
    if registers.keeps_first_argument() && registers.result() == i64::from(-libc::EINTR) {
        // A descriptor is closed even so.
        if syscall_in(&registers, thread).is_none_or(|it| it.call != Call::Close) {
            registers.set_result(RESTART_UNLESS_HANDLED);
        }
        return registers.store().ok();
    }
    // What a `splice` has moved cannot be taken back, and no caller expects all from it.
    let syscall = syscall_in(&registers, thread)
        .filter(|it| it.source() == Some(0) && it.call != Call::Splice)?;
    let delivered = u64::try_from(registers.result()).ok()?;
    if delivered == 0 || delivered >= Reading::of(&syscall, 0).ok()?.len {
        return None;
    }
    let number = match registers.keeps_first_argument() {
        true => syscall.descriptor()?,
        false => <[u32; 1]>::try_from(descriptors::sources(thread)).ok()?[0],
    };
    let file = Cached::at(CWD, thread.folder().join(format!("fd/{number}"))).ok()?;
    descriptors::is_endless(file).then(|| registers.repeat_call(number.into()))?;
    registers.store().ok()
}
