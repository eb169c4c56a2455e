//! Marks a process that starts with a selected environment variable.

use aya_ebpf::helpers::generated as helper;
use guard_common::matcher::{
    keys::{MAX_VARIABLE_BYTES, NameHash},
    table::header,
};

use crate::{
    decide::select,
    kernel::{self, Task, layout, read, strings},
    state::{marks, table::LoadedTable},
};

/// Two nested loops of this length cover 4,096 variables.
const BATCH: u64 = 64;

/// An agent sets a variable in each of its commands. So a variable starts a run only for a thread
/// that is in none, and the commands of a guarded agent stay in the agent's run.
#[inline(always)]
pub fn mark_if_selected(table: LoadedTable, binprm: u64) {
    if table.selects(header::SELECTS_VARIABLES) {
        let was_selected = select::selected_run(table) != 0;
        let run = if was_selected {
            0
        } else {
            kernel::random() | 1
        };
        rg_mark_variables(table.slot, binprm, run);
        if !was_selected && select::selected_run(table) != 0 {
            marks::enter(Task::current(), run);
        }
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_mark_variables(slot: u64, binprm: u64, run: u64) -> u64 {
    let count_at = |offset| u64::from(read::<u32>(binprm + offset));
    let arguments = count_at(layout!(binprm_arguments));
    let mut at = strings::skip(read(binprm + layout!(binprm_strings)), arguments);
    let count = count_at(layout!(binprm_variables));
    for batch in 0..BATCH {
        if batch * BATCH >= count {
            break;
        }
        at = rg_mark_batch(slot, at, count - batch * BATCH, run);
    }
    at
}

/// Returns the address of the next variable.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_mark_batch(slot: u64, mut at: u64, count: u64, run: u64) -> u64 {
    for index in 0..BATCH {
        if index >= count {
            break;
        }
        for end in [b'=', 0] {
            rg_mark_key(slot, rg_variable_key(at, end.into()), run);
        }
        at = strings::rg_next_string(at);
    }
    at
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_mark_key(slot: u64, key: u64, run: u64) -> u64 {
    match LoadedTable::in_slot(slot).and_then(|table| table.selection(key)) {
        Some(_) => marks::add(Task::current(), key, run).into(),
        None => 0,
    }
}

/// The key of the text at `at` up to the byte `end`, or 0 if that is too far.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_variable_key(at: u64, end: u64) -> u64 {
    // One byte more than is examined, since the helper ends a truncated string with a zero.
    let mut words = [0_u64; (MAX_VARIABLE_BYTES + 2) / 8];
    // SAFETY: the helper checks the address, and writes at most the words.
    unsafe {
        helper::bpf_probe_read_user_str(
            words.as_mut_ptr().cast(),
            size_of_val(&words) as u32,
            at as _,
        )
    };
    let mut hash = NameHash::EMPTY;
    for index in 0..=MAX_VARIABLE_BYTES {
        match (words[index / 8] >> (index % 8 * 8)) as u8 {
            byte if byte == end as u8 => return hash.variable_key(),
            byte => hash = hash.push(byte),
        }
    }
    0
}
