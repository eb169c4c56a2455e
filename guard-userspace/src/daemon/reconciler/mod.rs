//! Keeps what is in force in step with the policy files, Docker and Kubernetes.

mod files;
mod kernel;
pub mod prepare;
mod sweep;
#[cfg(test)]
mod tests;

use std::{
    cell::RefCell,
    collections::HashMap,
    mem,
    time::{Duration, Instant},
};

use guard_common::matcher::subject::Selection;
use guard_containers::workloads::Selectors;
use guard_error::{Blame, Failure};
use guard_linux::process;
use guard_policy::{
    catalog::Catalog,
    devices::Inventory,
    model::{Mode, Policy},
};
use guard_resolve::selectors;
use tracing::{error, info, warn};

pub use self::kernel::Kernel;
use self::{files::Files, prepare::prepare, sweep::Sweeper};
use super::{Config, sources::Sources};

/// How long start-up waits for a source that neither answers nor fails. At
/// boot, a socket-activated engine may itself be waiting for the guard.
const PATIENCE: Duration = Duration::from_secs(5);
/// How soon a change is tried again that failed for a reason that may pass.
const RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// The sources have until then to answer or fail. It is too early to name events or workloads.
    Starting { until: Instant },
    /// An earlier guard's policies stay in force, since they know workloads that this one does not yet.
    Inherited,
    /// This guard's policies are in force, and follow every change.
    Live,
}

/// What the kernel enforces now.
#[derive(Default)]
pub struct InForce {
    pub catalog: Catalog,
    /// By their index in the table. Empty while an earlier guard's are in force.
    pub policies: Vec<Policy>,
    /// What each `executable` and `env` selector's key selects.
    pub programs: HashMap<u64, Selection>,
    pub devices: Inventory,
}

pub struct Reconciler<'a, K> {
    pub kernel: K,
    pub sources: &'a mut Sources,
    config: &'a Config,
    phase: Phase,
    in_force: InForce,
    files: Files,
    /// Why the last reload changed nothing.
    reload_error: Option<Failure>,
    /// Why the last change in the cluster or among the devices is not in force.
    switch_error: Option<Failure>,
    retry_at: Option<Instant>,
    sweeper: Sweeper,
}

impl<'a, K: Kernel> Reconciler<'a, K> {
    /// `inherited` names what the kernel holds already.
    pub fn new(
        config: &'a Config,
        kernel: K,
        sources: &'a mut Sources,
        files: Vec<Policy>,
        inherited: Catalog,
        now: Instant,
    ) -> Self {
        Self {
            kernel,
            sources,
            config,
            phase: Phase::Starting {
                until: now + PATIENCE,
            },
            in_force: InForce {
                catalog: inherited,
                devices: guard_resolve::devices::inventory(),
                ..InForce::default()
            },
            files: Files {
                written: files,
                ..Files::default()
            },
            reload_error: None,
            switch_error: None,
            retry_at: None,
            sweeper: Sweeper::new(now),
        }
    }

