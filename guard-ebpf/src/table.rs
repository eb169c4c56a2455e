//! The compiled policies in force.

use guard_common::{
    abi::{control::Control, record::flag},
    limits::{verdict, verdict::Usage},
    matcher::{
        subject::{Selection, SelectionKey},
        table::{Table, header},
    },
};

use crate::{
    kernel::{Task, opaque, read},
    maps::{self, TABLES, Words},
};

/// One table. A hook picks its slot once, so a reload never shows it a mixture.
#[derive(Clone, Copy)]
pub struct Policies {
    pub slot: u64,
    words: &'static Words,
}

impl Policies {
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

    /// Packs an offset with its slot, to fit among a global function's five arguments.
    #[inline(always)]
    pub fn place(self, offset: u32) -> u64 {
        self.slot << 32 | u64::from(offset)
    }

    #[inline(always)]
    pub fn at(place: u64) -> Option<(Self, u32)> {
        Some((Self::in_slot(place >> 32)?, place as u32))
    }

    #[inline(always)]
    pub fn selection(self, fact: u64) -> Option<&'static Selection> {
        maps::selection(SelectionKey {
            slot: self.slot,
            fact,
        })
    }
}

impl Table for Policies {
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
        // A global function takes five integers at most, so it reads the usage where it lies.
        let address = opaque(core::ptr::from_ref(usage).expose_provenance() as u64);
        rg_first_reached(
            self.place(list),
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
    let Some((table, list)) = Policies::at(list) else {
        return 0;
    };
    let judge = |at| rg_judge_entry(table.place(at), policies, skipped, bound, usage) as u32;
    verdict::first_reached(&table, list, policies, judge)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_stricter(slot: u64, first: u64, second: u64) -> u64 {
    if second as u32 == 0 {
        return first;
    }
    Policies::in_slot(slot).map_or(first, |table| verdict::stricter(&table, first, second))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_judge_entry(
    entry: u64,
    policies: u64,
    skipped: u64,
    bound: u64,
    usage: u64,
) -> u64 {
    let Some((table, at)) = Policies::at(entry) else {
        return verdict::judgement::END.into();
    };
    let used = |kind| read(usage + Usage::offset_of(kind) as u64);
    verdict::judge_entry(&table, at, policies, skipped as u32, bound, used).into()
}
