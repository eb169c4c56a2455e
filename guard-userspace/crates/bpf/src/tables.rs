//! Puts compiled policies in force, atomically.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use aya::maps::{Array, ArrayOfMaps, Map, MapData, MapError};
use aya_obj::generated::{BPF_F_INNER_MAP, bpf_map_type};
use guard_common::{
    abi::{cache::Epoch, control::Control},
    matcher::{
        lookup::PolicyTable,
        selection::{Selection, SelectionKey},
        table::header,
    },
};
use guard_error::Failure;
use guard_linux::process;
use guard_policy::name_table::NameTable;

use crate::{
    maps,
    maps::{Controls, Hash, MapSet, Plain},
    syscall,
    syscall::MapShape,
};

/// In `TABLES`, the names behind a table's ids are this many entries after it.
const NAMES_OFFSET: u32 = 2;

pub type TableSlots = ArrayOfMaps<MapData, MapData>;

/// Two slots, each a table with its selections. One is in force.
pub struct PolicyTables {
    slots: TableSlots,
    selections: Hash<SelectionKey, Selection>,
    /// The keys in `selections`, which would be slow to walk.
    keys: HashSet<SelectionKey>,
    controls: Controls,
    slot: u64,
    /// `None` until a table is in force.
    pub in_force: Option<TableHeader>,
}

/// What the loader needs to know of a table.
#[derive(Clone, Copy, Default)]
pub struct TableHeader {
    pub generation: u64,
    pub counters: u64,
    pub exec_hook: bool,
}

impl TableHeader {
    pub fn of(words: &[u64]) -> Self {
        Self {
            generation: words.word(header::GENERATION),
            counters: words.word(header::READ_COUNTERS),
            exec_hook: words.word(header::SELECTS)
                & (header::SELECTS_EXECUTABLES | header::SELECTS_VARIABLES)
                != 0,
        }
    }
}

impl PolicyTables {
    pub fn open(maps: &MapSet) -> Result<Self> {
        let (slots, controls): (TableSlots, Controls) =
            (maps.view("TABLES")?, maps.view("CONTROL")?);
        let (slot, selections) = (controls.get(Control::Slot)?, maps.view("SELECTIONS")?);
        let head = read(&slots, slot as u32, header::LEN as usize)?;
        Ok(Self {
            in_force: head.as_deref().map(TableHeader::of),
            keys: maps::keys(&selections).into_iter().collect(),
            slots,
            selections,
            controls,
            slot,
        })
    }

    /// Fills the idle slot, then switches to it with one write. On an error,
    /// what was in force still is.
    pub fn switch(
        &mut self,
        mut words: Vec<u64>,
        selections: &HashMap<u64, Selection>,
        names: Option<&NameTable>,
    ) -> Result<()> {
        words[header::GENERATION as usize] = self.in_force.map_or(0, |table| table.generation + 1);
        let idle = self.slot ^ 1;
        self.clear(idle);
        if let Some(names) = names {
            let mut text = serde_json::to_vec(names)?;
            text.resize(text.len().next_multiple_of(8), b' ');
            self.slots
                .set(idle as u32 + NAMES_OFFSET, &freeze(&text)?, 0)?;
        }
        let table = self.fill(idle, &words, selections)?;
        let has_waited = self.without_caches(|tables| {
            tables.controls.set(Control::Slot, idle)?;
            // Writing a slot waits for every running program, so then none still reads the old
            // table.
            Ok(tables.slots.set(idle as u32, &table, 0).is_ok())
        })?;
        (self.slot, self.in_force) = (idle, Some(TableHeader::of(&words)));
        if has_waited {
            self.clear(idle ^ 1);
        }
        Ok(())
    }

    /// Puts a table in the slot in force, which must be empty or hold only the self-test's policy.
    pub fn begin_with(
        &mut self,
        words: &[u64],
        selections: &HashMap<u64, Selection>,
    ) -> Result<()> {
        self.without_caches(|tables| tables.fill(tables.slot, words, selections))?;
        self.in_force = Some(TableHeader::of(words));
        Ok(())
    }

