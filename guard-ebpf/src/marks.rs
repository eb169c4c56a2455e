//! Gives marks to threads, hands them down, and takes them back at the end.

use aya_ebpf::bindings::BPF_NOEXIST;
use guard_common::{
    abi::{
        control::{BEARER, Control, PROBE_DONE, outcome},
        share::{Charge, Pool, SharedTable},
        slot::{ThreadSlot, TicketSlot},
    },
    matcher::{names::PROBE_KEY, subject::SOFT},
};

use crate::{
    kernel::Task,
    maps::{self, THREADS},
    share, subject,
    table::Policies,
};

#[inline(always)]
pub fn of(task: Task) -> Option<&'static ThreadSlot> {
    maps::thread(task.0)
}

/// Copies the current thread's marks to a new one. False when its run has no room.
#[inline(always)]
pub fn hand_down(parent: &ThreadSlot, child: Task, audited: bool) -> bool {
    let charge = charge(Task::current(), parent.run.get(), audited);
    let is_added =
        share::has_room_for(charge) && THREADS.insert(child.0, parent, BPF_NOEXIST.into()).is_ok();
    if is_added {
        take_slot(child, charge);
    }
    is_added
}

#[inline(always)]
pub fn release(task: Task) {
    // Looking takes no lock, and nearly every thread is unmarked.
    if let Some(charge) = of(task).map(|thread| thread.charge.get())
        && THREADS.remove(task.0).is_ok()
    {
        share::give_back(charge);
    }
}

/// Gives the current thread the marks of the ticket that it presents.
#[inline(always)]
pub fn redeem(number: u64) {
    let task = Task::current();
    if number == PROBE_DONE {
        if of(task).is_some_and(|thread| thread.run.get() == PROBE_KEY) {
            maps::set_control(Control::ProbeThread, 0);
            release(task);
        }
        return;
    }
    let Some(ticket) = maps::ticket(number | BEARER) else {
        return;
    };
    if ticket.outcome.get() != outcome::UNUSED {
        return;
    }
    if ticket.needs_no_new_privs != 0 && !task.has_no_new_privs() {
        return ticket.outcome.set(outcome::MAY_GAIN_PRIVILEGE);
    }
    ticket.outcome.set(outcome::MARKED);
    if ticket.marks.facts[0] == 0 {
        let run = Policies::in_force().map_or(0, subject::selected_run);
        return ticket.bearers_run.set(run);
    }
    grant(task, ticket);
    enter(task, ticket.marks.run);
    if ticket.marks.run == PROBE_KEY {
        maps::set_control(Control::ProbeThread, task.0);
    }
}

/// Marks a thread of a process that was running before its selector was.
#[inline(always)]
pub fn adopt(task: Task) {
    if let Some(ticket) = maps::ticket(task.pid_for_guard()) {
        grant(task, ticket);
        if of(task).is_some_and(|thread| thread.run.get() == 0) {
            enter(task, ticket.marks.run);
        }
    }
}

#[inline(always)]
fn grant(task: Task, ticket: &TicketSlot) {
    for &mark in &ticket.marks.facts {
        if mark == 0 {
            break;
        }
        let added = add(task, mark, ticket.marks.run);
        ticket.outcome.set(ticket.outcome.get().max(added));
    }
}

/// Adds one mark, and returns its [`outcome`]. A thread's first is charged to `run`.
#[inline(always)]
pub fn add(task: Task, mark: u64, run: u64) -> u32 {
    rg_add_mark(task.0, mark, run) as u32
}

/// Makes a marked thread the first of a new run, to which its slot then passes.
#[inline(always)]
pub fn enter(task: Task, run: u64) {
    rg_enter_run(task.0, run);
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_add_mark(task: u64, mark: u64, run: u64) -> u64 {
    let task = Task(task);
    if of(task).is_none() {
        let charge = charge(task, run, rg_only_audits(mark) != 0);
        if share::has_room_for(charge) && maps::insert_zeroed(&THREADS, task.0) {
            take_slot(task, charge);
        }
    }
    let outcome = match of(task) {
        Some(thread) if thread.has(mark) => return outcome::UNUSED.into(),
        Some(thread) if thread.add(mark) => return outcome::MARKED.into(),
        Some(_) => outcome::TOO_MANY_MARKS,
        None => outcome::TABLE_FULL,
    };
    maps::count(Control::TableFull);
    outcome.into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_only_audits(mark: u64) -> u64 {
    let audits = Policies::in_force().is_some_and(|table| {
        (table.selection(mark)).is_some_and(|selection| selection.only_audits(&table))
    });
    (audits || mark & SOFT != 0).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_enter_run(task: u64, run: u64) -> u64 {
    let Some(thread) = of(Task(task)).filter(|_| run != 0) else {
        return 0;
    };
    thread.enter(run);
    let before = thread.charge.get();
    thread.charge.set(Charge { run, ..before });
    share::take(Charge { run, ..before });
    share::give_back(before);
    0
}

/// A thread that has only been excluded from a policy has no run but its cgroup.
#[inline(always)]
fn charge(task: Task, run: u64, audited: bool) -> Charge {
    Charge {
        run: if run == 0 { task.cgroup_id() } else { run },
        user: task.user(),
        pool: Pool::of(SharedTable::Threads, audited),
    }
}

#[inline(always)]
fn take_slot(task: Task, charge: Charge) {
    if let Some(thread) = of(task) {
        thread.charge.set(charge);
        share::take(charge);
    }
}
