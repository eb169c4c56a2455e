//! Runs a file's identity through the automaton.

use guard_common::{
    abi::record::NAME_BYTES,
    limits::decision::{Access, Blocking},
    matcher::{
        identity,
        identity::{Device, MAX_DEPTH, Root},
        table::{Table, header},
    },
};

use crate::{
    kernel::{File, Task, Tree, read},
    meter,
    table::Policies,
};

pub const DEVICE: u64 = Root::Device as u64;

/// Whether any policy has a rule for a device that is used in this way.
#[inline(always)]
pub fn has_ruling(device: Device, blocking: Blocking) -> bool {
    rg_has_ruling(device.0.into(), blocking as u64) != 0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_has_ruling(device: u64, blocking: u64) -> u64 {
    let Some(table) = Policies::in_force() else {
        return 0;
    };
    let start = table.place(table.start(Root::Device));
    let state = rg_step_chunk(start, identity::device_chunk(Device(device as u32))) as u32;
    (table.rulings(state, || Blocking::from_bits(blocking)) != (0, 0)).into()
}

/// The automaton's state after the file's path, or its device number.
#[inline(always)]
pub fn state(table: Policies, file: File, root: u64) -> u32 {
    rg_state(table.slot, file.0, root) as u32
}

/// What the policies say about the file, for the current reader; 0 for nothing. Also whether this
/// is a blocking open, on which later rulings will depend.
#[inline(always)]
pub fn ruling(table: Policies, file: File, root: u64, access: Access) -> (u32, bool) {
    let state = state(table, file, root);
    let found = rg_ruling(table.place(state), file.0, root, access as u64);
    (found as u32, access == Access::Open && found >> 32 != 0)
}

/// Whether the file lies in the `/proc` folder of the current process.
#[inline(always)]
pub fn is_own(file: File, root: u64) -> bool {
    root == Root::Proc as u64 && rg_is_own(file.dentry()) != 0
}

/// The state after `/` and the name of one of `node`'s ancestors.
#[inline(always)]
pub fn step_ancestor(tree: Tree, state: u64, node: u64, generations: u64) -> u64 {
    rg_step_name(
        rg_step_chunk(state, b'/'.into()),
        tree.name(tree.ancestor(node, generations)),
    )
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_state(slot: u64, file: u64, root: u64) -> u64 {
    let Some(table) = Policies::in_slot(slot) else {
        return 0;
    };
    let start = table.place(table.word(header::STARTS + root as u32) as u32);
    if root == DEVICE {
        rg_step_chunk(start, identity::device_chunk(File(file).device()))
    } else {
        rg_step_path(start, File(file).dentry())
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_ruling(state: u64, file: u64, root: u64, access: u64) -> u64 {
    let Some((table, state)) = Policies::at(state) else {
        return 0;
    };
    let access = match access == Access::Open as u64 {
        true => Access::Open,
        false => Access::Read,
    };
    let file = File(file);
    let mut is_blocking_open = false;
    let (own, other) = table.rulings(state, || {
        let blocking = meter::blocking(file, file.flags(), access);
        is_blocking_open = blocking == Blocking::Open;
        blocking
    });
    let is_own = || match root {
        DEVICE => rg_is_own_terminal(file.device().0.into()) != 0,
        _ => is_own(file, root),
    };
    let ruling = if own != other && is_own() { own } else { other };
    u64::from(is_blocking_open) << 32 | u64::from(ruling)
}

/// Whether the device is the current process's controlling terminal, or on its stdio.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_is_own_terminal(device: u64) -> u64 {
    let (task, device) = (Task::current(), Device(device as u32));
    let is_on = |number| {
        let file = task.descriptor(number);
        file.device() == device && file.is_character_device()
    };
    (task.terminal() == device || (0..3).any(is_on)).into()
}

/// Feeds a path from its root. Climbing anew for each name needs no buffer,
/// which a hook that can be preempted could keep only on its small stack.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_step_path(start: u64, dentry: u64) -> u64 {
    let depth = Tree::dentries().depth(dentry);
    let mut state = start;
    for level in 0..u64::from(MAX_DEPTH) {
        if level == depth || state as u32 == 0 {
            break;
        }
        state = step_ancestor(Tree::dentries(), state, dentry, depth - level - 1);
    }
    state
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_step_name(mut state: u64, name: u64) -> u64 {
    const ONES: u64 = u64::MAX / 0xff;
    for index in 0..NAME_BYTES as u64 / 8 {
        let chunk: u64 = read(name + 8 * index);
        state = rg_step_chunk(state, chunk);
        let has_zero_byte = chunk.wrapping_sub(ONES) & !chunk & ONES << 7 != 0;
        if has_zero_byte || state as u32 == 0 {
            break;
        }
    }
    state
}

/// Feeds up to eight bytes, lowest first, and stops at a zero.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_step_chunk(state: u64, chunk: u64) -> u64 {
    let Some((table, mut state)) = Policies::at(state) else {
        return 0;
    };
    for index in 0..8 {
        let byte = (chunk >> (8 * index)) as u8;
        if byte == 0 || state == 0 {
            break;
        }
        state = table.step(state, byte);
    }
    table.place(state)
}

/// Compares the processes themselves, so it holds across pid namespaces.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_is_own(dentry: u64) -> u64 {
    let tree = Tree::dentries();
    let top = tree.ancestor(dentry, tree.depth(dentry).wrapping_sub(1));
    Task::of_proc_folder(top)
        .is_some_and(|owner| owner.process() == Task::current().process())
        .into()
}
