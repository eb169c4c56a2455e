//! Remembers who the runs are that have used up their share of a table. The kernel knows only numbers.

use std::{collections::VecDeque, sync::Arc};

use guard_common::abi::share::{Charge, Ledger, Pool};
use guard_control::status::Leaker;
use guard_events::model::Event;

const KEPT: usize = 128;
const LISTED: usize = 32;

/// The last refusal of each run in each table, latest first.
#[derive(Default)]
pub struct Leakers(VecDeque<(u64, Arc<Event>)>);

impl Leakers {
    pub fn note(&mut self, run: u64, event: &Arc<Event>) {
        if event.table.is_some() {
            (self.0).retain(|(known, last)| (*known, last.table) != (run, event.table));
            self.0.truncate(KEPT - 1);
            self.0.push_front((run, Arc::clone(event)));
        }
    }

    /// Those that still hold most of their share, largest first. Their processes are named if `may_see` allows.
    pub fn list(&self, ledger: &impl Ledger, may_see: impl Fn(&Event) -> bool) -> Vec<Leaker> {
        let leaker = |(run, event): &(u64, Arc<Event>)| {
            let (table, user) = (event.table?, event.uid?);
            let pools = [false, true].map(|audited| Pool::of(table.into(), audited));
            let is_filled = |&pool: &Pool| {
                let (run, held) = (*run, ledger.held(pool, *run));
                // Where others have left nothing, a small run is refused too, but is no leaker.
                let least = ledger.cell(pool.room_cell()) / 256;
                held > least && held >= ledger.allowance(&Charge { run, user, pool }) / 2
            };
            let slots = (pools.iter().any(is_filled))
                .then(|| pools.iter().map(|&pool| ledger.held(pool, *run)).sum())?;
            let seen = Some(event).filter(|event| may_see(event));
            Some(Leaker {
                run: event.run.clone()?,
                table,
                slots,
                workload: event.workload.clone().unwrap_or_default(),
                uid: user,
                pid: seen.and_then(|event| event.pid),
                comm: seen.and_then(|event| event.comm.clone()),
                task: seen.and_then(|event| event.task.clone()),
            })
        };
        let mut leakers: Vec<_> = self.0.iter().filter_map(leaker).collect();
        leakers.sort_by_key(|leaker| std::cmp::Reverse(leaker.slots));
        leakers.truncate(LISTED);
        leakers
    }
}
