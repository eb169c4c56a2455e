//! Quotas of the `THREADS` and `FILES` maps by run and by user, so that only a run that leaks
//! threads or files is refused more.
//!
//! The state is one array of counters. What a run or a user holds is kept in a count-min sketch:
//! each slot is added to one counter in each of three rows, and the lowest of the three is the
//! estimate. So no account is ever created or freed, which a BPF program could not do without a
//! race. An estimate is never too low, and two given runs collide about once in a billion times.

use bytemuck::{Pod, Zeroable};

use crate::matcher::keys::PROBE_KEY;

const ROW_BITS: u32 = 10;
const ROW_MULTIPLIERS: [u64; 3] = [
    0x9e37_79b9_7f4a_7c15,
    0xd6e8_feb8_6659_fd93,
    0xa076_1d64_78bd_642f,
];
const SKETCH_CELLS: u32 = (ROW_MULTIPLIERS.len() as u32) << ROW_BITS;
/// The pools that have quotas. The two after them hold migrated slots.
const SHARED_POOLS: u32 = 4;
const POOLS: u32 = SHARED_POOLS + 2;
pub const CELLS: usize = (2 * POOLS + SHARED_POOLS * SKETCH_CELLS) as usize;

/// What a run may still hold when other runs of its user have leaked.
const SMALL_RUN: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum QuotaTable {
    Threads,
    Files,
}

impl QuotaTable {
    pub const ALL: [Self; 2] = [Self::Threads, Self::Files];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Threads => "threads",
            Self::Files => "files",
        }
    }
}

/// A part of a map. Audited runs have a pool of their own, so that they take no slot that
/// enforcement needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct QuotaPool(pub u32);

impl QuotaPool {
    #[inline(always)]
    pub const fn of(table: QuotaTable, audited: bool) -> Self {
        Self(2 * table as u32 + audited as u32)
    }

    /// The slots that were migrated from an earlier format, and count against no quota.
    pub const fn migrated(table: QuotaTable) -> Self {
        Self(SHARED_POOLS + table as u32)
    }

    /// The pool's size, in a map with this many slots.
    pub const fn size_in(self, capacity: u32) -> u32 {
        match self.0 % 2 {
            0 => capacity - capacity / 4,
            _ => capacity / 4,
        }
    }

    /// The cell that counts the slots in use.
    #[inline(always)]
    pub const fn used_cell(self) -> u32 {
        self.0
    }

    /// The cell in which the loader puts the pool's size, or the number of slots that it migrated.
    #[inline(always)]
    pub const fn size_cell(self) -> u32 {
        POOLS + self.0
    }

    /// The cells of a run's or a user's account. Those of a migrated pool are past the array's end.
    #[inline(always)]
    pub fn cells(self, account: u64) -> [u32; 3] {
        let cell = |row: usize| {
            let column = account.wrapping_mul(ROW_MULTIPLIERS[row]) >> (64 - ROW_BITS);
            2 * POOLS + self.0 * SKETCH_CELLS + ((row as u32) << ROW_BITS) + column as u32
        };
        [cell(0), cell(1), cell(2)]
    }
}

/// Whose quota a slot counts against.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Charge {
    pub run: u64,
    pub user: u32,
    pub pool: QuotaPool,
}

impl Charge {
    /// The user's account number, which is unlikely to be that of a run.
    #[inline(always)]
    pub const fn user_account(&self) -> u64 {
        !(self.user as u64)
    }
}

/// Read access to the array of counters.
pub trait QuotaCounters {
    /// The counter in a cell, or 0 past the end.
    fn cell(&self, index: u32) -> u64;

    /// How many slots of a pool a run or a user holds.
    #[inline(always)]
    fn held(&self, pool: QuotaPool, account: u64) -> u64 {
        let [first, second, third] = pool.cells(account);
        self.cell(first)
            .min(self.cell(second))
            .min(self.cell(third))
    }

    /// How many slots the run may hold. That is half of the free ones, so a leaking run can stop
    /// only a run as large as itself. Once its user holds two thirds of what other users leave, the
    /// quota shrinks, and at fifteen sixteenths it is 0.
    #[inline(always)]
    fn allowance(&self, charge: &Charge) -> u64 {
        let pool = charge.pool;
        let free = (self.cell(pool.size_cell())).saturating_sub(self.cell(pool.used_cell()));
        match self.held(pool, charge.user_account()) {
            held if held < 2 * free => free / 2,
            held if held < 15 * free => (free / 16).max(SMALL_RUN).min(free / 2),
            _ => 0,
        }
    }

