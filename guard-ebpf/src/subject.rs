//! Works out which policies select a thread.

use core::{cell::Cell, mem::MaybeUninit};

use guard_common::matcher::{
    gather::Gathered,
    names::user_key,
    subject::{CgroupFacts, MAX_CGROUP_IDS, Selection, Subject},
    table::header,
};

use crate::{
    cgroup,
    kernel::{Task, Visit},
    maps, marks,
    table::Policies,
};

/// Whether a policy may select a thread of the current cgroup, which is `id`, by more than its marks.
#[inline(always)]
pub fn may_need_no_mark(id: u64) -> bool {
    rg_needs_no_mark(id) != 0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_needs_no_mark(id: u64) -> u64 {
    let Some(table) = Policies::in_force().filter(|it| !it.selects(header::SELECTS_USERS)) else {
        return 1;
    };
    if !table.selects_cgroups() {
        return 0;
    }
    cgroup::learn(table, Task::current(), id);
    rg_is_cgroup_selected(table.slot, id)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_is_cgroup_selected(slot: u64, id: u64) -> u64 {
    let is_selected = Policies::in_slot(slot).and_then(|table| {
        let facts = cgroup::facts(table, id)?;
        Some(add_cgroup(begin(&mut MaybeUninit::uninit()), table, facts))
    });
    is_selected.unwrap_or(true).into()
}

#[inline(always)]
fn begin(storage: &mut MaybeUninit<Gathered>) -> &mut Gathered {
    // `Default` would clear the storage a byte at a time.
    let words = core::hint::black_box(storage.as_mut_ptr().cast::<u64>());
    // SAFETY: the structure is only 64-bit words, and each is written.
    unsafe {
        (0..size_of::<Gathered>() / 8).for_each(|index| words.add(index).write_volatile(0));
        storage.assume_init_mut()
    }
}

/// Starts gathering, with what the thread's marks select.
#[inline(always)]
pub fn by_marks(storage: &mut MaybeUninit<Gathered>, table: Policies, task: Task) -> &mut Gathered {
    let gathered = begin(storage);
    if let Some(marks) = marks::of(task) {
        gathered.add_marks(marks.facts.iter().map(Cell::get), |fact| {
            table.selection(fact)
        });
    }
    gathered
}

#[inline(always)]
pub fn of_user(table: Policies, task: Task) -> Option<&'static Selection> {
    if !table.selects(header::SELECTS_USERS) {
        return None;
    }
    table.selection(user_key(task.user()))
}

/// Returns whether the thread's user is selected.
#[inline(always)]
pub fn add_user(gathered: &mut Gathered, table: Policies, task: Task) -> bool {
    of_user(table, task).is_some_and(|selection| gathered.add(selection) != 0)
}

/// Returns whether the cgroup, or its pod or container, is selected.
#[inline(always)]
pub fn add_cgroup(gathered: &mut Gathered, table: Policies, facts: &CgroupFacts) -> bool {
    let mut included = gathered.add(&facts.globs);
    let mut unknown = facts.ids[0];
    for &id in &facts.ids {
        if id == 0 {
            break;
        }
        if let Some(selection) = table.selection(id) {
            included |= gathered.add(selection);
            unknown = 0;
        }
    }
    if cgroup::is_held(table, unknown) {
        gathered.add_hold(&table);
        return true;
    }
    included != 0
}

#[inline(always)]
pub fn settle(gathered: &mut Gathered, table: Policies) -> Option<&Subject> {
    gathered.settle(&table, maps::is_paused())
}

/// What a thread's marks put it under, pause aside, with the first such policy.
#[derive(Clone, Copy)]
pub enum Reach {
    Nothing,
    Audited(u32),
    Enforced(u32),
}

#[inline(always)]
pub fn reach_of_marks() -> Reach {
    let packed = rg_reach_of_marks();
    match packed >> 32 {
        0 => Reach::Nothing,
        1 => Reach::Audited(packed as u32),
        _ => Reach::Enforced(packed as u32),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_reach_of_marks() -> u64 {
    let Some(table) = Policies::in_force() else {
        return 0;
    };
    let mut storage = MaybeUninit::uninit();
    match by_marks(&mut storage, table, Task::current()).settle(&table, false) {
        None => 0,
        Some(subject) if subject.enforced.is_empty() => {
            1 << 32 | u64::from(subject.selected.first())
        }
        Some(subject) => 2 << 32 | u64::from(subject.enforced.first()),
    }
}

/// The current thread's run: that of its marks, or else its cgroup's.
#[inline(always)]
pub fn current_run(table: Policies) -> u64 {
    rg_current_run(table.slot)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_current_run(slot: u64) -> u64 {
    let id = Task::current_cgroup_id();
    Policies::in_slot(slot).map_or(id, |table| run_of(table, Task::current(), id))
}

#[inline(always)]
fn run_of(table: Policies, task: Task, cgroup_id: u64) -> u64 {
    match marks::of(task).map(|thread| thread.run.get()) {
        Some(run @ 1..) => run,
        _ => cgroup_run(table, cgroup_id),
    }
}

#[inline(always)]
pub fn cgroup_run(table: Policies, id: u64) -> u64 {
    cgroup::facts(table, id).map_or(id, |facts| facts.run)
}

/// The current thread's run, or 0 if no policy selects it.
#[inline(always)]
pub fn selected_run(table: Policies) -> u64 {
    if table.selects_cgroups() {
        cgroup::learn(table, Task::current(), Task::current_cgroup_id());
    }
    rg_selected_run(table.slot)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_selected_run(slot: u64) -> u64 {
    let Some(table) = Policies::in_slot(slot) else {
        return 0;
    };
    let (task, id) = (Task::current(), Task::current_cgroup_id());
    match whole(
        &mut MaybeUninit::uninit(),
        table,
        task,
        cgroup::facts(table, id),
    ) {
        Some(_) => run_of(table, task, id),
        None => 0,
    }
}

#[inline(always)]
fn whole<'a>(
    storage: &'a mut MaybeUninit<Gathered>,
    table: Policies,
    task: Task,
    facts: Option<&CgroupFacts>,
) -> Option<&'a Subject> {
    let gathered = by_marks(storage, table, task);
    add_user(gathered, table, task);
    if let Some(facts) = facts {
        add_cgroup(gathered, table, facts);
    }
    settle(gathered, table)
}

/// Describes a selected process, so that `status` and `ps` show what the hooks see.
#[inline(always)]
pub fn census(task: Task, visit: &Visit) {
    let is_process = task.leader() == task && task.memory().0 != 0;
    let Some(table) = Policies::in_force().filter(|_| is_process) else {
        return;
    };
    if table.selects_cgroups() {
        cgroup::learn(table, task, task.cgroup_id());
    }
    let facts = cgroup::facts(table, task.cgroup_id());
    if let Some(subject) = whole(&mut MaybeUninit::uninit(), table, task, facts) {
        // The fields of a `CensusRow`, for which the stack has no room.
        visit.write(&task.pid_for_guard());
        visit.write(subject);
        visit.write(facts.map_or(&NO_IDS, |facts| &facts.ids));
        visit.write(&run_of(table, task, task.cgroup_id()));
    }
}

static NO_IDS: [u64; MAX_CGROUP_IDS] = [0; MAX_CGROUP_IDS];
