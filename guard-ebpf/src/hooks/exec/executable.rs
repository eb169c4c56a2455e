//! Marks a process that starts a selected program.

use guard_common::{
    abi::{control::outcome, record::NAME_BYTES},
    matcher::{
        keys::{NameHash, PathHash},
        table::header,
    },
};

use crate::{
    kernel::{self, File, MountedPath, PathStep, Task, layout, read},
    state::{marks, table::LoadedTable},
};

/// The most names and mounts that an executable's path is followed through.
const MAX_STEPS: u32 = 48;

/// Looks up the name as invoked, the path as invoked, and the file that runs, which for a script is
/// its interpreter. A selected program that the thread has no mark for yet starts a run.
#[inline(always)]
pub fn mark_if_selected(table: LoadedTable, binprm: u64) {
    if !table.selects(header::SELECTS_EXECUTABLES) {
        return;
    }
    let (task, run) = (Task::current(), kernel::random() | 1);
    let mut starts_run = false;
    let mut try_key = |key| {
        if let Some(selection) = table.selection(key) {
            let is_new = marks::add(task, key, run) == outcome::MARKED;
            starts_run |= is_new && !selection.include.is_empty();
        }
    };
    let invoked: u64 = read(binprm + layout!(binprm_filename));
    let start = if read::<u8>(invoked) == b'/' {
        0
    } else {
        rg_path_sum(task.working_directory().0)
    };
    try_key(NameHash(rg_name_hash(rg_last_name(invoked))).executable_key());
    try_key(PathHash::absolute(rg_extend_path(start, invoked)).executable_key());
    let running = File(read(binprm + layout!(binprm_file)));
    try_key(PathHash::absolute(rg_path_sum(running.path().0)).executable_key());
    if starts_run {
        marks::enter(task, run);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_path_sum(path: u64) -> u64 {
    let mut walk = MountedPath(path).walk();
    let mut hash = kernel::opaque(PathHash::ROOT);
    for _ in 0..MAX_STEPS {
        match walk.step() {
            PathStep::Name(name) => {
                hash = PathHash::component(NameHash(rg_name_hash(name))).join(hash)
            }
            PathStep::CrossedMount => {}
            PathStep::Root => return hash.sum(),
        }
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_extend_path(mut sum: u64, mut name: u64) -> u64 {
    for _ in 0..MAX_STEPS {
        sum = PathHash::absolute(sum)
            .join(PathHash::component(NameHash(rg_name_hash(name))))
            .sum();
        name = rg_next_name(name);
        if name == 0 {
            return sum;
        }
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_last_name(mut name: u64) -> u64 {
    for _ in 0..MAX_STEPS {
        match rg_next_name(name) {
            0 => break,
            next => name = next,
        }
    }
    name
}

/// The address after the next `/`, or 0 at the end of the path.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_next_name(name: u64) -> u64 {
    for index in 0..NAME_BYTES as u64 {
        match read::<u8>(name + index) {
            0 => break,
            b'/' => return name + index + 1,
            _ => {}
        }
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_name_hash(name: u64) -> u64 {
    let mut hash = NameHash::EMPTY;
    for index in 0..NAME_BYTES as u64 {
        match read::<u8>(name + index) {
            0 | b'/' => break,
            byte => hash = hash.push(byte),
        }
    }
    hash.0
}