    /// The names of the policies in force. If none were kept, those that are `known` are used.
    pub fn name_table(&self, known: &NameTable) -> Result<NameTable> {
        let whole = |index| read(&self.slots, index, usize::MAX);
        Ok(match whole(self.slot as u32 + NAMES_OFFSET)? {
            Some(text) => serde_json::from_slice(bytemuck::cast_slice(&text))
                .context("cannot read the names of the pinned policies")?,
            None => NameTable::of_unnamed(&whole(self.slot as u32)?.unwrap_or_default(), known),
        })
    }

    /// What a key selects now.
    pub fn selection(&self, key: u64) -> Selection {
        let key = Plain(self.key_of(key));
        (self.selections.get(&key, 0)).map_or_else(|_| Selection::default(), |found| found.0)
    }

    pub fn select(&mut self, key: u64, selection: Selection) -> Result<()> {
        self.without_caches(|tables| tables.insert(tables.key_of(key), selection))
    }

    pub fn unselect(&mut self, key: u64) {
        let key = self.key_of(key);
        let _ = self.without_caches(|tables| Ok(tables.selections.remove(&Plain(key))?));
        self.keys.remove(&key);
    }

    /// Changes what is in force, with the programs' caches switched off. If this process dies
    /// meanwhile they stay off, which is slower but never wrong.
    fn without_caches<T>(&mut self, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let next = Epoch::from_random(process::random()?);
        self.controls.set(Control::Epoch, Epoch::NONE.0)?;
        let changed = change(self);
        let _ = self.controls.set(Control::Epoch, next.0);
        changed
    }

    pub fn selections_used(&self) -> usize {
        self.keys.len()
    }

    /// The map's key for a selection in the slot in force.
    fn key_of(&self, key: u64) -> SelectionKey {
        SelectionKey {
            slot: self.slot,
            key,
        }
    }

    fn fill(
        &mut self,
        slot: u64,
        words: &[u64],
        selections: &HashMap<u64, Selection>,
    ) -> Result<MapData> {
        for (&key, &selection) in selections {
            self.insert(SelectionKey { slot, key }, selection)?;
        }
        let table = freeze(bytemuck::cast_slice(words))?;
        self.slots.set(slot as u32, &table, 0)?;
        Ok(table)
    }

    fn insert(&mut self, key: SelectionKey, selection: Selection) -> Result<()> {
        (self.selections.insert(Plain(key), Plain(selection), 0)).map_err(|error| {
            Failure::new(
                "guard.table-full",
                format_args!(
                    "cannot record another tag, executable, container or pod: {:#}",
                    anyhow::Error::from(error)
                ),
                "select fewer of them: the table has room for 16,384",
            )
        })?;
        self.keys.insert(key);
        Ok(())
    }

    fn clear(&mut self, slot: u64) {
        for key in self.keys.extract_if(|key| key.slot == slot) {
            let _ = self.selections.remove(&Plain(key));
        }
    }
}

/// The first words of the array at `index`, if there is one.
pub fn read(slots: &TableSlots, index: u32, most: usize) -> Result<Option<Vec<u64>>> {
    let words: Array<_, u64> = match slots.get(&index, 0) {
        Err(MapError::KeyNotFound) => return Ok(None),
        array => Map::Array(array?).try_into()?,
    };
    Ok(Some(words.iter().take(most).collect::<Result<_, _>>()?))
}

/// A read-only array of words.
fn freeze(bytes: &[u8]) -> Result<MapData> {
    let shape = MapShape {
        map_type: bpf_map_type::BPF_MAP_TYPE_ARRAY as u32,
        key_size: 4,
        value_size: 8,
        max_entries: u32::try_from(bytes.len() / 8)?,
        flags: BPF_F_INNER_MAP,
    };
    let array = syscall::create_frozen_array("rg_table", shape, bytes);
    Ok(MapData::from_fd(
        array.context("cannot hand the policies to the kernel")?,
    )?)
}
