//! Remembers the leakers: the runs that have used up their quota of a kernel table.
//!
//! The kernel knows a run only by its id, so the names come from the last event of each.

use std::{collections::VecDeque, sync::Arc};

use guard_common::abi::quota::{Charge, QuotaCounters, QuotaPool};
use guard_control::status::Leaker;
use guard_events::model::Event;

const MAX_KEPT: usize = 128;
const MAX_LISTED: usize = 32;

/// The last refusal of each run in each table, latest first.
#[derive(Default)]
pub struct Leakers(VecDeque<(u64, Arc<Event>)>);

impl Leakers {
    pub fn record(&mut self, run: u64, event: &Arc<Event>) {
        if event.table.is_some() {
            (self.0).retain(|(known, last)| (*known, last.table) != (run, event.table));
            self.0.truncate(MAX_KEPT - 1);
            self.0.push_front((run, Arc::clone(event)));
        }
    }

    /// The runs that still hold at least half of their quota, largest first. A process is named
    /// only if `may_see` allows.
    pub fn list(
        &self,
        quotas: &impl QuotaCounters,
        may_see: impl Fn(&Event) -> bool,
    ) -> Vec<Leaker> {
        let leaker = |(run, event): &(u64, Arc<Event>)| {
            let (table, user) = (event.table?, event.uid?);
            let pools = [false, true].map(|audited| QuotaPool::of(table.into(), audited));
            let is_filled = |&pool: &QuotaPool| {
                let (run, held) = (*run, quotas.held(pool, *run));
                // When other runs have filled the table, a small run is refused too, but it is no
                // leaker.
                let least = quotas.cell(pool.size_cell()) / 256;
                held > least && held >= quotas.allowance(&Charge { run, user, pool }) / 2
            };
            let slots = (pools.iter().any(is_filled))
                .then(|| pools.iter().map(|&pool| quotas.held(pool, *run)).sum())?;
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
        leakers.truncate(MAX_LISTED);
        leakers
    }
}
