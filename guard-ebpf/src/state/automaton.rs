//! Runs a path or a device number through the table's automaton. States are packed with their
//! table's slot.

use guard_common::{
    abi::record::NAME_BYTES,
    matcher::{identity::MAX_DEPTH, lookup::PolicyTable},
};

use super::table::LoadedTable;
use crate::kernel::{NameTree, read};

/// Feeds the `depth` names from the root down to `leaf`, and returns the last state. After each
/// name, `visit` gets the state and the number of levels left to the leaf.
///
/// It climbs from the leaf anew for each name, to need no buffer. A program that can be preempted
/// could keep one only on its small stack.
#[inline(always)]
pub fn step_path(
    tree: NameTree,
    mut state: u64,
    leaf: u64,
    depth: u64,
    mut visit: impl FnMut(u64, u64),
) -> u64 {
    for level in 0..u64::from(MAX_DEPTH) {
        if level == depth || state as u32 == 0 {
            break;
        }
        let generations = depth - level - 1;
        state = rg_step_name(
            rg_step_chunk(state, b'/'.into()),
            tree.name(tree.ancestor(leaf, generations)),
        );
        visit(state, generations);
    }
    state
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rg_step_path(start: u64, dentry: u64) -> u64 {
    let depth = NameTree::dentries().depth(dentry);
    step_path(NameTree::dentries(), start, dentry, depth, |_, _| {})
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
pub extern "C" fn rg_step_chunk(state: u64, chunk: u64) -> u64 {
    let Some((table, mut state)) = LoadedTable::unpack(state) else {
        return 0;
    };
    for index in 0..8 {
        let byte = (chunk >> (8 * index)) as u8;
        if byte == 0 || state == 0 {
            break;
        }
        state = table.step(state, byte);
    }
    table.pack(state)
}
