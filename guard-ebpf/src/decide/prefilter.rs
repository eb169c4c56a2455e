//! Rules out most opens and reads of pseudo-files with a look-up or two.

use guard_common::{
    abi::cache::{CacheKey, Epoch},
    limits::access::{Access, Blocking},
    matcher::{identity::Device, lookup::PolicyTable},
};

use super::{
    fast_path,
    rules::{self, DEVICE},
    select,
};
use crate::{
    kernel::{HookedFile, Task},
    state::{cache::AnswerCache, files, maps, marks, table::LoadedTable},
};

static DEVICE_RULES: AnswerCache = AnswerCache::new();
static SELECTED_CGROUPS: AnswerCache = AnswerCache::new();

/// False only if a full evaluation would find nothing.
#[inline(always)]
pub fn needs_evaluation(hooked: HookedFile, root: u64, access: Access) -> bool {
    if root != DEVICE {
        return LoadedTable::in_force()
            .is_some_and(|it| it.may_match(root as u32, hooked.leaf_bit()))
            && may_be_selected(maps::epoch());
    }
    // A blocking open must be noted if a later read could be refused. So it is looked up as a read,
    // whose rules include all of those for an open.
    let blocking = match access {
        Access::Open => Blocking::of(hooked.flags(), Access::Read),
        Access::Read => files::blocking(hooked.file(), hooked.flags(), access),
    };
    let epoch = maps::epoch();
    has_rules(hooked.device(), blocking, epoch)
        && !(access == Access::Read && fast_path::applies(hooked.file(), blocking, epoch))
        && may_be_selected(epoch)
}

#[inline(always)]
fn has_rules(device: Device, blocking: Blocking, epoch: Epoch) -> bool {
    DEVICE_RULES.get_or_compute(CacheKey::device_has_rules(device, blocking, epoch), || {
        rules::has_rules(device, blocking)
    })
}

#[inline(always)]
fn may_be_selected(epoch: Epoch) -> bool {
    let cgroup = Task::current_cgroup_id();
    SELECTED_CGROUPS.get_or_compute(CacheKey::cgroup_is_selected(cgroup, epoch), || {
        select::rg_needs_no_mark(cgroup) != 0
    }) || marks::of(Task::current()).is_some()
}
