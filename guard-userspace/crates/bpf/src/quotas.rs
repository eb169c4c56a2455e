//! Sets the sizes of the quota pools, and reads their use.

use anyhow::Result;
use aya::maps::{Array, MapData};
use guard_common::abi::quota::{QuotaCounters, QuotaPool, QuotaTable};
use guard_control::status::TableUse;

use crate::{Capacities, maps::MapSet};

pub struct Quotas {
    cells: Array<MapData, u64>,
    capacities: Capacities,
}

impl Quotas {
    /// Maps that are not shared belong to one `exec`, which gets no quota and may fill them.
    pub(super) fn open(maps: &MapSet, capacities: Capacities, are_shared: bool) -> Result<Self> {
        let mut cells: Array<_, u64> = maps.view("SHARES")?;
        for table in QuotaTable::ALL {
            let capacity = if are_shared {
                capacities.of(table)
            } else {
                u32::MAX
            };
            for pool in [false, true].map(|audited| QuotaPool::of(table, audited)) {
                cells.set(pool.size_cell(), u64::from(pool.size_in(capacity)), 0)?;
            }
        }
        Ok(Self { cells, capacities })
    }

    /// Counts slots that were migrated from an earlier format.
    pub(super) fn add_migrated(&mut self, table: QuotaTable, slots: u64) -> Result<()> {
        let cell = QuotaPool::migrated(table).size_cell();
        Ok(self.cells.set(cell, self.cell(cell) + slots, 0)?)
    }

    pub(super) fn table_use(&self, table: QuotaTable) -> TableUse {
        let migrated = QuotaPool::migrated(table);
        // The programs only ever free migrated slots, so that count runs down from zero.
        let cells = [
            QuotaPool::of(table, false),
            QuotaPool::of(table, true),
            migrated,
        ]
        .map(QuotaPool::used_cell);
        let used = (cells.into_iter().chain([migrated.size_cell()]))
            .fold(0_u64, |sum, cell| sum.wrapping_add(self.cell(cell)));
        TableUse {
            used: used.cast_signed().max(0) as usize,
            capacity: self.capacities.of(table),
        }
    }
}

impl QuotaCounters for Quotas {
    fn cell(&self, index: u32) -> u64 {
        self.cells.get(&index, 0).unwrap_or(0)
    }
}
