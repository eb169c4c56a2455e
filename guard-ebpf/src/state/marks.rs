//! The marks of each thread: adds them, copies them to children, and frees them.

use aya_ebpf::bindings::BPF_NOEXIST;
use guard_common::{
    abi::{
        control::{Control, outcome},
        quota::{Charge, QuotaPool, QuotaTable},
        slot::{ThreadSlot, TicketSlot},
    },
    matcher::marks::AUDIT_ONLY,
};

use super::{
    maps::{self, THREADS},
    quota,
    table::LoadedTable,
};
use crate::kernel::Task;

#[inline(always)]
pub fn of(task: Task) -> Option<&'static ThreadSlot> {
    maps::thread(task.0)
}

/// Copies the current thread's marks to a new one. False when its run has no room.
#[inline(always)]
pub fn copy_to_child(parent: &ThreadSlot, child: Task, audited: bool) -> bool {
    let charge = charge(Task::current(), parent.run.get(), audited);
    let is_added =
        quota::has_room_for(charge) && THREADS.insert(child.0, parent, BPF_NOEXIST.into()).is_ok();
    if is_added {
        take_slot(child, charge);
    }
    is_added
}

#[inline(always)]
pub fn release(task: Task) {
    // A look-up takes no lock, unlike a removal, and nearly every thread is unmarked.
    if let Some(charge) = of(task).map(|thread| thread.charge.get())
        && THREADS.remove(task.0).is_ok()
    {
        quota::give_back(charge);
    }
}

/// Adds a ticket's marks to a thread, and notes the worst outcome in the ticket.
#[inline(always)]
pub fn grant(task: Task, ticket: &TicketSlot) {
    for &mark in &ticket.marks.keys {
        if mark == 0 {
            break;
        }
        let added = add(task, mark, ticket.marks.run);
        ticket.outcome.set(ticket.outcome.get().max(added));
    }
}

/// Adds one mark, and returns its [`outcome`]. A new slot counts against the quota of `run`.
#[inline(always)]
pub fn add(task: Task, mark: u64, run: u64) -> u32 {
    rg_add_mark(task.0, mark, run) as u32
}

/// Makes a marked thread the first of a new run, and moves its slot to that run's quota.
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
        if quota::has_room_for(charge) && maps::insert_zeroed(&THREADS, task.0) {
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
    let audits = LoadedTable::in_force().is_some_and(|table| {
        (table.selection(mark)).is_some_and(|selection| selection.only_audits(&table))
    });
    (audits || mark & AUDIT_ONLY != 0).into()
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
    quota::take(Charge { run, ..before });
    quota::give_back(before);
    0
}

/// A thread whose marks only exclude it has no run, so its cgroup is charged.
#[inline(always)]
fn charge(task: Task, run: u64, audited: bool) -> Charge {
    Charge {
        run: if run == 0 { task.cgroup_id() } else { run },
        user: task.user(),
        pool: QuotaPool::of(QuotaTable::Threads, audited),
    }
}

#[inline(always)]
fn take_slot(task: Task, charge: Charge) {
    if let Some(thread) = of(task) {
        thread.charge.set(charge);
        quota::take(charge);
    }
}
