//! A task iterator that lists the selected processes, so that `status` and `ps` show exactly what
//! the other programs see.

use core::mem::MaybeUninit;

use guard_common::matcher::selection::MAX_CGROUP_IDS;

use crate::{
    decide::select,
    kernel::{IterContext, Task},
    state::{cgroup, runs, table::LoadedTable},
};

static NO_IDS: [u64; MAX_CGROUP_IDS] = [0; MAX_CGROUP_IDS];

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub fn rg_scan(ctx: *mut core::ffi::c_void) -> i32 {
    let iter = IterContext::new(ctx);
    if let Some(task) = iter.task() {
        write_row(task, &iter);
    }
    0
}

/// Writes a row if the task is a selected process.
#[inline(always)]
fn write_row(task: Task, iter: &IterContext) {
    let is_process = task.leader() == task && task.memory().0 != 0;
    let Some(table) = LoadedTable::in_force().filter(|_| is_process) else {
        return;
    };
    if table.selects_cgroups() {
        cgroup::classify(table, task, task.cgroup_id());
    }
    let info = cgroup::info(table, task.cgroup_id());
    if let Some(policies) = select::applicable(&mut MaybeUninit::uninit(), table, task, info) {
        // The fields of a `ProcessRow`, for which the stack has no room.
        iter.write(&task.pid_for_guard());
        iter.write(policies);
        iter.write(info.map_or(&NO_IDS, |info| &info.ids));
        iter.write(&runs::of(table, task, task.cgroup_id()));
    }
}
