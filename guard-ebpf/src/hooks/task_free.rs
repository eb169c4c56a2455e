//! `task_free`: frees a thread's marks.

use aya_ebpf::{macros::lsm, programs::LsmContext};

use crate::{
    kernel::{ALLOW, Task},
    state::marks,
};

#[lsm(hook = "task_free")]
pub fn rg_exit(ctx: LsmContext) -> i32 {
    marks::release(Task(ctx.arg(0)));
    ALLOW
}
