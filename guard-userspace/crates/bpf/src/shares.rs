//! The loader's side of the ledger of shares.

use anyhow::Result;
use aya::maps::{Array, MapData};
use guard_common::abi::share::{Ledger, Pool, SharedTable};
use guard_control::status::TableUse;

use crate::{Capacities, maps::MapSet};

pub struct Shares {
    cells: Array<MapData, u64>,
    capacities: Capacities,
}

impl Shares {
    /// Tables that are not shared are for one `exec`, which may then fill them.
    pub(super) fn open(maps: &MapSet, capacities: Capacities, are_shared: bool) -> Result<Self> {
        let mut cells: Array<_, u64> = maps.view("SHARES")?;
        for table in SharedTable::ALL {
            for pool in [false, true].map(|audited| Pool::of(table, audited)) {
                let room = pool.room_in(if are_shared {
                    capacities.of(table)
                } else {
                    u32::MAX
                });
                cells.set(pool.room_cell(), u64::from(room), 0)?;
            }
        }
        Ok(Self { cells, capacities })
    }

    /// Notes slots that have come from an earlier format.
    pub(super) fn add_carried(&mut self, table: SharedTable, slots: u64) -> Result<()> {
        let cell = Pool::carried(table).room_cell();
        Ok(self.cells.set(cell, self.cell(cell) + slots, 0)?)
    }

    pub(super) fn table_use(&self, table: SharedTable) -> TableUse {
        let carried = Pool::carried(table);
        // The hooks only ever give carried slots back, so their count runs down from zero.
        let cells = [Pool::of(table, false), Pool::of(table, true), carried].map(Pool::used_cell);
        let used = (cells.into_iter().chain([carried.room_cell()]))
            .fold(0_u64, |sum, cell| sum.wrapping_add(self.cell(cell)));
        TableUse {
            used: used.cast_signed().max(0) as usize,
            capacity: self.capacities.of(table),
        }
    }
}

impl Ledger for Shares {
    fn cell(&self, index: u32) -> u64 {
        self.cells.get(&index, 0).unwrap_or(0)
    }
}
