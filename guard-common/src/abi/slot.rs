//! The map values that the eBPF programs change in place.
//!
//! Several CPUs, and several steps of one program, may hold the same value at once. So a value is
//! never borrowed mutably, and is changed through its cells.

use core::cell::Cell;

use bytemuck::Zeroable;

use super::{control::Ticket, quota::Charge};
use crate::{
    limits::open_file::OpenFile,
    matcher::marks::{MAX_MARKS, Marks, OUTER_RUNS},
};

/// A thread's [`Marks`], field for field, and the quota that its slot counts against.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct ThreadSlot {
    pub keys: [Cell<u64>; MAX_MARKS],
    pub run: Cell<u64>,
    pub outer: [Cell<u64>; OUTER_RUNS],
    pub charge: Cell<Charge>,
}

const _: () = assert!(core::mem::offset_of!(ThreadSlot, charge) == size_of::<Marks>());

impl ThreadSlot {
    #[inline(always)]
    pub fn has(&self, mark: u64) -> bool {
        self.keys.iter().any(|key| key.get() == mark)
    }

    /// Adds a mark that the thread lacks, or returns false when there is no room.
    #[inline(always)]
    #[must_use]
    pub fn add(&self, mark: u64) -> bool {
        let free = self.keys.iter().find(|key| key.get() == 0);
        free.map(|key| key.set(mark)).is_some()
    }

    /// Starts a run inside the present one. The outermost is forgotten if there are too many.
    #[inline(always)]
    pub fn enter(&self, run: u64) {
        let mut inner = self.run.replace(run);
        for outer in &self.outer {
            inner = outer.replace(inner);
        }
    }
}

#[derive(Debug, Zeroable)]
#[repr(C)]
pub struct FileSlot {
    pub open: OpenFile,
    pub charge: Cell<Charge>,
}

/// A [`Ticket`], field for field.
#[derive(Debug)]
#[repr(C)]
pub struct TicketSlot {
    pub marks: Marks,
    pub needs_no_new_privs: u32,
    pub outcome: Cell<u32>,
    pub bearer_run: Cell<u64>,
}

const _: () = assert!(size_of::<TicketSlot>() == size_of::<Ticket>());

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_runs_are_kept() {
        let thread = ThreadSlot::default();
        let runs = || (thread.run.get(), thread.outer.clone().map(Cell::into_inner));
        (1..=2).for_each(|run| thread.enter(run));
        assert_eq!(runs(), (2, [1, 0, 0, 0, 0, 0]));
        (3..=8).for_each(|run| thread.enter(run));
        assert_eq!(runs(), (8, [7, 6, 5, 4, 3, 2]));
    }
}
