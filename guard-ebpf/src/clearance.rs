//! Spares small reads of a capped device the whole verdict, while every limit is far off.
//!
//! The answer is worked out for all policies at once, so it holds for whoever reads.

use guard_common::{
    abi::{
        control::Control,
        memo::{Epoch, Question, SMALL_READ, STRETCH},
    },
    limits::{
        decision::{Access, Blocking},
        stream::BULK,
        verdict,
    },
    matcher::{
        subject::{GROUPS, PROBE_POLICY, PolicySet},
        table::{Table, ruling},
    },
};

use crate::{
    kernel::{File, Task},
    maps, matcher, meter, request,
    table::Policies,
};

/// Whether the read may go ahead unjudged.
#[inline(always)]
pub fn covers(file: File, blocking: Blocking, epoch: Epoch) -> bool {
    meter::of_any(file).is_some_and(|open| {
        let question = Question::is_clear(open.bytes.get(), blocking, epoch);
        // A reader that is not counted would never come to the end of the stretch.
        question.is_answered(true, open.clearance.get())
            && request::is_small()
            && meter::counts_current_reader(open)
    })
}

/// Called once a read has been judged and let through.
#[inline(always)]
pub fn renew(file: File) {
    rg_renew_clearance(file.0);
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_renew_clearance(file: u64) -> u64 {
    let file = File(file);
    // Only the programs that count also sample the reader's memory, so only they may skip that.
    if !request::is_small()
        || !meter::is_ours_to_count()
        || maps::control(Control::ProbeThread) == Task::current().0
    {
        return 0;
    }
    let epoch = maps::epoch();
    let (Some(table), Some(open)) = (Policies::in_force(), meter::of(file)) else {
        return 0;
    };
    let blocking = open.blocking(Blocking::of(file.flags(), Access::Read));
    let question = Question::is_clear(open.bytes.get(), blocking, epoch);
    if !question.is_answered(false, open.clearance.get()) {
        let (own, other) = table.rulings(matcher::state(table, file, matcher::DEVICE), || blocking);
        let is_clear = own == other && rg_is_clear(table.place(other), file.0) != 0;
        open.clearance.set(question.keep(is_clear));
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_is_clear(ruling: u64, file: u64) -> u64 {
    let file = File(file);
    let (Some((table, ruling @ 1..)), Some(open)) = (Policies::at(ruling), meter::of(file)) else {
        return 0;
    };
    if table.word(ruling + ruling::LOWEST_RETAINED) < BULK {
        return 0;
    }
    // The probe's cap is small, but it reads only files of its own.
    let mut policies = PolicySet([u64::MAX; GROUPS]);
    policies.0[0] &= !(1 << PROBE_POLICY);
    let usage = open.usage_within(STRETCH + SMALL_READ);
    (verdict::decide(&table, ruling, &policies, &usage, 0).is_none()).into()
}
