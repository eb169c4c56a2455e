//! Puts compiled policies in force, atomically.

use std::collections::HashMap;

use anyhow::{Context, Result};
use aya::maps::{Array, ArrayOfMaps, Map, MapData, MapError};
use aya_obj::generated::{BPF_F_INNER_MAP, bpf_map_type};
use guard_common::{
    control::Control,
    subject::{Selection, SelectionKey},
    table::header,
};

use super::{
    hooks::Needs,
    maps::{self, Controls, Hash, MapSet, Plain},
    syscall::{self, MapShape},
};
use crate::error::Failure;

/// Two slots, each a table with its selections. One is in force.
pub struct Tables {
    slots: ArrayOfMaps<MapData, MapData>,
    selections: Hash<SelectionKey, Selection>,
    controls: Controls,
    slot: u64,
    /// `None` until a table is in force.
    pub in_force: Option<InForce>,
}

#[derive(Clone, Copy)]
pub struct InForce {
    pub generation: u64,
    pub needs: Needs,
}

impl InForce {
    pub fn needs_of(words: &[u64]) -> Needs {
        Needs {
            meters: words[header::METERS as usize],
            selects: words[header::SELECTS as usize],
        }
    }
}

impl Tables {
    pub fn open(maps: &MapSet) -> Result<Self> {
        let (slots, controls): (ArrayOfMaps<MapData, MapData>, Controls) =
            (maps.view("TABLES")?, maps.view("CONTROL")?);
        let slot = controls.get(Control::Slot)?;
        let in_force = match slots.get(&(slot as u32), 0) {
            Err(MapError::KeyNotFound) => None,
            table => {
                let words: Array<_, u64> = Map::Array(table?).try_into()?;
                let needs = Needs {
                    meters: words.get(&header::METERS, 0)?,
                    selects: words.get(&header::SELECTS, 0)?,
                };
                Some(InForce {
                    generation: words.get(&header::GENERATION, 0)?,
                    needs,
                })
            }
        };
        Ok(Self {
            slots,
            selections: maps.view("SELECTIONS")?,
            controls,
            slot,
            in_force,
        })
    }

    /// Fills the idle slot, then switches to it with one write. On an error,
    /// what was in force still is.
    pub fn switch(
        &mut self,
        mut words: Vec<u64>,
        selections: &HashMap<u64, Selection>,
    ) -> Result<()> {
        let generation = self.in_force.map_or(0, |table| table.generation + 1);
        words[header::GENERATION as usize] = generation;
        let idle = self.slot ^ 1;
        self.clear(idle);
        for (&fact, &selection) in selections {
            self.insert(idle, fact, selection)?;
        }
        let shape = MapShape {
            map_type: bpf_map_type::BPF_MAP_TYPE_ARRAY as u32,
            key_size: 4,
            value_size: 8,
            max_entries: u32::try_from(words.len())?,
            flags: BPF_F_INNER_MAP,
        };
        let table = syscall::create_frozen_array("rg_table", shape, bytemuck::cast_slice(&words));
        let table = MapData::from_fd(table.context("cannot hand the policies to the kernel")?)?;
        self.slots.set(idle as u32, &table, 0)?;
        self.controls.set(Control::Slot, idle)?;
        self.slot = idle;
        let replaced = self.in_force.replace(InForce {
            generation,
            needs: InForce::needs_of(&words),
        });
        // Writing a slot waits for every running hook, so none still reads the old one.
        if replaced.is_some() && self.slots.set(idle as u32, &table, 0).is_ok() {
            self.clear(idle ^ 1);
        }
        Ok(())
    }

    pub fn select(&mut self, fact: u64, selection: Selection) -> Result<()> {
        self.insert(self.slot, fact, selection)
    }

    pub fn forget(&mut self, fact: u64) {
        let _ = self.selections.remove(&Plain(SelectionKey {
            slot: self.slot,
            fact,
        }));
    }

    pub fn selections_used(&self) -> usize {
        maps::keys(&self.selections).len()
    }

    fn insert(&mut self, slot: u64, fact: u64, selection: Selection) -> Result<()> {
        self.selections
            .insert(Plain(SelectionKey { slot, fact }), Plain(selection), 0)
            .map_err(|error| {
                Failure::new(
                    "guard.table-full",
                    format_args!(
                        "cannot record another tag, executable, container or pod: {:#}",
                        anyhow::Error::from(error)
                    ),
                    "select fewer of them: the table has room for 16,384",
                )
                .into()
            })
    }

    fn clear(&mut self, slot: u64) {
        for key in maps::keys(&self.selections)
            .into_iter()
            .filter(|key| key.slot == slot)
        {
            let _ = self.selections.remove(&Plain(key));
        }
    }
}
