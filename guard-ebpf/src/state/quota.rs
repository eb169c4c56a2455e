//! Counts slots of `THREADS` and `FILES` against the quotas of their run and user.

use core::cell::Cell;

use guard_common::abi::quota::{Charge, QuotaCounters, QuotaPool};

use super::maps::{self, SHARES};

struct QuotaMap;

impl QuotaCounters for QuotaMap {
    #[inline(always)]
    fn cell(&self, index: u32) -> u64 {
        SHARES.get(index).map_or(0, Cell::get)
    }
}

#[inline(always)]
pub fn has_room_for(charge: Charge) -> bool {
    rg_has_room(charge.run, charge.user.into(), charge.pool.0.into()) != 0
}

#[inline(always)]
pub fn take(charge: Charge) {
    rg_add_to_quota(charge.run, charge.user.into(), charge.pool.0.into(), 1);
}

#[inline(always)]
pub fn give_back(charge: Charge) {
    rg_add_to_quota(
        charge.run,
        charge.user.into(),
        charge.pool.0.into(),
        (-1_i64).cast_unsigned(),
    );
}

#[inline(always)]
fn charge(run: u64, user: u64, pool: u64) -> Charge {
    Charge {
        run,
        user: user as u32,
        pool: QuotaPool(pool as u32),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_has_room(run: u64, user: u64, pool: u64) -> u64 {
    QuotaMap.has_room_for(&charge(run, user, pool)).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_add_to_quota(run: u64, user: u64, pool: u64, amount: u64) -> u64 {
    let charge = charge(run, user, pool);
    rg_add_to_cell(charge.pool.used_cell().into(), amount);
    for account in [run, charge.user_account()] {
        for cell in charge.pool.cells(account) {
            rg_add_to_cell(cell.into(), amount);
        }
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_add_to_cell(cell: u64, amount: u64) -> u64 {
    if let Some(cell) = SHARES.get(cell as u32) {
        maps::add(cell, amount);
    }
    0
}