    /// No run gets the last slot of a pool, so the self-test always finds one.
    #[inline(always)]
    fn has_room_for(&self, charge: &Charge) -> bool {
        charge.run == PROBE_KEY || self.held(charge.pool, charge.run) < self.allowance(charge)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAPACITY: u32 = 65_536;
    const ROOM: u64 = 49_152;

    struct FakeCounters(Vec<u64>);

    impl QuotaCounters for FakeCounters {
        fn cell(&self, index: u32) -> u64 {
            self.0.get(index as usize).copied().unwrap_or(0)
        }
    }

    impl FakeCounters {
        fn new() -> Self {
            let mut cells = vec![0; CELLS];
            for pool in (0..SHARED_POOLS).map(QuotaPool) {
                cells[pool.size_cell() as usize] = pool.size_in(CAPACITY).into();
            }
            Self(cells)
        }

        /// Takes up to `wanted` slots, and says how many it got.
        fn take(&mut self, run: u64, user: u32, audited: bool, wanted: u64) -> u64 {
            let pool = QuotaPool::of(QuotaTable::Files, audited);
            let charge = Charge { run, user, pool };
            let mut take_one = || {
                let has_room = self.has_room_for(&charge);
                let accounts = [pool.cells(run), pool.cells(charge.user_account())];
                for cell in accounts.into_iter().flatten().chain([pool.used_cell()]) {
                    self.0[cell as usize] += u64::from(has_room);
                }
                has_room
            };
            (0..wanted).take_while(|_| take_one()).count() as u64
        }
    }

    #[test]
    fn a_leaker_gets_a_third_and_stops_no_smaller_run() {
        for user in [1000, 1001] {
            let mut counters = FakeCounters::new();
            assert_eq!(counters.take(1, 1000, false, u64::MAX), ROOM / 3);
            assert_eq!(counters.take(2, user, false, u64::MAX), 10_923);

            let mut counters = FakeCounters::new();
            assert_eq!(counters.take(2, user, false, 10_000), 10_000);
            counters.take(1, 1000, false, u64::MAX);
            assert_eq!(counters.take(2, user, false, 1000), 1000);
        }
    }

    #[test]
    fn no_number_of_one_users_leakers_empties_a_pool() {
        let mut counters = FakeCounters::new();
        (1..=500).for_each(|run| _ = counters.take(run, 0, false, u64::MAX));
        assert_eq!(counters.take(501, 1, false, 1000), 1000);
    }

    #[test]
    fn the_probe_has_room_when_nobody_else_has() {
        let mut counters = FakeCounters::new();
        let taken: u64 = (1..=50)
            .map(|run| counters.take(run, run as u32, false, u64::MAX))
            .sum();
        assert_eq!(
            (taken, counters.take(PROBE_KEY, 0, false, 1)),
            (ROOM - 1, 1)
        );
    }

    #[test]
    fn twenty_leakers_in_turn_leave_room_for_their_users_next_run() {
        let mut counters = FakeCounters::new();
        (1..=20).for_each(|run| _ = counters.take(run, 0, false, u64::MAX));
        assert_eq!(counters.take(21, 0, false, 256), 256);
        assert_eq!(counters.take(22, 1, false, 1000), 1000);
    }

    #[test]
    fn audit_takes_nothing_from_enforcement() {
        let mut counters = FakeCounters::new();
        (1..=50).for_each(|run| _ = counters.take(run, run as u32, true, u64::MAX));
        assert_eq!(counters.take(1, 1, false, u64::MAX), ROOM / 3);
    }

    #[test]
    fn ten_thousand_small_runs_are_not_taken_for_a_leaker() {
        let mut counters = FakeCounters::new();
        counters.take(77, 0, false, u64::MAX);
        // Runs that are cgroups have consecutive numbers.
        assert!((100..10_100).all(|run| counters.take(run, 0, false, 2) == 2));
    }

    #[test]
    fn migrated_slots_are_in_no_sketch() {
        for table in QuotaTable::ALL {
            let cells = QuotaPool::migrated(table).cells(1);
            assert!(cells.iter().all(|&cell| cell as usize >= CELLS));
        }
    }
}
