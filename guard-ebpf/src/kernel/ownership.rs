//! Whether a file is the current process's own: in its `/proc/PID` directory, or its terminal.

use guard_common::matcher::identity::{Device, PathRoot};

use super::{File, NameTree, Task};

/// Whether the file is in the `/proc/PID` directory of the current process.
#[inline(always)]
pub fn is_own(file: File, root: u64) -> bool {
    root == PathRoot::Proc as u64 && rg_is_own(file.dentry()) != 0
}

/// Compares host pids, and not the directory's name, so it works across pid namespaces.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_is_own(dentry: u64) -> u64 {
    let tree = NameTree::dentries();
    let top = tree.ancestor(dentry, tree.depth(dentry).wrapping_sub(1));
    Task::of_proc_dir(top)
        .is_some_and(|owner| owner.process() == Task::current().process())
        .into()
}

/// Whether the device is the current process's controlling terminal, or on its stdio.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rg_is_own_terminal(device: u64) -> u64 {
    let (task, device) = (Task::current(), Device(device as u32));
    let is_on = |number| {
        let file = task.descriptor(number);
        file.device() == device && file.is_character_device()
    };
    (task.terminal() == device || (0..3).any(is_on)).into()
}
