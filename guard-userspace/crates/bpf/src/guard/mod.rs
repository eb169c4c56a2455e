//! One loaded guard: its maps, its hooks and the policies in force.

mod start;

use std::path::{Path, PathBuf};

use anyhow::Result;
use guard_common::{
    abi::{control::Control, record::CensusRow, share::SharedTable},
    matcher::subject::{Marks, Selection},
};
use guard_control::{
    status::{Counters, Mechanism, TableUse},
    ticket::TicketNumber,
};
use guard_error::Failure;
use guard_policy::{catalog::Catalog, tables::Compiled};

pub use self::start::Settings;
use crate::{
    counters::{Counter, Sample},
    gauges::Gauges,
    hooks::{Hooks, Visitor},
    maps::MapSet,
    meters::{Bench, Count, Meters},
    object, pins,
    pins::Pins,
    proof::Prover,
    records::Records,
    running::Adopter,
    shares::Shares,
    switch,
    tables::{Header, Tables},
    tickets::Tickets,
};

/// It exists only once it has proven a denial and a cap.
pub struct Guard {
    maps: MapSet,
    hooks: Hooks,
    meters: Meters,
    tables: Tables,
    shares: Shares,
    prover: Prover,
    _gauges: Gauges,
    /// With `--persist`.
    pins: Option<Pins>,
}

impl Guard {
    /// Attaches and proves the counters that caps on these meters need.
    pub fn provide_meters(&mut self, meters: u64) -> Result<()> {
        (self.meters).provide(meters, &mut Live(&mut self.hooks, &mut self.prover))
    }

    fn provide(&mut self, needs: Header) -> Result<()> {
        if needs.follows_exec {
            self.hooks.follow_exec()?;
        }
        self.provide_meters(needs.meters)
    }

    /// Provides for a table that an earlier guard put in force.
    fn inherit(&mut self, needs: Header) -> Result<()> {
        (self.meters).inherit(needs.meters, &mut Live(&mut self.hooks, &mut self.prover))?;
        self.provide(Header { meters: 0, ..needs })
    }

    /// Detaches what the table in force does not ask for.
    fn trim(&mut self) -> Result<()> {
        let needs = self.tables.in_force.unwrap_or_default();
        if !needs.follows_exec {
            self.hooks.ignore_exec()?;
        }
        (self.meters).withdraw(!needs.meters, &mut Live(&mut self.hooks, &mut self.prover))
    }

    /// Replaces the policies, and every selection, in one step. `facts` are
    /// the selections that `compiled` cannot know, such as those of pods.
    pub fn apply(
        &mut self,
        compiled: &Compiled,
        facts: impl IntoIterator<Item = (u64, Selection)>,
    ) -> Result<()> {
        let catalog = self
            .pins
            .is_some()
            .then(|| guard_resolve::selectors::catalog(compiled));
        let switched = self.provide(Header::of(&compiled.words)).and_then(|()| {
            let selections = compiled.selections_with(facts);
            (self.tables).switch(compiled.words.clone(), &selections, catalog.as_ref())
        });
        if let Err(error) = self.trim() {
            tracing::warn!("cannot detach a hook that is no longer needed: {error:#}");
        }
        switched
    }

    /// The names of the policies in force. If none were pinned, those that are `known` are used.
    pub fn catalog(&self, known: &Catalog) -> Result<Catalog> {
        self.tables.catalog(known)
    }

    pub fn selection(&self, fact: u64) -> Selection {
        self.tables.selection(fact)
    }

    /// Sets what one pod or container selects, at once.
    pub fn select(&mut self, fact: u64, selection: Selection) -> Result<()> {
        self.tables.select(fact, selection)
    }

    pub fn forget(&mut self, fact: u64) {
        self.tables.forget(fact);
    }

    pub fn issue_ticket(&mut self, marks: Marks, needs_no_new_privs: bool) -> Result<TicketNumber> {
        self.prover.tickets.issue(marks, needs_no_new_privs)
    }

    /// See [`Tickets::settle`].
    pub fn settle_ticket(&mut self, ticket: TicketNumber) -> Result<u64, Failure> {
        self.prover.tickets.settle(ticket)
    }

    pub fn adopter(&mut self) -> Result<Adopter> {
        Ok(Adopter {
            tickets: Tickets::open(&self.maps)?,
            visitor: self.hooks.visitor("rg_adopt")?,
        })
    }

