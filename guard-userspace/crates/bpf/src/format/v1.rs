//! Migrates pinned state from format 1.
//!
//! The two formats share the maps that have not changed. For the rest, the old programs keep
//! enforcing from their own maps, and the new ones run beside them until all is copied.

use std::{collections::HashMap, io::ErrorKind, mem::offset_of, path::Path};

use anyhow::{Context, Result};
use aya::maps::{Array, MapError};
use aya_obj::generated::{BPF_EXIST, BPF_NOEXIST};
use bytemuck::{Pod, Zeroable};
use guard_common::{
    abi::{
        cache::FILE_COUNT_CELLS,
        control::Control,
        quota::{Charge, QuotaPool, QuotaTable},
        record::Record,
    },
    limits::{open_file::OpenFile, stream::Measurement},
    matcher::{
        keys::cell_of,
        marks::Marks,
        selection::{Selection, SelectionKey},
    },
};

use crate::{
    Capacities, maps,
    maps::{Controls, Hash, MapSet, Plain},
    quotas::Quotas,
    tables,
    tables::{PolicyTables, TableHeader},
};

pub const VERSION: &str = "v1";
/// The maps that both formats use. They hold the counters, the pause and unread events.
pub const SHARED_MAPS: [&str; 4] = ["CONTROL", "RECORDS", "FOLDS", "HOLDS"];
/// Threads fork and files are read during the copy, so each step is repeated until nothing changes.
/// A busy host may never settle, so there is a bound.
const MAX_TRIES: usize = 16;

/// Seven keys, and the run.
type OldMarks = [u64; 8];
type OpenFileWords = [u64; 24];
/// The counters that follow those of format 1.
type AddedWords = [u64; (size_of::<OpenFile>() - size_of::<OpenFileWords>()) / 8];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct NewThread(Marks, Charge);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct NewFile(OpenFileWords, AddedWords, Charge);

pub struct PinnedState {
    words: Vec<u64>,
    selections: HashMap<u64, Selection>,
    threads: Hash<u64, OldMarks>,
    files: Hash<u64, OpenFileWords>,
}

impl PinnedState {
    pub fn open(maps: &Path) -> Result<Self> {
        let slot = maps::view_pinned::<Controls>(&maps.join("CONTROL"))?.get(Control::Slot)?;
        let words = tables::read(
            &maps::view_pinned(&maps.join("TABLES"))?,
            slot as u32,
            usize::MAX,
        )?;
        let all: Hash<SelectionKey, Selection> = maps::view_pinned(&maps.join("SELECTIONS"))?;
        let mut selections = HashMap::new();
        for entry in all.iter() {
            let (Plain(key), Plain(selection)) = entry?;
            selections.extend((key.slot == slot).then_some((key.key, selection)));
        }
        Ok(Self {
            words: words.context("the pinned state has no policies in it")?,
            selections,
            threads: maps::view_pinned(&maps.join("THREADS"))?,
            files: maps::view_pinned(&maps.join("FILES"))?,
        })
    }

    pub fn header(&self) -> TableHeader {
        TableHeader::of(&self.words)
    }

    /// The sizes that were asked for, or larger ones if the old entries would fill more than half.
    pub fn fit(&self, asked: Capacities) -> Capacities {
        let (threads, files) = (maps::keys(&self.threads), maps::keys(&self.files));
        Capacities {
            threads: asked.threads.max(2 * threads.len() as u32),
            open_files: asked.open_files.max(2 * files.len() as u32),
        }
    }

    /// The new programs must be attached, with only the self-test's policy in force.
    pub fn migrate(
        &self,
        maps: &MapSet,
        tables: &mut PolicyTables,
        quotas: &mut Quotas,
    ) -> Result<()> {
        // If a thread ends during the copy, the next thread at its address has its marks for a
        // moment. So most are copied first, while marks still select nothing.
        quotas.add_migrated(QuotaTable::Threads, self.copy_threads(maps)?)?;
        tables.begin_with(&self.words, &self.selections)?;
        // Until now, only the old programs knew which executables to mark.
        quotas.add_migrated(QuotaTable::Threads, self.copy_threads(maps)?)?;
        quotas.add_migrated(QuotaTable::Files, self.copy_files(maps)?)
    }

