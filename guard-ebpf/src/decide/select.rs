//! Finds the policies that apply to a thread, by its marks, its user and its cgroup.

use core::{cell::Cell, mem::MaybeUninit};

use guard_common::matcher::{
    keys::user_key,
    selection::{ApplicablePolicies, CgroupInfo, PolicyAccumulator, Selection},
    table::header,
};

use crate::{
    kernel::Task,
    state::{cgroup, maps, marks, runs, table::LoadedTable},
};

/// Whether a policy may select an unmarked thread of the current cgroup, which is `id`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rg_needs_no_mark(id: u64) -> u64 {
    let Some(table) = LoadedTable::in_force().filter(|it| !it.selects(header::SELECTS_USERS))
    else {
        return 1;
    };
    if !table.selects_cgroups() {
        return 0;
    }
    cgroup::classify(table, Task::current(), id);
    rg_is_cgroup_selected(table.slot, id)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_is_cgroup_selected(slot: u64, id: u64) -> u64 {
    let is_selected = LoadedTable::in_slot(slot).and_then(|table| {
        let info = cgroup::info(table, id)?;
        Some(add_cgroup(empty(&mut MaybeUninit::uninit()), table, info))
    });
    is_selected.unwrap_or(true).into()
}

/// An empty accumulator in `storage`.
#[inline(always)]
pub fn empty(storage: &mut MaybeUninit<PolicyAccumulator>) -> &mut PolicyAccumulator {
    // `Default` would clear the storage a byte at a time.
    let words = core::hint::black_box(storage.as_mut_ptr().cast::<u64>());
    // SAFETY: the structure is only 64-bit words, and each is written.
    unsafe {
        (0..size_of::<PolicyAccumulator>() / 8)
            .for_each(|index| words.add(index).write_volatile(0));
        storage.assume_init_mut()
    }
}

#[inline(always)]
pub fn add_marks(policies: &mut PolicyAccumulator, table: LoadedTable, task: Task) {
    if let Some(marks) = marks::of(task) {
        policies.add_marks(marks.keys.iter().map(Cell::get), |key| table.selection(key));
    }
}

#[inline(always)]
pub fn of_user(table: LoadedTable, task: Task) -> Option<&'static Selection> {
    if !table.selects(header::SELECTS_USERS) {
        return None;
    }
    table.selection(user_key(task.user()))
}

/// Returns whether the thread's user is selected.
#[inline(always)]
pub fn add_user(policies: &mut PolicyAccumulator, table: LoadedTable, task: Task) -> bool {
    of_user(table, task).is_some_and(|selection| policies.add(selection) != 0)
}

/// Returns whether the cgroup, or its pod or container, is selected.
#[inline(always)]
pub fn add_cgroup(policies: &mut PolicyAccumulator, table: LoadedTable, info: &CgroupInfo) -> bool {
    let mut included = policies.add(&info.globs);
    let mut unknown = info.ids[0];
    for &id in &info.ids {
        if id == 0 {
            break;
        }
        if let Some(selection) = table.selection(id) {
            included |= policies.add(selection);
            unknown = 0;
        }
    }
    if cgroup::is_held(table, unknown) {
        policies.add_hold(&table);
        return true;
    }
    included != 0
}

/// The strictest mode among the policies of a thread's marks, with the first policy in that mode.
/// The pause is ignored.
#[derive(Clone, Copy)]
pub enum MarkedMode {
    Nothing,
    Audited(u32),
    Enforced(u32),
}

#[inline(always)]
pub fn mode_of_marks() -> MarkedMode {
    let packed = rg_mode_of_marks();
    match packed >> 32 {
        0 => MarkedMode::Nothing,
        1 => MarkedMode::Audited(packed as u32),
        _ => MarkedMode::Enforced(packed as u32),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_mode_of_marks() -> u64 {
    let Some(table) = LoadedTable::in_force() else {
        return 0;
    };
    let mut storage = MaybeUninit::uninit();
    let task = Task::current();
    let policies = empty(&mut storage);
    add_marks(policies, table, task);
    match policies.finish(&table, false) {
        None => 0,
        Some(applicable) if applicable.enforced.is_empty() => {
            1 << 32 | u64::from(applicable.selected.first())
        }
        Some(applicable) => 2 << 32 | u64::from(applicable.enforced.first()),
    }
}

/// The current thread's run, or 0 if no policy selects it.
#[inline(always)]
pub fn selected_run(table: LoadedTable) -> u64 {
    if table.selects_cgroups() {
        cgroup::classify(table, Task::current(), Task::current_cgroup_id());
    }
    rg_selected_run(table.slot)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_selected_run(slot: u64) -> u64 {
    let Some(table) = LoadedTable::in_slot(slot) else {
        return 0;
    };
    let (task, id) = (Task::current(), Task::current_cgroup_id());
    let info = cgroup::info(table, id);
    applicable(&mut MaybeUninit::uninit(), table, task, info)
        .map_or(0, |_| runs::of(table, task, id))
}

#[inline(always)]
pub fn applicable<'a>(
    storage: &'a mut MaybeUninit<PolicyAccumulator>,
    table: LoadedTable,
    task: Task,
    info: Option<&CgroupInfo>,
) -> Option<&'a ApplicablePolicies> {
    let policies = empty(storage);
    add_marks(policies, table, task);
    add_user(policies, table, task);
    if let Some(info) = info {
        add_cgroup(policies, table, info);
    }
    policies.finish(&table, maps::is_paused())
}
