//! The sizes of the `THREADS` and `FILES` maps, which grow with the workload.

use std::path::Path;

use anyhow::Result;
use aya::maps::MapInfo;
use guard_common::abi::quota::QuotaTable;

const USUAL: u32 = 65_536;
const LEAST: u32 = 1024;
/// What the guard needs for itself and for its maps of fixed size.
const OWN_BYTES: u64 = 12 << 20;
/// One slot of each map, as the kernel's allocator rounds them up.
const SLOT_BYTES: u64 = 256 + 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacities {
    pub threads: u32,
    pub open_files: u32,
}

impl Capacities {
    /// The kernel charges the maps to the guard's cgroup. They get at most half of what its memory
    /// limit leaves, so that no workload's leak can get the guard killed.
    pub fn within(memory_limit: Option<u64>) -> Self {
        let spare = memory_limit.map_or(u64::MAX, |limit| limit.saturating_sub(OWN_BYTES) / 2);
        let slots = (spare / SLOT_BYTES).clamp(LEAST.into(), USUAL.into()) as u32;
        Self {
            threads: slots,
            open_files: slots,
        }
    }

    pub(super) fn of_pinned(maps: &Path) -> Result<Self> {
        let of = |name| anyhow::Ok(MapInfo::from_pin(maps.join(name))?.max_entries());
        Ok(Self {
            threads: of("THREADS")?,
            open_files: of("FILES")?,
        })
    }

    pub fn of(self, table: QuotaTable) -> u32 {
        match table {
            QuotaTable::Threads => self.threads,
            QuotaTable::Files => self.open_files,
        }
    }

    pub(super) fn of_map(self, name: &str) -> Option<u32> {
        match name {
            "THREADS" => Some(self.threads),
            "FILES" => Some(self.open_files),
            _ => None,
        }
    }
}

impl Default for Capacities {
    fn default() -> Self {
        Self::within(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_small_memory_limit_shrinks_the_tables() {
        let slots = |mebibytes: u64| Capacities::within(Some(mebibytes << 20)).open_files;
        assert_eq!([8, 16, 64, 108].map(slots), [LEAST, 2730, 35_498, USUAL]);
    }
}
