//! readguard's hooks. Each gathers facts, asks `guard-common` for the
//! decision, and reports it.
//!
//! Functions named `rg_*` are BPF global functions: the verifier checks each
//! once, however often it is called, which keeps loops cheap to load on 5.10.
//! They can take and return only integers.
//!
//! The loader attaches an `lsm` program as `fmod_ret` or `fentry` where BPF LSM
//! is off. None passes on an earlier program's refusal, because the kernel
//! runs no further program after one.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(
    clippy::needless_borrows_for_generic_args,
    reason = "passed by value, a map entry is first copied to the small stack"
)]

mod cgroup;
mod clearance;
mod executable;
mod fork;
mod judge;
mod kernel;
mod maps;
mod marks;
mod matcher;
mod memo;
mod meter;
mod report;
mod request;
mod retention;
mod screen;
mod share;
mod stream;
mod subject;
mod table;
mod task_env;
mod variables;
mod walk;

use aya_ebpf::{
    macros::{fentry, fexit, lsm},
    programs::{FEntryContext, FExitContext, LsmContext},
};
use guard_common::{
    abi::control::PRCTL_TICKET,
    matcher::identity::{Device, Root},
};

use crate::{
    judge::ALLOW,
    kernel::{HookedFile, Task, address, argument, position_of_request, read},
    table::Policies,
};

const MAY_READ: i32 = 4;

#[lsm(hook = "file_open")]
pub fn rg_open(ctx: LsmContext) -> i32 {
    let file = HookedFile(ctx.arg(0));
    match file.root() {
        Some(root) if file.is_readable() => judge::open(file, root),
        _ => ALLOW,
    }
}

/// Runs for every read and write on the host, so ordinary files leave at once.
#[lsm(hook = "file_permission")]
pub fn rg_read(ctx: LsmContext) -> i32 {
    if ctx.arg::<i32>(1) & MAY_READ == 0 {
        return ALLOW;
    }
    let file = HookedFile(ctx.arg(0));
    match file.root() {
        Some(Root::Device) => judge::read_device(file),
        Some(root) => judge::read(file, root),
        None => ALLOW,
    }
}

#[lsm(hook = "file_free_security")]
pub fn rg_close(ctx: LsmContext) -> i32 {
    let file = HookedFile(ctx.arg(0)).file();
    if meter::may_have_slot(file)
        && let Some(total) = meter::release(file)
    {
        report::total(&total);
    }
    ALLOW
}

/// Follows a `read(file, buffer, len, position)` operation.
#[fexit]
pub fn rg_count_read(ctx: FExitContext) -> i32 {
    let end = || read(argument(&ctx, 3));
    meter::count(HookedFile(ctx.arg(0)), end, ctx.arg(4));
    0
}

/// Follows `vfs_read`, on a kernel where the `read` of `/dev/zero` cannot be hooked.
#[fexit]
pub fn rg_count_zero(ctx: FExitContext) -> i32 {
    let file = HookedFile(ctx.arg(0));
    if file.root() == Some(Root::Device) && file.device() == Device::new(1, 5) {
        meter::count(file, || read(argument(&ctx, 3)), ctx.arg(4));
    }
    0
}

/// Follows a `read_iter(request, iterator)` operation.
#[fexit]
pub fn rg_count_iter(ctx: FExitContext) -> i32 {
    let end = || position_of_request(ctx.arg(0));
    meter::count(HookedFile::of_request(ctx.arg(0)), end, ctx.arg(2));
    0
}

/// Follows `seq_read_iter`, which sysfs and tracefs also call. They are counted in other ways.
#[fexit]
pub fn rg_count_seq(ctx: FExitContext) -> i32 {
    let file = HookedFile::of_request(ctx.arg(0));
    if !matches!(
        file.root(),
        Some(Root::Sys | Root::CgroupFiles | Root::Tracing)
    ) {
        meter::count(file, || position_of_request(ctx.arg(0)), ctx.arg(2));
    }
    0
}

#[lsm(hook = "task_alloc")]
pub fn rg_fork(ctx: LsmContext) -> i32 {
    fork::judge(Task(address(ctx.arg(0))))
}

#[fentry]
pub fn rg_fork_backup(ctx: FEntryContext) -> i32 {
    fork::back_up(Task(address(ctx.arg(0))));
    0
}

#[lsm(hook = "task_free")]
pub fn rg_exit(ctx: LsmContext) -> i32 {
    marks::release(Task(ctx.arg(0)));
    ALLOW
}

#[lsm(hook = "bprm_committed_creds")]
pub fn rg_exec(ctx: LsmContext) -> i32 {
    if let Some(table) = Policies::in_force() {
        executable::mark_if_selected(table, address(ctx.arg(0)));
        variables::mark_if_selected(table, address(ctx.arg(0)));
    }
    ALLOW
}

/// Only watches `prctl`: an `fentry` program cannot change its result.
#[fentry]
pub fn rg_ticket(ctx: FEntryContext) -> i32 {
    if ctx.arg::<i32>(0) == PRCTL_TICKET {
        marks::redeem(ctx.arg(1));
    }
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub fn rg_adopt(ctx: *mut core::ffi::c_void) -> i32 {
    if let Some(task) = kernel::Visit::new(ctx).task() {
        marks::adopt(task);
    }
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub fn rg_census(ctx: *mut core::ffi::c_void) -> i32 {
    let visit = kernel::Visit::new(ctx);
    if let Some(task) = visit.task() {
        subject::census(task, &visit);
    }
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// No path leads here; the verifier would refuse a program with one.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
