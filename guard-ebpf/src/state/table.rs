//! The compiled policies, as the `TABLES` map holds them.

use guard_common::{
    abi::control::Control,
    limits::usage::Usage,
    matcher::{
        flag,
        lookup::{self, PolicyTable},
        selection::{Selection, SelectionKey},
        table::header,
    },
};

use super::maps::{self, TABLES, TableWords};
use crate::kernel::{Task, opaque, read};

/// One table. A program picks its slot once, so it never sees parts of two during a reload.
#[derive(Clone, Copy)]
pub struct LoadedTable {
    pub slot: u64,
    words: &'static TableWords,
}

impl LoadedTable {
    #[inline(always)]
    pub fn in_force() -> Option<Self> {
        Self::in_slot(maps::control(Control::Slot))
    }

    #[inline(always)]
    pub fn in_slot(slot: u64) -> Option<Self> {
        Some(Self {
            slot,
            words: TABLES.get(slot as u32)?,
        })
    }

    #[inline(always)]
    pub fn selects_cgroups(self) -> bool {
        self.selects(header::SELECTS_CGROUPS)
    }

    /// Whether some policy has a selector of this kind.
    #[inline(always)]
    pub fn selects(self, kind: u64) -> bool {
        self.word(header::SELECTS) & kind != 0
    }

    /// Packs an offset with the table's slot, to save one of a global function's five arguments.
    #[inline(always)]
    pub fn pack(self, offset: u32) -> u64 {
        self.slot << 32 | u64::from(offset)
    }

    #[inline(always)]
    pub fn unpack(packed: u64) -> Option<(Self, u32)> {
        Some((Self::in_slot(packed >> 32)?, packed as u32))
    }

    #[inline(always)]
    pub fn selection(self, key: u64) -> Option<&'static Selection> {
        maps::selection(SelectionKey {
            slot: self.slot,
            key,
        })
    }
}

impl PolicyTable for LoadedTable {
    #[inline(always)]
    fn word(&self, offset: u32) -> u64 {
        self.words.get(offset).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn readers_program(&self) -> u32 {
        flag::program(Task::current_name())
    }

    #[inline(always)]
    fn first_reached(&self, list: u32, policies: u64, usage: &Usage, skipped: u32) -> u64 {
        if policies == 0 {
            return 0;
        }
        // A global function takes five integers at most, so it gets the usage's address as one.
        let address = opaque(core::ptr::from_ref(usage).expose_provenance() as u64);
        rg_first_reached(
            self.pack(list),
            policies,
            skipped.into(),
            usage.bound(),
            address,
        )
    }

    #[inline(always)]
    fn stricter(&self, first: u64, second: u64) -> u64 {
        rg_stricter(self.slot, first, second)
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_first_reached(
    list: u64,
    policies: u64,
    skipped: u64,
    bound: u64,
    usage: u64,
) -> u64 {
    let Some((table, list)) = LoadedTable::unpack(list) else {
        return 0;
    };
    let check = |at| rg_check_entry(table.pack(at), policies, skipped, bound, usage) as u32;
    lookup::first_reached(&table, list, policies, check)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_stricter(slot: u64, first: u64, second: u64) -> u64 {
    if second as u32 == 0 {
        return first;
    }
    LoadedTable::in_slot(slot).map_or(first, |table| lookup::stricter(&table, first, second))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_check_entry(
    entry: u64,
    policies: u64,
    skipped: u64,
    bound: u64,
    usage: u64,
) -> u64 {
    let Some((table, at)) = LoadedTable::unpack(entry) else {
        return lookup::check_result::END.into();
    };
    let used = |kind| read(usage + Usage::offset_of(kind) as u64);
    lookup::check_entry(&table, at, policies, skipped as u32, bound, used).into()
}
