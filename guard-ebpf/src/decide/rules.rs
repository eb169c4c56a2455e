//! Finds a file's rules in the table, from its path or its device number.

use guard_common::{
    limits::access::{Access, Blocking},
    matcher::{
        identity::{self, Device, PathRoot},
        lookup::PolicyTable,
        table::header,
    },
};

use crate::{
    kernel::{File, ownership},
    state::{automaton, files, table::LoadedTable},
};

pub const DEVICE: u64 = PathRoot::Device as u64;

/// Whether any policy has a rule for a device that is used in this way.
#[inline(always)]
pub fn has_rules(device: Device, blocking: Blocking) -> bool {
    rg_has_rules(device.0.into(), blocking as u64) != 0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_has_rules(device: u64, blocking: u64) -> u64 {
    let Some(table) = LoadedTable::in_force() else {
        return 0;
    };
    let start = table.pack(table.start(PathRoot::Device));
    let state =
        automaton::rg_step_chunk(start, identity::device_chunk(Device(device as u32))) as u32;
    (table.file_rules(state, || Blocking::from_bits(blocking)) != (0, 0)).into()
}

/// The automaton's state after the file's path, or its device number.
#[inline(always)]
pub fn state(table: LoadedTable, file: File, root: u64) -> u32 {
    rg_state(table.slot, file.0, root) as u32
}

/// The file's rules for the current reader, or 0. Also whether this is a blocking open, on which
/// the rules for later reads depend.
#[inline(always)]
pub fn of(table: LoadedTable, file: File, root: u64, access: Access) -> (u32, bool) {
    let state = state(table, file, root);
    let found = rg_file_rules(table.pack(state), file.0, root, access as u64);
    (found as u32, access == Access::Open && found >> 32 != 0)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_state(slot: u64, file: u64, root: u64) -> u64 {
    let Some(table) = LoadedTable::in_slot(slot) else {
        return 0;
    };
    let start = table.pack(table.word(header::STARTS + root as u32) as u32);
    if root == DEVICE {
        automaton::rg_step_chunk(start, identity::device_chunk(File(file).device()))
    } else {
        automaton::rg_step_path(start, File(file).dentry())
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_file_rules(state: u64, file: u64, root: u64, access: u64) -> u64 {
    let Some((table, state)) = LoadedTable::unpack(state) else {
        return 0;
    };
    let access = match access == Access::Open as u64 {
        true => Access::Open,
        false => Access::Read,
    };
    let file = File(file);
    let mut is_blocking_open = false;
    let (own, other) = table.file_rules(state, || {
        let blocking = files::blocking(file, file.flags(), access);
        is_blocking_open = blocking == Blocking::Open;
        blocking
    });
    let is_own = || match root {
        DEVICE => ownership::rg_is_own_terminal(file.device().0.into()) != 0,
        _ => ownership::is_own(file, root),
    };
    let rules = if own != other && is_own() { own } else { other };
    u64::from(is_blocking_open) << 32 | u64::from(rules)
}
