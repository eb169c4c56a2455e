//! One loaded guard: its maps, its hooks and the policies in force.

mod start;

use std::fs::File;

use anyhow::Result;
use guard_common::{
    budget::OpenFile,
    control::Control,
    record::{CensusRow, FoldKey},
    subject::{Marks, Selection},
};

pub use self::start::Settings;
use super::{
    hooks::Hooks,
    maps::{self, Controls, MapSet},
    object,
    records::Records,
    tables::{InForce, Tables},
    tickets::Tickets,
};
use crate::{
    control::{
        status::{Counters, Mechanism, TableUse},
        ticket::TicketNumber,
    },
    error::Failure,
    policy::tables::Compiled,
};

/// It exists only once it has proven a denial and a cap.
pub struct Guard {
    maps: MapSet,
    hooks: Hooks,
    tables: Tables,
    tickets: Tickets,
    controls: Controls,
    _pin_lock: Option<File>,
}

impl Guard {
    /// Replaces the policies, and every selection, in one step. `facts` are
    /// the selections that `compiled` cannot know, such as those of pods.
    pub fn apply(
        &mut self,
        compiled: &Compiled,
        facts: impl IntoIterator<Item = (u64, Selection)>,
    ) -> Result<()> {
        let needs = InForce::needs_of(&compiled.words);
        self.hooks.provide(needs)?;
        self.tables
            .switch(compiled.words.clone(), &compiled.selections_with(facts))?;
        if let Err(error) = self.hooks.trim(needs) {
            tracing::warn!("cannot detach a hook that is no longer needed: {error:#}");
        }
        Ok(())
    }

    /// Sets what one pod or container selects, at once.
    pub fn select(&mut self, fact: u64, selection: Selection) -> Result<()> {
        self.tables.select(fact, selection)
    }

    pub fn forget(&mut self, fact: u64) {
        self.tables.forget(fact);
    }

    pub fn issue_ticket(&mut self, marks: Marks, needs_no_new_privs: bool) -> Result<TicketNumber> {
        self.tickets.issue(marks, needs_no_new_privs)
    }

    /// Withdraws a ticket, and says whether it marked its bearer.
    pub fn settle_ticket(&mut self, ticket: TicketNumber) -> Result<(), Failure> {
        self.tickets.settle(ticket)
    }

    /// Marks running processes, and says whether any thread lacked its marks.
    pub fn adopt(&mut self, processes: &[(u32, Marks)]) -> Result<bool> {
        self.tickets.adopt(&mut self.hooks, processes)
    }

    /// Every selected process in this pid namespace, as the hooks would judge it now.
    pub fn census(&mut self) -> Result<Vec<CensusRow>> {
        let rows = self.hooks.visit_threads("rg_census")?;
        Ok(rows
            .chunks_exact(size_of::<CensusRow>())
            .map(bytemuck::pod_read_unaligned)
            .collect())
    }

    /// The stream of findings. There must be only one reader.
    pub fn records(&self) -> Result<Records> {
        Records::open(
            &self.maps,
            self.hooks.logging_program().filter(|_| object::logs()),
        )
    }

    pub fn mechanism(&self) -> Mechanism {
        self.hooks.mechanism
    }

    /// How many times the policies have been replaced.
    pub fn generation(&self) -> u64 {
        self.tables.in_force.map_or(0, |table| table.generation)
    }

    pub fn is_paused(&self) -> Result<bool> {
        Ok(self.controls.get(Control::Paused)? != 0)
    }

    pub fn counters(&self) -> Result<Counters> {
        Ok(Counters {
            refused: self.controls.get(Control::Refused)?,
            audited: self.controls.get(Control::Audited)?,
            lost: self.controls.get(Control::Lost)?,
            table_full: self.controls.get(Control::TableFull)?,
            missed_calls: self.hooks.missed_calls(),
            holds: self.controls.get(Control::Holds)?,
        })
    }

    /// How full each table is. This walks them.
    pub fn table_use(&self) -> Result<[(&'static str, TableUse); 4]> {
        let maps = &self.maps;
        let of = |name, used| {
            anyhow::Ok(TableUse {
                used,
                capacity: maps.capacity(name)?,
            })
        };
        Ok([
            (
                "threads",
                of(
                    "THREADS",
                    maps::keys::<u64, Marks>(&maps.view("THREADS")?).len(),
                )?,
            ),
            (
                "files",
                of(
                    "FILES",
                    maps::keys::<u64, OpenFile>(&maps.view("FILES")?).len(),
                )?,
            ),
            (
                "selections",
                of("SELECTIONS", self.tables.selections_used())?,
            ),
            (
                "folds",
                of(
                    "FOLDS",
                    maps::keys::<FoldKey, u64>(&maps.view("FOLDS")?).len(),
                )?,
            ),
        ])
    }
}