    /// When [`step`](Self::step) is due even if no source speaks.
    pub fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Starting { until } => Some(until),
            _ => self.retry_at.into_iter().chain(self.sweeper.next).min(),
        }
    }

    /// Acts on what the sources have said, and on what has come due. It fails only
    /// if the first policies cannot be put in force.
    pub fn step(&mut self, now: Instant) -> Result<(), Failure> {
        match self.phase {
            Phase::Starting { until }
                if now < until && !self.sources.have_all_answered_or_failed() =>
            {
                return Ok(());
            }
            Phase::Starting { .. } | Phase::Inherited => self.go_live_if_safe()?,
            Phase::Live => {}
        }
        let is_retry = self.retry_at.take_if(|due| *due <= now).is_some();
        if is_retry && self.reload_error.as_ref().is_some_and(may_pass) {
            self.reload(now);
        }
        let has_swept = (self.sweeper).sweep_if_due(self.sources, &self.kernel, now);
        if self.phase == Phase::Live {
            // A switch that the kernel refused is tried again, but not at every update.
            let is_due = match self.switch_error {
                Some(_) => is_retry,
                None => self.sources.has_new_policies,
            };
            if is_due {
                self.switch_again(now);
            }
            let kernel = &mut self.kernel;
            (self.sources.registry).flush(|key, selection| kernel.select(key, selection));
            if let (Some(cluster), None) = (&mut self.sources.cluster, &self.switch_error) {
                cluster.report_verdicts();
            }
            if has_swept {
                self.sweeper.report_unguardable(self.sources);
            }
            let has_changed = !has_swept && !self.sources.followed().is_empty();
            self.sweeper.plan(&self.sources.registry, has_changed, now);
        }
        Ok(())
    }

    /// Reads the files again. If they are refused, what is in force stays.
    pub fn reload(&mut self, now: Instant) {
        let loaded = prepare::load_files(self.config, guard_resolve::load)
            .map_err(|errors| errors.summary());
        let outcome = loaded.and_then(|loaded| {
            (loaded.warnings.to_string().lines()).for_each(|line| warn!("{line}"));
            if self.phase == Phase::Live {
                return self.switch(loaded.policies);
            }
            prepare(&loaded.policies, self.config)?;
            self.files.written = loaded.policies;
            Ok(())
        });
        let before = mem::replace(&mut self.reload_error, outcome.err());
        match &self.reload_error {
            None if self.phase != Phase::Live => info!(
                "the new files are accepted, and wait for {}",
                self.sources.awaited().join(", ")
            ),
            None => info!("reloaded: {}", self.summary()),
            Some(failure) if may_pass(failure) && before == self.reload_error => {}
            Some(failure) => {
                error!("the policies in force stay, since the new ones are refused: {failure}")
            }
        }
        if self.reload_error.as_ref().is_some_and(may_pass) {
            self.retry_at = Some(now + RETRY);
        }
    }

    /// Many devices get their numbers only when they appear.
    pub fn follow_devices(&mut self, now: Instant) {
        if self.phase == Phase::Live && guard_resolve::devices::inventory() != self.in_force.devices
        {
            self.switch_again(now);
        }
    }

    fn go_live_if_safe(&mut self) -> Result<(), Failure> {
        let awaited = self.sources.awaited().join(", ");
        let has_no_workloads = || {
            self.sources.cluster.is_none()
                && self.kernel.cgroups().is_ok_and(|found| found.is_empty())
        };
        if !awaited.is_empty() && self.kernel.generation() != 0 && !has_no_workloads() {
            if mem::replace(&mut self.phase, Phase::Inherited) != Phase::Inherited {
                warn!("waiting for {awaited}; the last guard's policies stay in force until then");
            }
            return Ok(());
        }
        self.switch(self.files.written.clone())?;
        self.phase = Phase::Live;
        if !awaited.is_empty() {
            warn!("waiting for {awaited}; its workloads are unknown until then");
        }
        Ok(())
    }

    fn switch_again(&mut self, now: Instant) {
        let Err(failure) = self.switch(self.files.written.clone()) else {
            return info!("the host or the cluster changed: {}", self.summary());
        };
        if self.switch_error.as_ref() != Some(&failure) {
            error!("the policies in force stay, since the new ones cannot be applied: {failure}");
        }
        (self.switch_error, self.retry_at) = (Some(failure), Some(now + RETRY));
    }

    /// Puts these files' policies in force, along with the cluster's. On an error, nothing changes.
    fn switch(&mut self, written: Vec<Policy>) -> Result<(), Failure> {
        let files = self.files.succeeded_by(written, &mut self.kernel);
        let kernel = RefCell::new(&mut self.kernel);
        let try_out = |policies: &[Policy]| {
            (policies.iter())
                .try_for_each(|policy| files::check_host(policy, *kernel.borrow_mut()))?;
            prepare(policies, self.config)
        };
        let prepared = match (&mut self.sources.cluster, files.refused.values().next()) {
            (Some(cluster), _) => cluster.resolve(&files.admitted, try_out)?,
            // A guard with nothing to enforce must not look like one that works.
            (None, Some(failure)) if files.admitted.is_empty() => return Err(failure.clone()),
            (None, _) => prepare(&files.admitted, self.config)?,
        };
        let (compiled, mut programs) = (&prepared, HashMap::<_, Selection>::new());
        let (starts, users) = (selectors::programs(compiled), selectors::users(compiled));
        (self.sources.registry)
            .switch(Selectors::new(compiled.loaded()), |workloads| {
                self.kernel
                    .apply(compiled, [&starts, &users, workloads].concat())
            })
            .map_err(|error| Failure::from_error(&error))?;
        for (key, selection) in starts {
            programs.entry(key).or_default().add_all(&selection);
        }
        self.in_force = InForce {
            catalog: selectors::catalog(compiled),
            policies: compiled.policies.clone(),
            programs,
            devices: compiled.devices.clone(),
        };
        (self.files, self.switch_error, self.sources.has_new_policies) = (files, None, false);
        drop(prepared);
        process::release_free_memory();
        Ok(())
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn in_force(&self) -> &InForce {
        &self.in_force
    }

    /// Why the latest files, or the latest other change, are not in force.
    pub fn errors(&self) -> impl Iterator<Item = &Failure> {
        self.reload_error.iter().chain(&self.switch_error)
    }

    /// The policies whose latest version has been left out, and why.
    pub fn refused_policies(&self) -> impl Iterator<Item = (&str, &Failure)> {
        let files = (self.files.refused.iter()).map(|(name, failure)| (name.as_str(), failure));
        files.chain(
            self.sources
                .cluster
                .iter()
                .flat_map(|cluster| cluster.refused_policies()),
        )
    }

    pub fn problem(&self) -> Option<&Failure> {
        self.sweeper.problem.get()
    }

    pub fn summary(&self) -> String {
        let count = |mode| {
            (self.in_force.catalog.loaded())
                .filter(|(_, it)| it.mode() == mode)
                .count()
        };
        format!(
            "policies: {} enforced, {} audited (generation {})",
            count(Mode::Enforce),
            count(Mode::Audit),
            self.kernel.generation()
        )
    }
}

fn may_pass(failure: &Failure) -> bool {
    failure.blame() == Blame::Moment
}
