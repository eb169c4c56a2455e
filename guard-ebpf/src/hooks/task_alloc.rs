//! `task_alloc`: copies a thread's marks to its child, or fails the fork if there is no room.

use aya_ebpf::{
    macros::{fentry, lsm},
    programs::{FEntryContext, LsmContext},
};
use guard_common::abi::{
    control::Control,
    quota::{QuotaPool, QuotaTable},
};

use crate::{
    decide::select::{self, MarkedMode},
    kernel::{ALLOW, Task, address},
    report,
    state::{maps, marks},
};

const EAGAIN: i32 = 11;

#[lsm(hook = "task_alloc")]
pub fn rg_fork(ctx: LsmContext) -> i32 {
    let child = Task(address(ctx.arg(0)));
    // Without BPF LSM, the end of the last thread at this address may have been missed.
    marks::release(child);
    let Some(parent) = marks::of(Task::current()) else {
        return ALLOW;
    };
    let mode = select::mode_of_marks();
    let is_audited = match mode {
        MarkedMode::Nothing => parent.charge.get().pool == QuotaPool::of(QuotaTable::Threads, true),
        MarkedMode::Audited(_) => true,
        MarkedMode::Enforced(_) => false,
    };
    if marks::copy_to_child(parent, child, is_audited) {
        return ALLOW;
    }
    maps::count(Control::TableFull);
    let policy = match mode {
        MarkedMode::Nothing => return ALLOW,
        MarkedMode::Audited(policy) | MarkedMode::Enforced(policy) => policy,
    };
    let is_paused = maps::is_paused();
    // Nothing is refused during a pause, but the child should still be marked after `resume`.
    if is_paused && !is_audited && marks::copy_to_child(parent, child, true) {
        return ALLOW;
    }
    // A child without marks would escape an enforced policy, so the fork must fail.
    let is_refused = !is_audited && !is_paused;
    report::no_room_for_thread(policy, is_refused);
    if is_refused { -EAGAIN } else { ALLOW }
}

/// Without BPF LSM, a CPU skips [`rg_fork`] while another call of it is preempted there. This
/// second program then still copies the marks.
#[fentry]
pub fn rg_fork_backup(ctx: FEntryContext) -> i32 {
    let child = Task(address(ctx.arg(0)));
    if let Some(parent) = marks::of(Task::current())
        && marks::of(child).is_none()
    {
        let is_audited = parent.charge.get().pool == QuotaPool::of(QuotaTable::Threads, true);
        marks::copy_to_child(parent, child, is_audited);
    }
    0
}
