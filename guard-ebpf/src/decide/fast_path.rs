//! Lets small reads of a capped device skip the evaluation, while every limit is far off.
//!
//! The answer is computed for all policies at once, so it holds for any reader.

use guard_common::{
    abi::{
        cache::{CacheKey, Epoch, FAST_PATH_BYTES, SMALL_READ},
        control::Control,
    },
    limits::{
        access::{Access, Blocking},
        stream::BULK,
    },
    matcher::{
        lookup::PolicyTable,
        policy_set::{GROUPS, PROBE_POLICY, PolicySet},
        search,
        table::file_rules,
    },
};

use super::{
    call,
    rules::{self, DEVICE},
};
use crate::{
    kernel::{File, Task},
    state::{files, maps, table::LoadedTable},
};

/// Whether the read may go ahead without an evaluation.
#[inline(always)]
pub fn applies(file: File, blocking: Blocking, epoch: Epoch) -> bool {
    files::get_unlikely(file).is_some_and(|open| {
        let key = CacheKey::fast_path(open.bytes.get(), blocking, epoch);
        // The answer expires by the byte count, so an uncounted reader could use it for ever.
        key.matches(true, open.fast_path.get())
            && call::is_small()
            && files::counts_current_reader(open)
    })
}

/// Caches whether the next reads may take the fast path. Call it after a read has been allowed.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rg_renew(file: u64) -> u64 {
    let file = File(file);
    // Only the programs that count also sample the reader's memory, so only they may skip samples.
    if !call::is_small()
        || !files::is_counting_instance()
        || maps::control(Control::ProbeThread) == Task::current().0
    {
        return 0;
    }
    let epoch = maps::epoch();
    let (Some(table), Some(open)) = (LoadedTable::in_force(), files::get(file)) else {
        return 0;
    };
    let blocking = open.blocking(Blocking::of(file.flags(), Access::Read));
    let key = CacheKey::fast_path(open.bytes.get(), blocking, epoch);
    if !key.matches(false, open.fast_path.get()) {
        let (own, other) = table.file_rules(rules::state(table, file, DEVICE), || blocking);
        let is_far = own == other && rg_is_far_from_limits(table.pack(other), file.0) != 0;
        open.fast_path.set(key.encode(is_far));
    }
    0
}

/// Whether no policy has a limit that the next block of small reads could reach.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_is_far_from_limits(rules: u64, file: u64) -> u64 {
    let file = File(file);
    let (Some((table, rules @ 1..)), Some(open)) = (LoadedTable::unpack(rules), files::get(file))
    else {
        return 0;
    };
    if table.word(rules + file_rules::LOWEST_RETAINED) < BULK {
        return 0;
    }
    // The self-test's cap is small, but applies only to files that the self-test has opened.
    let mut policies = PolicySet([u64::MAX; GROUPS]);
    policies.0[0] &= !(1 << PROBE_POLICY);
    let usage = open.usage_within(FAST_PATH_BYTES + SMALL_READ);
    (search::strictest_reached(&table, rules, &policies, &usage, 0).is_none()).into()
}
