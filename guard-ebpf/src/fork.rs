//! The verdict on a new thread, which needs a slot if its parent has marks.

use guard_common::control::Control;

use crate::{
    judge::ALLOW,
    kernel::Task,
    maps, marks, report,
    subject::{self, Reach},
};

const EAGAIN: i32 = 11;

#[inline(always)]
pub fn judge(child: Task) -> i32 {
    // Under `fmod_ret`, the last thread at this address may have ended unseen.
    marks::release(child);
    let Some(parent) = marks::of(Task::current()) else {
        return ALLOW;
    };
    let reach = subject::reach_of_marks();
    if marks::hand_down(parent, child, matches!(reach, Reach::Audited(_))) {
        return ALLOW;
    }
    let (policy, enforced) = match reach {
        Reach::Nothing => return ALLOW,
        Reach::Audited(policy) => (policy, false),
        Reach::Enforced(policy) => (policy, maps::control(Control::Paused) == 0),
    };
    report::no_room_for_thread(policy, enforced);
    // A child that would escape an enforced policy must not be born.
    if enforced { -EAGAIN } else { ALLOW }
}
