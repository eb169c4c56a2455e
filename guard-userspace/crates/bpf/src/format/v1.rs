//! Carries the state of format 1 over.
//!
//! The two formats share the maps that have not changed. For the rest, the old hooks keep
//! enforcing from their own maps, and the new ones run beside them until all is copied.

use std::{collections::HashMap, io::ErrorKind, mem::offset_of, path::Path};

use anyhow::{Context, Result};
use aya::maps::{Array, MapError};
use aya_obj::generated::{BPF_EXIST, BPF_NOEXIST};
use bytemuck::{Pod, Zeroable};
use guard_common::{
    abi::{
        control::Control,
        memo::{TALLY_CELLS, cell_of},
        record::Record,
        share::{Charge, Pool, SharedTable},
    },
    limits::{budget::OpenFile, stream::Gauge},
    matcher::subject::{Marks, Selection, SelectionKey},
};

use crate::{
    Capacities, maps,
    maps::{Controls, Hash, MapSet, Plain},
    shares::Shares,
    tables,
    tables::{Header, Tables},
};

pub const VERSION: &str = "v1";
/// Counters, the pause and unread events all stay where they are.
pub const SHARED_MAPS: [&str; 4] = ["CONTROL", "RECORDS", "FOLDS", "HOLDS"];
/// Threads fork and files are read while they are copied, so each step is repeated until it holds.
const MAX_TRIES: usize = 16;

/// Seven facts, and the run.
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

pub struct State {
    words: Vec<u64>,
    selections: HashMap<u64, Selection>,
    threads: Hash<u64, OldMarks>,
    files: Hash<u64, OpenFileWords>,
}

impl State {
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
            selections.extend((key.slot == slot).then_some((key.fact, selection)));
        }
        Ok(Self {
            words: words.context("the pinned state has no policies in it")?,
            selections,
            threads: maps::view_pinned(&maps.join("THREADS"))?,
            files: maps::view_pinned(&maps.join("FILES"))?,
        })
    }

    pub fn header(&self) -> Header {
        Header::of(&self.words)
    }

    /// The sizes that were asked for, or larger ones if what is in use would crowd them.
    pub fn fit(&self, asked: Capacities) -> Capacities {
        Capacities {
            threads: asked
                .threads
                .max(2 * maps::keys(&self.threads).len() as u32),
            open_files: asked
                .open_files
                .max(2 * maps::keys(&self.files).len() as u32),
        }
    }

    /// The new hooks must be attached, with only the probe's policy in force.
    pub fn carry_over(
        &self,
        maps: &MapSet,
        tables: &mut Tables,
        shares: &mut Shares,
    ) -> Result<()> {
        // A thread that ends while it is copied leaves its marks to the next at that address
        // for a moment. That is harmless while they select nothing.
        shares.add_carried(SharedTable::Threads, self.copy_threads(maps)?)?;
        tables.begin_with(&self.words, &self.selections)?;
        // Until now, only the old hooks knew which programs to mark.
        shares.add_carried(SharedTable::Threads, self.copy_threads(maps)?)?;
        shares.add_carried(SharedTable::Files, self.copy_files(maps)?)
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
                let slot = NewThread(widen(marks), carried(SharedTable::Threads));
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

    /// The old counts are the whole ones, so they replace whatever the new hooks have begun.
    fn copy_files(&self, maps: &MapSet) -> Result<u64> {
        let (mut new, mut copied): (Hash<u64, NewFile>, u64) = (maps.view("FILES")?, 0);
        let mut tallies: Array<_, u64> = maps.view("TALLIES")?;
        for file in maps::keys(&self.files).into_iter().map(Plain) {
            // Only the hooks can add to a tally, so this one is set where it never falls to zero.
            tallies.set(cell_of(file.0, TALLY_CELLS), 1 << 62, 0)?;
            let old = || self.files.get(&file, 0).ok().map(|counts| counts.0);
            let (mut last, mut is_added) = (None, false);
            for _ in 0..MAX_TRIES {
                let Some(counts) = old().filter(|&counts| last != Some(counts)) else {
                    break;
                };
                let (charge, mode) = match new.get(&file, 0) {
                    Ok(Plain(NewFile(_, _, charge))) => (charge, BPF_EXIST),
                    Err(_) => (carried(SharedTable::Files), BPF_NOEXIST),
                };
                if is_written(new.insert(
                    file,
                    Plain(NewFile(counts, Zeroable::zeroed(), charge)),
                    mode.into(),
                ))? {
                    (last, is_added) = (Some(counts), is_added || mode == BPF_NOEXIST);
                }
            }
            let is_undone = is_added && old().is_none() && new.remove(&file).is_ok();
            copied += u64::from(is_added && !is_undone);
        }
        Ok(copied)
    }
}

/// False if a hook has come between. Any other failure would lose a tag or a count.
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

fn carried(table: SharedTable) -> Charge {
    Charge {
        pool: Pool::carried(table),
        ..Charge::default()
    }
}

fn widen([facts @ .., run]: OldMarks) -> Marks {
    let mut marks = Marks {
        run,
        ..Marks::default()
    };
    marks.facts[..facts.len()].copy_from_slice(&facts);
    marks
}

/// A record that the old hooks left in the ring. Its marks are fewer, and it lacks the cgroup's run and the gauge.
pub fn record(bytes: &[u8]) -> Option<Record> {
    let (head, rest) = bytes.split_at_checked(offset_of!(Record, marks))?;
    let (marks, tail) = rest.split_at_checked(size_of::<OldMarks>())?;
    let marks = widen(bytemuck::pod_read_unaligned(marks));
    let (cgroup_run, gauge) = ([0; 8], [0; size_of::<Gauge>()]);
    let parts = [head, bytemuck::bytes_of(&marks), &cgroup_run, tail, &gauge];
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
        assert_eq!(record.marks.facts[6] as u32, 0x80);
        assert_eq!((record.marks.facts[7], record.marks.outer[0]), (0, 0));
        assert_eq!(record.task[252..], 1732_u32.to_ne_bytes());
    }
}
