//! The verdict on one open or read of a pseudo-file: prefilter, evaluate, report, refuse.
//!
//! The steps of [`judge`] are called one after another. Nested, their frames would pass the 512
//! bytes of stack that a program has.

use guard_common::{
    abi::control::Control, decision::Decision, limits::access::Access, matcher::identity::PathRoot,
};

use super::{
    facts::{self, UNKNOWN_CGROUP},
    fast_path, prefilter,
    rules::DEVICE,
    select,
};
use crate::{
    kernel::{ALLOW, HookedFile, Task},
    report,
    state::{cgroup, maps, marks, table::LoadedTable},
};

/// Not inlined, so that an ordinary file does not pay for saving the registers that this needs.
#[inline(never)]
pub fn open(hooked: HookedFile, root: PathRoot) -> i32 {
    judge(hooked, root as u64, Access::Open)
}

#[inline(never)]
pub fn read(hooked: HookedFile, root: PathRoot) -> i32 {
    judge(hooked, root as u64, Access::Read)
}

#[inline(never)]
pub fn read_device(hooked: HookedFile) -> i32 {
    judge(hooked, DEVICE, Access::Read)
}

#[inline(always)]
fn judge(hooked: HookedFile, root: u64, access: Access) -> i32 {
    if !prefilter::needs_evaluation(hooked, root, access) {
        return ALLOW;
    }
    let Some(table) = LoadedTable::in_force().filter(|&table| may_be_selected(table)) else {
        return ALLOW;
    };
    let file = hooked.file();
    let evaluate = || match access {
        Access::Open => facts::rg_evaluate_open(table.slot, file.0, root),
        Access::Read => facts::rg_evaluate_read(table.slot, file.0, root),
    };
    let mut decision = Decision(evaluate());
    if decision == UNKNOWN_CGROUP {
        cgroup::classify(table, Task::current(), Task::current_cgroup_id());
        decision = Decision(evaluate());
    }
    if decision == UNKNOWN_CGROUP {
        maps::count(Control::TableFull);
        return ALLOW;
    }
    if decision.0 == 0 {
        if access == Access::Read && root == DEVICE {
            fast_path::rg_renew(file.0);
        }
        return ALLOW;
    }
    report::finding(table, file, root, decision);
    if decision.kills(&table) {
        Task::kill_current();
    }
    -decision.errno(&table)
}

#[inline(always)]
fn may_be_selected(table: LoadedTable) -> bool {
    if table.selects_cgroups() {
        cgroup::classify(table, Task::current(), Task::current_cgroup_id());
        return true;
    }
    marks::of(Task::current()).is_some() || select::of_user(table, Task::current()).is_some()
}