    fn copy_threads(&self, maps: &MapSet) -> Result<u64> {
        let (mut new, mut copied): (Hash<u64, NewThread>, u64) = (maps.view("THREADS")?, 0);
        for _ in 0..MAX_TRIES {
            let mut is_complete = true;
            for thread in maps::keys(&self.threads).into_iter().map(Plain) {
                let old = || self.threads.get(&thread, 0).ok().map(|marks| marks.0);
                let Some(marks) = old().filter(|_| new.get(&thread, 0).is_err()) else {
                    continue;
                };
                is_complete = false;
                let slot = NewThread(widen(marks), migrated(QuotaTable::Threads));
                let is_added = is_written(new.insert(thread, Plain(slot), BPF_NOEXIST.into()))?;
                let is_undone = is_added && old() != Some(marks) && new.remove(&thread).is_ok();
                copied += u64::from(is_added && !is_undone);
            }
            if is_complete {
                break;
            }
        }
        Ok(copied)
    }

    /// The old counts cover each file's whole life, so they replace those of the new programs.
    fn copy_files(&self, maps: &MapSet) -> Result<u64> {
        let (mut new, mut copied): (Hash<u64, NewFile>, u64) = (maps.view("FILES")?, 0);
        let mut file_counts: Array<_, u64> = maps.view("TALLIES")?;
        for file in maps::keys(&self.files).into_iter().map(Plain) {
            // User space cannot add atomically, so the cell is set too high ever to fall to zero.
            file_counts.set(cell_of(file.0, FILE_COUNT_CELLS), 1 << 62, 0)?;
            let old = || self.files.get(&file, 0).ok().map(|counts| counts.0);
            let (mut last, mut is_added) = (None, false);
            for _ in 0..MAX_TRIES {
                let Some(counts) = old().filter(|&counts| last != Some(counts)) else {
                    break;
                };
                let (charge, mode) = match new.get(&file, 0) {
                    Ok(Plain(NewFile(_, _, charge))) => (charge, BPF_EXIST),
                    Err(_) => (migrated(QuotaTable::Files), BPF_NOEXIST),
                };
                let slot = NewFile(counts, Zeroable::zeroed(), charge);
                if is_written(new.insert(file, Plain(slot), mode.into()))? {
                    (last, is_added) = (Some(counts), is_added || mode == BPF_NOEXIST);
                }
            }
            let is_undone = is_added && old().is_none() && new.remove(&file).is_ok();
            copied += u64::from(is_added && !is_undone);
        }
        Ok(copied)
    }
}

/// False if a program has just added or removed the key. Any other error would lose a mark or a
/// count.
fn is_written(outcome: Result<(), MapError>) -> Result<bool> {
    match outcome {
        Err(MapError::SyscallError(error))
            if matches!(
                error.io_error.kind(),
                ErrorKind::AlreadyExists | ErrorKind::NotFound
            ) =>
        {
            Ok(false)
        }
        outcome => (outcome.map(|()| true))
            .context("cannot carry the pinned state over, so it stays in force as it is"),
    }
}

fn migrated(table: QuotaTable) -> Charge {
    Charge {
        pool: QuotaPool::migrated(table),
        ..Charge::default()
    }
}

fn widen([keys @ .., run]: OldMarks) -> Marks {
    let mut marks = Marks {
        run,
        ..Marks::default()
    };
    marks.keys[..keys.len()].copy_from_slice(&keys);
    marks
}

/// Converts a record that the old programs left in the ring. It has fewer marks, and lacks the
/// cgroup's run and the measurement.
pub fn record(bytes: &[u8]) -> Option<Record> {
    let (head, rest) = bytes.split_at_checked(offset_of!(Record, marks))?;
    let (marks, tail) = rest.split_at_checked(size_of::<OldMarks>())?;
    let marks = widen(bytemuck::pod_read_unaligned(marks));
    let (cgroup_run, measurement) = ([0; 8], [0; size_of::<Measurement>()]);
    let parts = [
        head,
        bytemuck::bytes_of(&marks),
        &cgroup_run,
        tail,
        &measurement,
    ];
    bytemuck::try_pod_read_unaligned(&parts.concat()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_record_keeps_every_field() {
        let words: Vec<u32> = (0..1736).step_by(4).collect();
        let record = record(bytemuck::cast_slice(&words)).unwrap();
        assert_eq!((record.marks.run as u32, record.pid), (0x88, 0x90));
        assert_eq!(record.marks.keys[6] as u32, 0x80);
        assert_eq!((record.marks.keys[7], record.marks.outer[0]), (0, 0));
        assert_eq!(record.task[252..], 1732_u32.to_ne_bytes());
    }
}