    pub fn census(&mut self) -> Result<Census> {
        self.hooks.visitor("rg_census").map(Census)
    }

    /// The stream of findings. There must be only one reader.
    pub fn records(&self) -> Result<Records> {
        Records::open(
            &self.maps,
            self.hooks.logging_program().filter(|_| object::logs()),
        )
    }

    /// Has the probe denied and capped once more.
    pub fn verify(&mut self) -> Result<()> {
        self.prover.denial()??;
        Ok(self.prover.cap()??)
    }

    /// Why some of the counters in use could not be tried.
    pub fn unproven(&self) -> impl Iterator<Item = &Failure> {
        self.meters.unproven()
    }

    /// Pins whatever should be and is not, and says whether there was any.
    pub fn pin(&mut self) -> Result<bool> {
        let Some(pins) = &mut self.pins else {
            return Ok(false);
        };
        let links = pins.links_of(self.prover.instance.into());
        let has_pinned =
            pins.pin_maps(&self.maps)? | pins::pin_missing(&links, self.hooks.links())?;
        self.hooks.pin_in(Some(links));
        Ok(has_pinned)
    }

    /// The folders in which the loss of a pin would show.
    pub fn pin_folders(&self) -> Vec<PathBuf> {
        let instance = self.prover.instance.into();
        (self.pins.iter())
            .flat_map(|pins| pins.folders(instance))
            .collect()
    }

    /// Puts back what `pause` keeps in the state folder, and says whether it was gone.
    pub fn republish(&mut self, state_dir: &Path, paused_by_cluster: bool) -> Result<bool> {
        let id = self.maps.get("CONTROL")?.info()?.id();
        switch::republish(state_dir, id, &mut self.prover.controls, paused_by_cluster)
    }

    pub fn mechanism(&self) -> Mechanism {
        self.hooks.mechanism
    }

    /// How many times the policies have been replaced.
    pub fn generation(&self) -> u64 {
        self.tables.in_force.map_or(0, |table| table.generation)
    }

    pub fn is_paused(&self) -> Result<bool> {
        Ok(self.switch()?.is_paused)
    }

    pub fn switch(&self) -> Result<switch::Position> {
        switch::Position::of(&self.prover.controls)
    }

    pub fn counters(&self) -> Result<Counters> {
        let get = |cell| self.prover.controls.get(cell);
        Ok(Counters {
            refused: get(Control::Refused)?,
            audited: get(Control::Audited)?,
            lost: get(Control::Lost)?,
            table_full: get(Control::TableFull)?,
            missed_calls: self.hooks.missed_calls(),
            holds: get(Control::Holds)?,
        })
    }

    pub fn shares(&self) -> &Shares {
        &self.shares
    }

    /// How full each table is, without walking any.
    pub fn table_use(&self) -> Result<Vec<(&'static str, TableUse)>> {
        let selections = TableUse {
            used: self.tables.selections_used(),
            capacity: self.maps.capacity("SELECTIONS")?,
        };
        let shared = SharedTable::ALL.map(|table| (table.name(), self.shares.table_use(table)));
        Ok([&shared[..], &[("selections", selections)]].concat())
    }
}

/// Can be sent to another thread, since it visits every thread on the host.
pub struct Census(Visitor);

impl Census {
    /// Every selected process in this pid namespace, as the hooks would judge it now.
    pub fn take(&self) -> Result<Vec<CensusRow>> {
        let rows = self.0.visit()?;
        Ok((rows.chunks_exact(size_of::<CensusRow>()))
            .map(bytemuck::pod_read_unaligned)
            .collect())
    }
}

/// Tries counters on the running kernel.
struct Live<'guard>(&'guard mut Hooks, &'guard mut Prover);

impl Bench for Live<'_> {
    fn candidates(&self, counters: &'static [Counter]) -> Vec<(&'static Counter, u32)> {
        self.0.functions.candidates(counters)
    }

    fn attach(&mut self, counter: &'static Counter, function: u32) -> Result<()> {
        self.0.attach_counter(counter, function)
    }

    fn detach(&mut self, counter: &'static Counter) -> Result<()> {
        self.0.detach(counter.function)
    }

    fn count(&mut self, sample: Sample) -> Result<Count> {
        self.1.count(sample)
    }
}
