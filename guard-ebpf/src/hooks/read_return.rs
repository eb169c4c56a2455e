//! Counts the bytes that a read has delivered. An LSM hook runs before the read and cannot know
//! that, so these programs run on return from the kernel functions that implement it.

use aya_ebpf::{macros::fexit, programs::FExitContext};
use guard_common::{
    abi::control::Control,
    matcher::identity::{Device, PathRoot},
};

use crate::{
    kernel::{HookedFile, Task, argument, layout, position_of_kiocb, read},
    state::{files, maps},
};

/// Runs after a `read(file, buffer, len, position)` operation.
#[fexit]
pub fn rg_count_read(ctx: FExitContext) -> i32 {
    let end = || read(argument(&ctx, 3));
    count(HookedFile(ctx.arg(0)), end, ctx.arg(4));
    0
}

/// Runs after `vfs_read`, on a kernel where the `read` of `/dev/zero` cannot be attached to.
#[fexit]
pub fn rg_count_zero(ctx: FExitContext) -> i32 {
    let file = HookedFile(ctx.arg(0));
    if file.root() == Some(PathRoot::Device) && file.device() == Device::new(1, 5) {
        count(file, || read(argument(&ctx, 3)), ctx.arg(4));
    }
    0
}

/// Runs after a `read_iter(kiocb, iterator)` operation.
#[fexit]
pub fn rg_count_iter(ctx: FExitContext) -> i32 {
    let end = || position_of_kiocb(ctx.arg(0));
    count(HookedFile::of_kiocb(ctx.arg(0)), end, ctx.arg(2));
    0
}

/// Runs after `seq_read_iter`. Files of sysfs and tracefs also use it, but are counted elsewhere.
#[fexit]
pub fn rg_count_seq(ctx: FExitContext) -> i32 {
    let file = HookedFile::of_kiocb(ctx.arg(0));
    if !matches!(
        file.root(),
        Some(PathRoot::Sys | PathRoot::CgroupFiles | PathRoot::Tracing)
    ) {
        count(file, || position_of_kiocb(ctx.arg(0)), ctx.arg(2));
    }
    0
}

/// Counts a finished read. `end` gives the position at which it ended.
#[inline(always)]
fn count(hooked: HookedFile, end: impl FnOnce() -> u64, delivered: i64) {
    if delivered <= 0 {
        return;
    }
    if let probe_thread @ 1.. = maps::control(Control::ProbeThread)
        && probe_thread == Task::current().0
        && maps::control(Control::TestedInstance) == layout!(instance)
    {
        maps::add_to_control(Control::ProbeBytes, delivered as u64);
    }
    let Some(open) = files::get_unlikely(hooked.file()).filter(|_| files::is_counting_instance())
    else {
        return;
    };
    let offset = end().wrapping_sub(delivered as u64);
    files::charge(open, offset, delivered as u64, hooked.position());
}
