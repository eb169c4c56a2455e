//! Lets most opens and reads of pseudo-files go at the cost of a look or two.

use guard_common::{
    abi::memo::{Epoch, Question},
    limits::decision::{Access, Blocking},
    matcher::{identity::Device, table::Table},
};

use crate::{
    clearance,
    kernel::{HookedFile, Task},
    maps, marks,
    matcher::{self, DEVICE},
    memo::Memo,
    meter, subject,
    table::Policies,
};

static RULED_DEVICES: Memo = Memo::new();
static SELECTED_CGROUPS: Memo = Memo::new();

/// False only if the whole verdict would find nothing.
#[inline(always)]
pub fn needs_verdict(hooked: HookedFile, root: u64, access: Access) -> bool {
    if root != DEVICE {
        return Policies::in_force().is_some_and(|it| it.may_match(root as u32, hooked.leaf_bit()))
            && may_be_selected(maps::epoch());
    }
    // An open is noted if a later read could be refused, and every rule for it is also one for that.
    let blocking = match access {
        Access::Open => Blocking::of(hooked.flags(), Access::Read),
        Access::Read => meter::blocking(hooked.file(), hooked.flags(), access),
    };
    let epoch = maps::epoch();
    is_ruled(hooked.device(), blocking, epoch)
        && !(access == Access::Read && clearance::covers(hooked.file(), blocking, epoch))
        && may_be_selected(epoch)
}

#[inline(always)]
fn is_ruled(device: Device, blocking: Blocking, epoch: Epoch) -> bool {
    RULED_DEVICES.ask(Question::is_ruled(device, blocking, epoch), || {
        matcher::has_ruling(device, blocking)
    })
}

#[inline(always)]
fn may_be_selected(epoch: Epoch) -> bool {
    let cgroup = Task::current_cgroup_id();
    SELECTED_CGROUPS.ask(Question::is_selected(cgroup, epoch), || {
        subject::may_need_no_mark(cgroup)
    }) || marks::of(Task::current()).is_some()
}
