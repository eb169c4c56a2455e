//! The verdict on one open or read of a pseudo-file.
//!
//! The steps of [`judge`] are called one after another because nested, their
//! frames would pass the 512 bytes of stack that a program has.

use core::mem::MaybeUninit;

use guard_common::{
    abi::control::Control,
    limits::{
        decision::{Access, Decision},
        verdict,
        verdict::Usage,
    },
    matcher::{
        identity::Root,
        table::{Table, ruling},
    },
};

use crate::{
    cgroup, clearance,
    kernel::{File, HookedFile, Task},
    maps, marks, matcher, meter, report, request, retention, screen, stream, subject,
    table::Policies,
    walk,
};

pub const ALLOW: i32 = 0;
/// What was just learnt of the reader's cgroup has been evicted, or the reader has been moved.
const UNKNOWN_CGROUP: Decision = Decision(u64::MAX);

/// Not inlined, so that an ordinary file does not pay for saving the registers that this needs.
#[inline(never)]
pub fn open(hooked: HookedFile, root: Root) -> i32 {
    judge(hooked, root as u64, Access::Open)
}

#[inline(never)]
pub fn read(hooked: HookedFile, root: Root) -> i32 {
    judge(hooked, root as u64, Access::Read)
}

#[inline(never)]
pub fn read_device(hooked: HookedFile) -> i32 {
    judge(hooked, matcher::DEVICE, Access::Read)
}

#[inline(always)]
fn judge(hooked: HookedFile, root: u64, access: Access) -> i32 {
    if !screen::needs_verdict(hooked, root, access) {
        return ALLOW;
    }
    let Some(table) = Policies::in_force().filter(|&table| may_be_selected(table)) else {
        return ALLOW;
    };
    let file = hooked.file();
    let assess = || match access {
        Access::Open => rg_assess_open(table.slot, file.0, root),
        Access::Read => rg_assess_read(table.slot, file.0, root),
    };
    let mut decision = Decision(assess());
    if decision == UNKNOWN_CGROUP {
        cgroup::learn(table, Task::current(), Task::current_cgroup_id());
        decision = Decision(assess());
    }
    if decision == UNKNOWN_CGROUP {
        maps::count(Control::TableFull);
        return ALLOW;
    }
    if decision.0 == 0 {
        if access == Access::Read && root == matcher::DEVICE {
            clearance::renew(file);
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
fn may_be_selected(table: Policies) -> bool {
    if table.selects_cgroups() {
        cgroup::learn(table, Task::current(), Task::current_cgroup_id());
        return true;
    }
    marks::of(Task::current()).is_some() || subject::of_user(table, Task::current()).is_some()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_assess_open(slot: u64, file: u64, root: u64) -> u64 {
    assess(slot, File(file), root, Access::Open).map_or(0, |decision| decision.0)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_assess_read(slot: u64, file: u64, root: u64) -> u64 {
    assess(slot, File(file), root, Access::Read).map_or(0, |decision| decision.0)
}

/// The limit that the current thread has reached on this file, if any.
#[inline(always)]
fn assess(slot: u64, file: File, root: u64, access: Access) -> Option<Decision> {
    let table = Policies::in_slot(slot)?;
    let mut storage = MaybeUninit::uninit();
    let gathered = subject::by_marks(&mut storage, table, Task::current());
    let needs_no_mark = subject::add_user(gathered, table, Task::current())
        | match cgroup::facts(table, Task::current_cgroup_id()) {
            Some(facts) => subject::add_cgroup(gathered, table, facts),
            None if table.selects_cgroups() => return Some(UNKNOWN_CGROUP),
            None => false,
        };
    let subject = subject::settle(gathered, table)?;

    let (ruling, is_blocking_open) = matcher::ruling(table, file, root, access);
    if ruling == 0 || !verdict::is_watched(&table, ruling, &subject.selected) {
        if is_blocking_open {
            meter::track(table, file, access, true)?.note_blocking_open();
        }
        return None;
    }
    let audited = !verdict::may_refuse(&table, ruling, &subject.enforced);
    let usage = match meter::track(table, file, access, audited) {
        // Its open has been reported, and there is nowhere to note that a read has.
        None if audited && access == Access::Read => return None,
        None => None,
        Some(open) => {
            if needs_no_mark {
                open.cgroup.set(Task::current_cgroup_id());
            }
            if is_blocking_open {
                open.note_blocking_open();
            }
            if access == Access::Open {
                Some(Usage::default())
            } else {
                let request = request::of(file, root);
                meter::count_by_position(file, root, request);
                stream::follow(table, file, ruling, request);
                retention::observe(file, table.word(ruling + ruling::LOWEST_RETAINED));
                Some(Usage {
                    walked: walk::step(table, file, ruling, request),
                    ..open.usage(file.position(), request)
                })
            }
        }
    };
    Decision::of(&table, ruling, subject, usage)
}
