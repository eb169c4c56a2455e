//! One loaded guard: its maps, its programs and the policies in force.

mod start;

use std::path::{Path, PathBuf};

use anyhow::Result;
use guard_common::{
    abi::{control::Control, quota::QuotaTable, record::ProcessRow},
    matcher::{marks::Marks, selection::Selection},
};
use guard_control::{
    status::{GuardCounters, Mechanism, TableUse},
    ticket::TicketNumber,
};
use guard_error::Failure;
use guard_policy::{name_table::NameTable, tables::Compiled};
use guard_resolve::selectors;

pub use self::start::Settings;
use crate::{
    adopt::Adopter,
    counters::{AttachedCounters, CounterHost, SampleCount},
    hooks::{Hooks, TaskIterator},
    maps::MapSet,
    object,
    pause::{self, PauseStatus},
    pins,
    pins::Pins,
    quotas::Quotas,
    read_operations::{CounterProgram, SampleRead},
    records::Records,
    self_test::SelfTest,
    streams::MeasuringThread,
    tables::{PolicyTables, TableHeader},
    tickets::Tickets,
};

/// A guard that has passed the self-test: it has been seen to enforce a denial and a cap.
pub struct BpfGuard {
    maps: MapSet,
    hooks: Hooks,
    counters: AttachedCounters,
    tables: PolicyTables,
    quotas: Quotas,
    self_test: SelfTest,
    _streams: MeasuringThread,
    /// With `--persist`.
    pins: Option<Pins>,
}

impl BpfGuard {
    /// Attaches and tests the programs for this set of `ReadCounter` bits.
    pub fn attach_counters(&mut self, counters: u64) -> Result<()> {
        let kernel = &mut RunningKernel(&mut self.hooks, &mut self.self_test);
        self.counters.attach(counters, kernel)
    }

    fn attach_needed(&mut self, needs: TableHeader) -> Result<()> {
        if needs.exec_hook {
            self.hooks.attach_exec()?;
        }
        self.attach_counters(needs.counters)
    }

    /// Attaches what an earlier guard's table needs.
    fn inherit(&mut self, needs: TableHeader) -> Result<()> {
        let kernel = &mut RunningKernel(&mut self.hooks, &mut self.self_test);
        self.counters.inherit(needs.counters, kernel)?;
        if needs.exec_hook {
            self.hooks.attach_exec()?;
        }
        Ok(())
    }

    /// Detaches what the table in force does not ask for.
    fn detach_unneeded(&mut self) -> Result<()> {
        let needs = self.tables.in_force.unwrap_or_default();
        if !needs.exec_hook {
            self.hooks.detach_exec()?;
        }
        let kernel = &mut RunningKernel(&mut self.hooks, &mut self.self_test);
        self.counters.release(!needs.counters, kernel)
    }

    /// Replaces the policies, and every selection, in one step. `extra` are the selections that
    /// `compiled` cannot know, such as those of pods.
    pub fn apply(
        &mut self,
        compiled: &Compiled,
        extra: impl IntoIterator<Item = (u64, Selection)>,
    ) -> Result<()> {
        let names = self.pins.is_some().then(|| selectors::name_table(compiled));
        let switched = self
            .attach_needed(TableHeader::of(&compiled.words))
            .and_then(|()| {
                let selections = compiled.selections_with(extra);
                (self.tables).switch(compiled.words.clone(), &selections, names.as_ref())
            });
        if let Err(error) = self.detach_unneeded() {
            tracing::warn!("cannot detach a hook that is no longer needed: {error:#}");
        }
        switched
    }

    /// The names of the policies in force. If none were pinned, those that are `known` are used.
    pub fn name_table(&self, known: &NameTable) -> Result<NameTable> {
        self.tables.name_table(known)
    }

    pub fn selection(&self, key: u64) -> Selection {
        self.tables.selection(key)
    }

    /// Sets what one pod or container selects, at once.
    pub fn select(&mut self, key: u64, selection: Selection) -> Result<()> {
        self.tables.select(key, selection)
    }

    pub fn unselect(&mut self, key: u64) {
        self.tables.unselect(key);
    }

    pub fn issue_ticket(&mut self, marks: Marks, needs_no_new_privs: bool) -> Result<TicketNumber> {
        self.self_test.tickets.issue(marks, needs_no_new_privs)
    }

    /// See [`Tickets::collect`].
    pub fn collect_ticket(&mut self, ticket: TicketNumber) -> Result<u64, Failure> {
        self.self_test.tickets.collect(ticket)
    }

