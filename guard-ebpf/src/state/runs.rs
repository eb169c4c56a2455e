//! Which run a thread is in: that of its marks, or else its cgroup's.

use super::{cgroup, marks, table::LoadedTable};
use crate::kernel::Task;

#[inline(always)]
pub fn current(table: LoadedTable) -> u64 {
    rg_current_run(table.slot)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_current_run(slot: u64) -> u64 {
    let id = Task::current_cgroup_id();
    LoadedTable::in_slot(slot).map_or(id, |table| of(table, Task::current(), id))
}

#[inline(always)]
pub fn of(table: LoadedTable, task: Task, cgroup_id: u64) -> u64 {
    match marks::of(task).map(|thread| thread.run.get()) {
        Some(run @ 1..) => run,
        _ => of_cgroup(table, cgroup_id),
    }
}

#[inline(always)]
pub fn of_cgroup(table: LoadedTable, id: u64) -> u64 {
    cgroup::info(table, id).map_or(id, |info| info.run)
}
