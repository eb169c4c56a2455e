//! The descriptors whose reads are stopped. A filter cannot change, so a capped
//! file is given a number from a window that programs seldom reach by themselves.

use std::{
    collections::HashSet,
    ops::{Range, RangeInclusive},
    os::fd::BorrowedFd,
    sync::Mutex,
};

use guard_events::model::Gap;
use rustix::process::{Resource, getrlimit};

use super::listener::{Answer, Trap};
use crate::common::lock;

/// `select` cannot take a descriptor from here up.
const CEILING: u64 = 1024;
const SLOTS: u32 = 64;
/// BusyBox's shell sets a descriptor aside above the one that it has just opened.
const HEADROOM: u32 = 8;
/// Keeps the filter short.
const MAX_INHERITED: usize = 32;
/// With fewer free numbers beneath the window, another of the process's threads
/// could be given the very slot that is about to be overwritten.
const MARGIN: u32 = 32;

pub struct Window {
    slots: Range<u32>,
    /// Ruled files that the command is started with.
    inherited: Vec<u32>,
    /// The slots that are being filled, by process.
    claimed: Mutex<HashSet<(u32, u32)>>,
}

impl Window {
    pub fn new(mut inherited: Vec<u32>) -> Self {
        let top = getrlimit(Resource::Nofile)
            .current
            .map_or(CEILING, |limit| limit.min(CEILING)) as u32;
        let top = top - HEADROOM.min(top / 8);
        inherited.truncate(MAX_INHERITED);
        Self {
            slots: top - SLOTS.min(top.div_ceil(4))..top,
            inherited,
            claimed: Mutex::default(),
        }
    }

    /// Stdin is among them, because `dd` and `cmd < file` move their file there.
    pub fn watched(&self) -> impl Iterator<Item = RangeInclusive<u32>> {
        std::iter::once(0..=0).chain(self.ruled())
    }

    /// Those that hold a ruled file, or are likely to.
    pub fn ruled(&self) -> impl Iterator<Item = RangeInclusive<u32>> {
        let inherited = self.inherited.iter().map(|&number| number..=number);
        inherited.chain([self.slots.start..=self.slots.end - 1])
    }

    /// Answers the call with a watched descriptor for `file`, of at least `lowest`.
    pub fn place(
        &self,
        trap: &Trap,
        file: BorrowedFd,
        lowest: u32,
        closes_on_exec: bool,
    ) -> Result<Answer, Gap> {
        let process = trap.thread.process().map_err(|_| Gap::Unreadable)?;
        let (slot, number) = {
            let mut claimed = lock(&self.claimed);
            let descriptors = trap.thread.descriptors().map_err(|_| Gap::Unreadable)?;
            let used: Vec<_> = descriptors
                .take_while(|&number| number < self.slots.end)
                .collect();
            // Programs count on getting a stdin that they have closed. The kernel picks it safely.
            if lowest == 0 && used.first() != Some(&0) && claimed.insert((process, 0)) {
                (0, None)
            } else {
                let mut free = self.free_slots(&used).filter(|&slot| slot >= lowest);
                let slot = free
                    .find(|&slot| claimed.insert((process, slot)))
                    .ok_or(Gap::NoRoom)?;
                (slot, Some(slot))
            }
        };
        let answered = trap.answer_with(file, number, closes_on_exec);
        lock(&self.claimed).remove(&(process, slot));
        answered.map_err(|_| Gap::NoRoom)
    }

    /// Highest first, given the numbers that are in use, in order.
    fn free_slots(&self, used: &[u32]) -> impl Iterator<Item = u32> {
        let free_beneath =
            self.slots.start - used.partition_point(|&number| number < self.slots.start) as u32;
        let is_safe = free_beneath >= MARGIN.min(self.slots.start / 4);
        self.slots
            .clone()
            .rev()
            .filter(move |slot| is_safe && used.binary_search(slot).is_err())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_slot_is_offered_that_is_in_use_or_about_to_be() {
        let window = Window {
            slots: 960..1024,
            inherited: Vec::new(),
            claimed: Mutex::default(),
        };
        let first = |used: Vec<u32>| window.free_slots(&used).next();
        assert_eq!(first(vec![0, 1, 2, 1021, 1023]), Some(1022));
        assert_eq!(first((960..1024).collect()), None);
        assert_eq!(first((0..928).collect()), Some(1023));
        assert_eq!(first((0..929).collect()), None);
    }
}