    pub fn adopter(&mut self) -> Result<Adopter> {
        Ok(Adopter {
            tickets: Tickets::open(&self.maps)?,
            iterator: self.hooks.iterator("rg_adopt")?,
        })
    }

    pub fn scanner(&mut self) -> Result<KernelScanner> {
        self.hooks.iterator("rg_scan").map(KernelScanner)
    }

    /// The ring of findings. There must be only one reader.
    pub fn records(&self) -> Result<Records> {
        let logging_program = self.hooks.logging_program().filter(|_| object::logs());
        Records::open(&self.maps, logging_program)
    }

    /// Repeats the self-test.
    pub fn verify(&mut self) -> Result<()> {
        self.self_test.denial()??;
        Ok(self.self_test.cap()??)
    }

    /// Why some of the counters in use could not be tested.
    pub fn untested(&self) -> impl Iterator<Item = &Failure> {
        self.counters.untested()
    }

    /// Pins each map and link that should be pinned and is not. Returns whether there was any.
    pub fn pin(&mut self) -> Result<bool> {
        let Some(pins) = &mut self.pins else {
            return Ok(false);
        };
        let links = pins.links_of(self.self_test.instance.into());
        let has_pinned =
            pins.pin_maps(&self.maps)? | pins::pin_missing(&links, self.hooks.links())?;
        self.hooks.pin_in(Some(links));
        Ok(has_pinned)
    }

    /// The directories to watch for a deleted pin.
    pub fn pin_dirs(&self) -> Vec<PathBuf> {
        let instance = self.self_test.instance.into();
        (self.pins.iter())
            .flat_map(|pins| pins.dirs(instance))
            .collect()
    }

    /// Restores the files that `pause` needs in the state directory. Returns whether they were
    /// gone.
    pub fn republish(&mut self, state_dir: &Path, paused_by_cluster: bool) -> Result<bool> {
        let id = self.maps.get("CONTROL")?.info()?.id();
        let controls = &mut self.self_test.controls;
        pause::republish(state_dir, id, controls, paused_by_cluster)
    }

    pub fn mechanism(&self) -> Mechanism {
        self.hooks.mechanism
    }

    /// How many times the policies have been replaced.
    pub fn generation(&self) -> u64 {
        self.tables.in_force.map_or(0, |table| table.generation)
    }

    pub fn is_paused(&self) -> Result<bool> {
        Ok(self.pause_status()?.is_paused)
    }

    pub fn pause_status(&self) -> Result<PauseStatus> {
        PauseStatus::of(&self.self_test.controls)
    }

    pub fn counters(&self) -> Result<GuardCounters> {
        let get = |cell| self.self_test.controls.get(cell);
        Ok(GuardCounters {
            refused: get(Control::Refused)?,
            audited: get(Control::Audited)?,
            lost: get(Control::Lost)?,
            table_full: get(Control::TableFull)?,
            missed_calls: self.hooks.missed_calls(),
            holds: get(Control::Holds)?,
        })
    }

    pub fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    /// How full each map is, without walking any.
    pub fn table_use(&self) -> Result<Vec<(&'static str, TableUse)>> {
        let selections = TableUse {
            used: self.tables.selections_used(),
            capacity: self.maps.capacity("SELECTIONS")?,
        };
        let shared = QuotaTable::ALL.map(|table| (table.name(), self.quotas.table_use(table)));
        Ok([&shared[..], &[("selections", selections)]].concat())
    }
}

/// Lists the selected processes. A scan visits every thread on the host, so run it on a worker.
pub struct KernelScanner(TaskIterator);

impl KernelScanner {
    /// Every selected process in this pid namespace, as the programs would judge it now.
    pub fn scan(&self) -> Result<Vec<ProcessRow>> {
        let rows = self.0.run()?;
        Ok((rows.chunks_exact(size_of::<ProcessRow>()))
            .map(bytemuck::pod_read_unaligned)
            .collect())
    }
}

/// Attaches and tests counters on the running kernel.
struct RunningKernel<'guard>(&'guard mut Hooks, &'guard mut SelfTest);

impl CounterHost for RunningKernel<'_> {
    fn candidates(
        &self,
        counters: &'static [CounterProgram],
    ) -> Vec<(&'static CounterProgram, u32)> {
        self.0.functions.candidates(counters)
    }

    fn attach(&mut self, counter: &'static CounterProgram, function: u32) -> Result<()> {
        self.0.attach_counter(counter, function)
    }

    fn detach(&mut self, counter: &'static CounterProgram) -> Result<()> {
        self.0.detach(counter.function)
    }

    fn count(&mut self, sample: SampleRead) -> Result<SampleCount> {
        self.1.count(sample)
    }
}
