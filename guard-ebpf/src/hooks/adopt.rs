//! A task iterator that marks the threads of processes that started before their selector existed.

use crate::{
    kernel::{IterContext, Task},
    state::{maps, marks},
};

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub fn rg_adopt(ctx: *mut core::ffi::c_void) -> i32 {
    if let Some(task) = IterContext::new(ctx).task() {
        adopt(task);
    }
    0
}

/// The guard has put a ticket under the pid of each process that is to be marked.
#[inline(always)]
fn adopt(task: Task) {
    if let Some(ticket) = maps::ticket(task.pid_for_guard()) {
        marks::grant(task, ticket);
        if marks::of(task).is_some_and(|thread| thread.run.get() == 0) {
            marks::enter(task, ticket.marks.run);
        }
    }
}
