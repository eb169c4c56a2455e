//! `prctl`: gives a thread the marks of the ticket that it presents.

use aya_ebpf::{macros::fentry, programs::FEntryContext};
use guard_common::{
    abi::control::{BEARER, Control, PRCTL_TICKET, PROBE_DONE, outcome},
    matcher::keys::PROBE_KEY,
};

use crate::{
    decide::select,
    kernel::Task,
    state::{maps, marks, table::LoadedTable},
};

/// An `fentry` program cannot change the call's result, so the `prctl` itself fails.
#[fentry]
pub fn rg_ticket(ctx: FEntryContext) -> i32 {
    if ctx.arg::<i32>(0) == PRCTL_TICKET {
        redeem(ctx.arg(1));
    }
    0
}

#[inline(always)]
fn redeem(number: u64) {
    let task = Task::current();
    if number == PROBE_DONE {
        if marks::of(task).is_some_and(|thread| thread.run.get() == PROBE_KEY) {
            maps::set_control(Control::ProbeThread, 0);
            marks::release(task);
        }
        return;
    }
    let Some(ticket) = maps::ticket(number | BEARER) else {
        return;
    };
    if ticket.outcome.get() != outcome::UNUSED {
        return;
    }
    if ticket.needs_no_new_privs != 0 && !task.has_no_new_privs() {
        return ticket.outcome.set(outcome::MAY_GAIN_PRIVILEGE);
    }
    ticket.outcome.set(outcome::MARKED);
    // A ticket with no tag only asks which run its bearer is in.
    if ticket.marks.keys[0] == 0 {
        let run = LoadedTable::in_force().map_or(0, select::selected_run);
        return ticket.bearer_run.set(run);
    }
    marks::grant(task, ticket);
    marks::enter(task, ticket.marks.run);
    if ticket.marks.run == PROBE_KEY {
        maps::set_control(Control::ProbeThread, task.0);
    }
}
