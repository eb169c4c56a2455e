//! The verdict on a new thread, which needs a slot if its parent has marks.

use guard_common::abi::{
    control::Control,
    share::{Pool, SharedTable},
};

use crate::{
    judge::ALLOW,
    kernel::Task,
    maps, marks, report,
    subject::{self, Reach},
};

const EAGAIN: i32 = 11;

/// Under `fmod_ret`, a CPU skips [`judge`] while that is preempted there. This runs all the same.
#[inline(always)]
pub fn back_up(child: Task) {
    if let Some(parent) = marks::of(Task::current())
        && marks::of(child).is_none()
    {
        let is_audited = parent.charge.get().pool == Pool::of(SharedTable::Threads, true);
        marks::hand_down(parent, child, is_audited);
    }
}

#[inline(always)]
pub fn judge(child: Task) -> i32 {
    // Under `fmod_ret`, the last thread at this address may have ended unseen.
    marks::release(child);
    let Some(parent) = marks::of(Task::current()) else {
        return ALLOW;
    };
    let reach = subject::reach_of_marks();
    let is_audited = match reach {
        Reach::Nothing => parent.charge.get().pool == Pool::of(SharedTable::Threads, true),
        Reach::Audited(_) => true,
        Reach::Enforced(_) => false,
    };
    if marks::hand_down(parent, child, is_audited) {
        return ALLOW;
    }
    maps::count(Control::TableFull);
    let policy = match reach {
        Reach::Nothing => return ALLOW,
        Reach::Audited(policy) | Reach::Enforced(policy) => policy,
    };
    let is_paused = maps::is_paused();
    // It is only audited for now, and should still be tagged after `resume`.
    if is_paused && !is_audited && marks::hand_down(parent, child, true) {
        return ALLOW;
    }
    // A child that would escape an enforced policy must not be born.
    let is_refused = !is_audited && !is_paused;
    report::no_room_for_thread(policy, is_refused);
    if is_refused { -EAGAIN } else { ALLOW }
}
