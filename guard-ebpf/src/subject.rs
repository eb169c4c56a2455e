//! Works out which policies select a thread.

use core::{cell::Cell, mem::MaybeUninit};

use guard_common::{
    control::Control,
    gather::Gathered,
    subject::{CgroupFacts, MAX_CGROUP_IDS, Subject},
};

use crate::{
    cgroup,
    kernel::{Task, Visit},
    maps, marks,
    table::Policies,
};

/// Starts gathering, with what the thread's marks select.
#[inline(always)]
pub fn by_marks(storage: &mut MaybeUninit<Gathered>, table: Policies, task: Task) -> &mut Gathered {
    // `Default` would clear the storage a byte at a time.
    let words = core::hint::black_box(storage.as_mut_ptr().cast::<u64>());
    // SAFETY: the structure is only 64-bit words, and each is written.
    let gathered = unsafe {
        (0..size_of::<Gathered>() / 8).for_each(|index| words.add(index).write_volatile(0));
        storage.assume_init_mut()
    };
    if let Some(marks) = marks::of(task) {
        gathered.add_marks(marks.facts.iter().map(Cell::get), |fact| {
            table.selection(fact)
        });
    }
    gathered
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
    gathered.settle(&table, maps::control(Control::Paused) != 0)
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
    if let Some(run @ 1..) = marks::of(Task::current()).map(|thread| thread.run.get()) {
        return run;
    }
    let id = Task::current_cgroup_id();
    let facts = Policies::in_slot(slot).and_then(|table| cgroup::facts(table, id));
    facts.map_or(id, |facts| facts.run)
}

/// Describes a selected process, so that `status` shows what the hooks see.
#[inline(always)]
pub fn census(task: Task, visit: &Visit) {
    let is_process = task.leader() == task && task.memory().0 != 0;
    let Some(table) = Policies::in_force().filter(|_| is_process) else {
        return;
    };
    let mut storage = MaybeUninit::uninit();
    let gathered = by_marks(&mut storage, table, task);
    if table.selects_cgroups() {
        cgroup::learn(table, task, task.cgroup_id());
    }
    let facts = cgroup::facts(table, task.cgroup_id());
    if let Some(facts) = facts {
        add_cgroup(gathered, table, facts);
    }
    if let Some(subject) = settle(gathered, table) {
        // The fields of a `CensusRow`, for which the stack has no room.
        visit.write(&task.pid_for_guard());
        visit.write(subject);
        visit.write(facts.map_or(&NO_IDS, |facts| &facts.ids));
    }
}

static NO_IDS: [u64; MAX_CGROUP_IDS] = [0; MAX_CGROUP_IDS];
