//! Stops a crowd that would use up memory before the watcher had been round it.
//!
//! The watcher gets no more of a CPU than each of them, and a look costs ten times what
//! a hold does. So when one of many is seen to keep what it reads, its running kin are held unseen.
//! Each is let go once its next few calls have cleared it.

use std::collections::BTreeMap;

use guard_common::limits::verdict::WHOLE;

use super::{
    member::{Context, Member},
    ruled_file::RuledFile,
};

/// The watcher is round fewer processes than this within a few ticks.
pub const LEAST_CROWD: usize = 16;
/// What each may take before it is stopped. That needs three rounds, which take the watcher about
/// a millisecond for each in the crowd. Each runs for as long, and fills a MiB in a millisecond.
/// However small the crowd, each has a few whole slices.
const MIB_AT_LEAST: u64 = 32;

#[derive(Clone, Copy)]
pub struct Stampede {
    /// When the parent of one of them started.
    since: u64,
    /// What they may take before they can be stopped one by one.
    reach: u64,
}

impl Stampede {
    /// The kin of a member that keeps what it reads, if they must be held now.
    pub fn around(
        hoarder: u32,
        members: &BTreeMap<u32, Member>,
        context: &Context,
    ) -> Option<Self> {
        let hoarder = members
            .get(&hoarder)
            .filter(|it| !it.suspicion.is_cleared && is_loose(it, context))?;
        let share = hoarder
            .descriptors
            .files()
            .filter_map(RuledFile::memory_share)
            .min()?;
        let since = hoarder.heritage.parent_started;
        let count = members.values().filter(|it| is_kin(it, since)).count();
        (count >= LEAST_CROWD && context.run.enforces()).then_some(())?;
        let reach = (count as u64 * MIB_AT_LEAST.max(count as u64)) << 20;
        let left = context.resources.memory_left_to(hoarder.view).ok()?;
        (left / WHOLE * share.min(WHOLE) < reach).then_some(Self { since, reach })
    }

    /// A sleeper takes nothing, and a stop could cut its call short.
    pub fn hold(self, members: &mut BTreeMap<u32, Member>, context: &mut Context) {
        for member in members.values_mut().filter(|it| is_kin(it, self.since)) {
            if is_loose(member, context)
                && member.view.0 == member.pid
                && member.stat().is_some_and(|it| it.state == 'R')
                && context.tracer.seize(member.pid, member.view).is_ok()
            {
                member.suspicion.hold_in_crowd(self.reach);
            }
        }
    }
}

/// An agent has had children, and its servers are older than the shell that starts a crowd.
fn is_kin(member: &Member, since: u64) -> bool {
    member.started >= since && !member.has_had_children && member.heritage.nested_keeper.is_none()
}

fn is_loose(member: &Member, context: &Context) -> bool {
    context.tracer.process_of(member.view).is_none()
}
