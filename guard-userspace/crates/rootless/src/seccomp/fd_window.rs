//! The window: the descriptor numbers whose reads the filter intercepts. A filter
//! cannot be changed, so each capped file gets a number from a fixed range that
//! programs seldom reach by themselves.

use std::{
    collections::HashSet,
    ops::{Range, RangeInclusive},
    os::fd::BorrowedFd,
    sync::Mutex,
};

use guard_events::model::UnseenReason;

use super::listener::{Notification, Response};
use crate::common::lock;

/// `select` cannot take a descriptor from here up.
const FD_SETSIZE: u64 = 1024;
const SLOTS: u32 = 64;
/// Left free above the window, since BusyBox's shell saves a descriptor above the one just opened.
const HEADROOM: u32 = 8;
/// Keeps the filter short.
const MAX_INHERITED: usize = 32;
/// With fewer free numbers below the window, the kernel could give another thread of the process
/// the very slot that we are about to overwrite.
const MIN_FREE_BELOW: u32 = 32;

pub struct FdWindow {
    slots: Range<u32>,
    /// The descriptors of the denied or capped files that the command inherits.
    inherited: Vec<u32>,
    /// The slots that are being filled right now, as `(pid, slot)`.
    claimed: Mutex<HashSet<(u32, u32)>>,
}

impl FdWindow {
    /// `fd_limit` is the soft `RLIMIT_NOFILE`.
    pub fn new(fd_limit: Option<u64>, mut inherited: Vec<u32>) -> Self {
        let top = fd_limit.map_or(FD_SETSIZE, |limit| limit.min(FD_SETSIZE)) as u32;
        let top = top - HEADROOM.min(top / 8);
        inherited.truncate(MAX_INHERITED);
        Self {
            slots: top - SLOTS.min(top.div_ceil(4))..top,
            inherited,
            claimed: Mutex::default(),
        }
    }

    /// Stdin is included, because `dd` and `cmd < file` move their file there.
    pub fn intercepted(&self) -> impl Iterator<Item = RangeInclusive<u32>> {
        std::iter::once(0..=0).chain(self.reserved())
    }

    /// The descriptors that have a denied or capped file, or are kept for one.
    pub fn reserved(&self) -> impl Iterator<Item = RangeInclusive<u32>> {
        let inherited = self.inherited.iter().map(|&fd| fd..=fd);
        inherited.chain([self.slots.start..=self.slots.end - 1])
    }

    /// Makes the call return an intercepted descriptor for `file`, no lower than `lowest`.
    pub fn place(
        &self,
        call: &Notification,
        file: BorrowedFd,
        lowest: u32,
        is_cloexec: bool,
    ) -> Result<Response, UnseenReason> {
        let pid = call.thread.tgid().map_err(|_| UnseenReason::Unreadable)?;
        let (slot, fd) = {
            let mut claimed = lock(&self.claimed);
            let fds = call
                .thread
                .descriptors()
                .map_err(|_| UnseenReason::Unreadable)?;
            let used: Vec<_> = fds.take_while(|&fd| fd < self.slots.end).collect();
            // A program that has closed stdin expects to get 0. The kernel picks it without a race.
            if lowest == 0 && used.first() != Some(&0) && claimed.insert((pid, 0)) {
                (0, None)
            } else {
                let mut free = self.free_slots(&used).filter(|&slot| slot >= lowest);
                let slot = free.find(|&slot| claimed.insert((pid, slot)));
                (slot.ok_or(UnseenReason::NoRoom)?, slot)
            }
        };
        let response = call.respond_with_fd(file, fd, is_cloexec);
        lock(&self.claimed).remove(&(pid, slot));
        response.map_err(|_| UnseenReason::NoRoom)
    }

    /// Highest first. `used` are the descriptors in use, in ascending order.
    fn free_slots(&self, used: &[u32]) -> impl Iterator<Item = u32> {
        let Range { start, end } = self.slots;
        let free_below = start - used.partition_point(|&fd| fd < start) as u32;
        let is_safe = free_below >= MIN_FREE_BELOW.min(start / 4);
        let is_free = move |slot: &u32| is_safe && used.binary_search(slot).is_err();
        (start..end).rev().filter(is_free)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_slot_is_offered_that_is_in_use_or_about_to_be() {
        let window = FdWindow {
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
