//! Finds the one environment variable that a policy copies into its events.

use aya_ebpf::helpers::generated as helper;
use guard_common::matcher::{lookup::PolicyTable, table::TASK_ENV_WORDS};

use crate::{
    kernel::{Task, strings},
    state::table::LoadedTable,
};

/// The search covers 512 variables.
const BATCHES: u32 = 16;
const VARIABLES_PER_BATCH: u32 = 32;
/// Set in an address that is that of the value, and not of the next variable to try.
const FOUND: u64 = 1 << 63;

/// The user address of the value of the variable named at offset `name`, or 0.
#[inline(always)]
pub fn find(table: LoadedTable, name: u32) -> u64 {
    if name == 0 {
        0
    } else {
        rg_find_variable(table.pack(name))
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_find_variable(name: u64) -> u64 {
    let (mut variable, end) = Task::current().memory().environment();
    for _ in 0..BATCHES {
        variable = rg_try_variables(name, variable, end);
    }
    if variable & FOUND != 0 {
        variable & !FOUND
    } else {
        0
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_try_variables(name: u64, mut variable: u64, end: u64) -> u64 {
    for _ in 0..VARIABLES_PER_BATCH {
        if variable == 0 || variable >= end {
            break;
        }
        variable = match rg_value_of(name, variable) {
            0 => strings::rg_next_string(variable),
            value => return value | FOUND,
        };
    }
    variable
}

/// The address after `NAME=` if the variable opens with it, or else 0.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_value_of(name: u64, variable: u64) -> u64 {
    let Some((table, name)) = LoadedTable::unpack(name) else {
        return 0;
    };
    for index in 0..TASK_ENV_WORDS {
        let expected = table.word(name + index);
        let at = variable + 8 * u64::from(index);
        let mut found = 0_u64;
        // SAFETY: the helper checks the address, and writes only the eight bytes.
        unsafe { helper::bpf_probe_read_user((&raw mut found).cast(), 8, at as _) };
        // A name is ASCII, so adding 0x7f sets the top bit of each byte that is used.
        let used = (expected + 0x7f7f_7f7f_7f7f_7f7f) >> 7 & 0x0101_0101_0101_0101;
        if found & (used * 0xff) != expected {
            return 0;
        }
        if expected >> 56 == 0 {
            return at + (used.wrapping_mul(0x0101_0101_0101_0101) >> 56);
        }
    }
    variable + 8 * u64::from(TASK_ENV_WORDS)
}
