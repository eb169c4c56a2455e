//! Holds the threads of offenders with ptrace, and fails their reads.
//!
//! A read is failed by giving it no descriptor, and then replacing its error. Skipping the
//! call instead would show a sandbox's seccomp filter a number that it kills for.

use std::{collections::HashMap, io, mem, time::Instant};

use guard_linux::{ptrace, ptrace::Stop, registers::Registers, thread::Thread};

use super::{
    member::{Context, Member},
    suspect::Ruling,
};
use crate::common::{Call, Repair, Syscall, undo_interruption};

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
    Repairing(Repair),
}

impl Tracer {
    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn count(&self) -> usize {
        self.held.len()
    }

    pub fn is_repairing(&self, thread: Thread) -> bool {
        matches!(self.held.get(&thread), Some((_, Phase::Repairing(_))))
    }

    /// Whether any thread has registers of ours, which only we can put right.
    pub fn is_mid_change(&self) -> bool {
        (self.held.values()).any(|it| {
            matches!(
                it.1,
                Phase::Repairing(_) | Phase::InCall(_, Ruling::Fail(_))
            )
        })
    }

    /// The most that a process's traced reads, which are counted as they end, may have delivered.
    pub fn uncounted(&self, process: u32) -> u64 {
        let lengths = self.held.values().filter_map(|it| match it {
            (of, Phase::InCall(_, Ruling::Count(reading))) if *of == process => Some(reading.len),
            _ => None,
        });
        lengths.fold(0, u64::saturating_add)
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
        self.seize(member.pid, thread)
    }

    /// The same, for a thread that is known to be of this `process`.
    pub fn seize(&mut self, process: u32, thread: Thread) -> io::Result<()> {
        match ptrace::seize(thread, 0) {
            Err(_) if self.held.contains_key(&thread) => Ok(()),
            seized => {
                // The seccomp engine, beside which we may run, traces every thread from this one.
                seized.or_else(|error| ptrace::is_ours(thread).then_some(()).ok_or(error))?;
                self.held.insert(thread, (process, Phase::Seized));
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

/// Deals with a stop of a held thread. Returns false, with the thread still stopped, if it is held no more.
pub fn attend(context: &mut Context, member: &mut Member, thread: Thread, stop: Stop) -> bool {
    let Some(phase) = context
        .tracer
        .held
        .get_mut(&thread)
        .map(|it| mem::take(&mut it.1))
    else {
        return false;
    };
    let phase = match (stop, phase) {
        (Stop::Interrupt, Phase::Seized) => {
            let repair = undo_interruption(thread, &context.run.repeats, || true);
            member.catch_up(context);
            repair.map_or(Phase::BetweenCalls, Phase::Repairing)
        }
        (_, phase) => phase,
    };
    let next = match (stop, phase) {
        (_, Phase::Repairing(repair)) => match repair.advance(thread, stop) {
            Some(unfinished) => {
                context
                    .tracer
                    .held
                    .insert(thread, (member.pid, Phase::Repairing(unfinished)));
                return true;
            }
            None => Some(Phase::BetweenCalls),
        },
        // A stopped process reads nothing, and its parent is told of the stop only if we let go.
        (Stop::Group, _) => None,
        (Stop::Syscall, Phase::InCall(syscall, ruling)) => {
            let _ = leave_call(context, member, thread, syscall, ruling);
            // Letting go wakes the thread as a signal would, so it must not be about to read.
            member
                .end_call(Instant::now())
                .then_some(Phase::BetweenCalls)
        }
        (Stop::Syscall, _) => enter_call(context, member, thread),
        // Beside the seccomp engine, a thread stops in the middle of a `fork` too.
        (Stop::Event(_), _) => Some(Phase::InCall(None, Ruling::Unrelated)),
        _ => Some(Phase::BetweenCalls),
    };
    next.zip(context.tracer.held.get_mut(&thread))
        .is_some_and(|(next, (_, phase))| {
            *phase = next;
            let _ = ptrace::run_to_syscall(thread, stop);
            true
        })
}

/// `None` if the thread must be let go.
fn enter_call(context: &Context, member: &mut Member, thread: Thread) -> Option<Phase> {
    let mut registers = Registers::of(thread).ok()?;
    let unrelated = Some(Phase::InCall(None, Ruling::Unrelated));
    let Some(syscall) = Syscall::in_registers(thread, &registers) else {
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
