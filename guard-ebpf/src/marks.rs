//! Gives marks to threads, hands them down, and takes them back at the end.

use aya_ebpf::bindings::{BPF_ANY, BPF_NOEXIST};
use guard_common::{
    control::{BEARER, Control, PROBE_DONE, Ticket, outcome},
    names::PROBE_KEY,
    subject::{MAX_MARKS, Marks},
};

use crate::{
    kernel::Task,
    maps::{self, THREADS, TICKETS},
};

static UNMARKED: Marks = Marks {
    facts: [0; MAX_MARKS],
    run: 0,
};

#[inline(always)]
pub fn of(task: Task) -> Option<&'static mut Marks> {
    maps::value(THREADS.get_ptr_mut(task.0))
}

/// Copies the current thread's marks to a new one. False when there is no room.
#[inline(always)]
pub fn inherit(child: Task) -> bool {
    let Some(marks) = of(Task::current()) else {
        // Under `fmod_ret`, the last thread at this address may have ended unseen.
        release(child);
        return true;
    };
    if THREADS.insert(child.0, &*marks, BPF_ANY.into()).is_ok() {
        return true;
    }
    maps::count(Control::TableFull);
    false
}

#[inline(always)]
pub fn release(task: Task) {
    // Looking takes no lock, and nearly every thread is unmarked.
    if of(task).is_some() {
        let _ = THREADS.remove(task.0);
    }
}

/// Gives the current thread the marks of the ticket that it presents.
#[inline(always)]
pub fn redeem(number: u64) {
    let task = Task::current();
    if number == PROBE_DONE {
        if of(task).is_some_and(|marks| marks.run == PROBE_KEY) {
            release(task);
        }
        return;
    }
    let Some(ticket) = maps::value(TICKETS.get_ptr_mut(number | BEARER)) else {
        return;
    };
    if ticket.outcome != outcome::UNUSED {
        return;
    }
    if ticket.needs_no_new_privs != 0 && !task.has_no_new_privs() {
        ticket.outcome = outcome::MAY_GAIN_PRIVILEGE;
        return;
    }
    ticket.outcome = outcome::MARKED;
    grant(task, ticket);
    if let Some(marks) = of(task) {
        marks.run = ticket.marks.run;
    }
}

/// Marks a thread of a process that was running before its selector was.
#[inline(always)]
pub fn adopt(task: Task) {
    if let Some(ticket) = maps::value(TICKETS.get_ptr_mut(task.pid_for_guard())) {
        grant(task, ticket);
    }
}

#[inline(always)]
fn grant(task: Task, ticket: &mut Ticket) {
    for &mark in &ticket.marks.facts {
        if mark == 0 {
            break;
        }
        ticket.outcome = ticket.outcome.max(add(task, mark));
    }
}

/// Adds one mark, and returns its [`outcome`].
#[inline(always)]
pub fn add(task: Task, mark: u64) -> u32 {
    rg_add_mark(task.0, mark) as u32
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_add_mark(task: u64, mark: u64) -> u64 {
    let _ = THREADS.insert(task, &UNMARKED, BPF_NOEXIST.into());
    let outcome = match of(Task(task)) {
        Some(marks) if marks.facts.contains(&mark) => {
            return outcome::UNUSED.into();
        }
        Some(marks) => match marks.add(mark) {
            true => return outcome::MARKED.into(),
            false => outcome::TOO_MANY_MARKS,
        },
        None => outcome::TABLE_FULL,
    };
    maps::count(Control::TableFull);
    outcome.into()
}
