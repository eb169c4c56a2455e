//! Measures how much the reader, and the ancestors that may capture its output, have grown.

use crate::{
    kernel::{self, File, Task},
    state::{files, marks},
};

const STDOUT: u64 = 1;

/// Notes a read of a file whose lowest `maxRetained` is `limit`, and samples the growth if due.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rg_observe(file: u64, limit: u64) -> u64 {
    let Some(open) = files::get(File(file)) else {
        return 0;
    };
    let reader = Task::current();
    if open
        .retention
        .wants_sample(kernel::now_ns(), open.bytes.get(), reader.memory().0, limit)
    {
        open.retention.growth.set(rg_growth(file));
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rg_growth(file: u64) -> u64 {
    let Some(open) = files::get(File(file)) else {
        return 0;
    };
    let mut task = Task::current();
    let may_be_captured = task.descriptor(STDOUT).is_pipe_or_socket();
    let mut growth = 0;
    for holder in &open.retention.holders {
        let memory = task.memory();
        growth += holder.growth(memory.0, memory.private_bytes());
        task = Task(rg_guarded_parent(task.0, open.cgroup.get()));
        if !may_be_captured || task.0 == 0 {
            break;
        }
    }
    growth
}

/// The task's parent, if it is marked or in the selected `cgroup`, or else 0.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_guarded_parent(task: u64, cgroup: u64) -> u64 {
    let parent = Task(task).parent();
    if marks::of(parent).is_some() || parent.cgroup_id() == cgroup {
        parent.0
    } else {
        0
    }
}
