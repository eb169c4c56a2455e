//! Keeps the policies in force in step with the policy files, Docker and Kubernetes.

pub mod compile;
mod files;
mod kernel;
mod sweep;
#[cfg(test)]
mod tests;

use std::{
    cell::RefCell,
    collections::HashMap,
    mem,
    time::{Duration, Instant},
};

use guard_common::matcher::selection::Selection;
use guard_containers::workloads::WorkloadSelectors;
use guard_error::{Failure, FailureKind};
use guard_linux::process;
use guard_policy::{
    devices::Inventory,
    model::{Mode, Policy},
    name_table::NameTable,
};
use guard_resolve::selectors;
use tracing::{error, info, warn};

use self::{files::FilePolicies, kernel::KernelOps, sweep::Sweeper};
use super::{config::DaemonConfig, sources::Sources};

/// How long start-up waits for a source that neither answers nor fails. At boot, a socket-activated
/// Docker daemon may itself be waiting for the guard.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(5);
/// How soon a change is tried again after a transient failure.
const RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SyncPhase {
    /// The sources have until then to answer or fail. The names of workloads are not known yet.
    Starting { until: Instant },
    /// An earlier guard's policies stay in force, since they cover workloads that this guard does
    /// not know yet.
    Inherited,
    /// This guard's policies are in force, and follow every change.
    Live,
}

/// What the kernel enforces now.
#[derive(Default)]
pub struct InForce {
    pub names: NameTable,
    /// The policies by their index in the table. Empty while an earlier guard's are in force.
    pub policies: Vec<Policy>,
    /// By the key of each `executable` and `env` selector, the policies that it selects.
    pub programs: HashMap<u64, Selection>,
    pub devices: Inventory,
}

impl InForce {
    /// See [`Policy::effect`]. Of an earlier guard's policy, only the mode is known.
    pub fn effect(&self, index: u32) -> Option<Mode> {
        match self.policies.get(index as usize) {
            Some(policy) => policy.effect(),
            None => Some(self.names.at(index)?.mode()),
        }
    }
}

pub struct Reconciler<'a, K> {
    pub kernel: K,
    pub sources: &'a mut Sources,
    config: &'a DaemonConfig,
    phase: SyncPhase,
    in_force: InForce,
    files: FilePolicies,
    /// Why the last reload changed nothing.
    reload_error: Option<Failure>,
    /// Why the last change in the cluster or among the devices is not in force.
    apply_error: Option<Failure>,
    retry_at: Option<Instant>,
    sweeper: Sweeper,
}

impl<'a, K: KernelOps> Reconciler<'a, K> {
    /// `inherited` has the names of the policies that are in the kernel already.
    pub fn new(
        config: &'a DaemonConfig,
        kernel: K,
        sources: &'a mut Sources,
        files: Vec<Policy>,
        inherited: NameTable,
        now: Instant,
    ) -> Self {
        Self {
            kernel,
            sources,
            config,
            phase: SyncPhase::Starting {
                until: now + SOURCE_TIMEOUT,
            },
            in_force: InForce {
                names: inherited,
                devices: guard_resolve::devices::inventory(),
                ..InForce::default()
            },
            files: FilePolicies {
                loaded: files,
                ..FilePolicies::default()
            },
            reload_error: None,
            apply_error: None,
            retry_at: None,
            sweeper: Sweeper::new(now),
        }
    }

    /// When [`step`](Self::step) is due even without an update from a source.
    pub fn deadline(&self) -> Option<Instant> {
        match self.phase {
            SyncPhase::Starting { until } => Some(until),
            _ => self.retry_at.into_iter().chain(self.sweeper.next).min(),
        }
    }

    /// Acts on the sources' updates and on expired timers. It fails only if the first policies
    /// cannot be put in force.
    pub fn step(&mut self, now: Instant) -> Result<(), Failure> {
        match self.phase {
            SyncPhase::Starting { until }
                if now < until && !self.sources.have_all_answered_or_failed() =>
            {
                return Ok(());
            }
            SyncPhase::Starting { .. } | SyncPhase::Inherited => self.go_live_if_safe()?,
            SyncPhase::Live => {}
        }
        let is_retry = self.retry_at.take_if(|due| *due <= now).is_some();
        if is_retry && self.reload_error.as_ref().is_some_and(is_transient) {
            self.reload(now);
        }
        let has_swept = (self.sweeper).sweep_if_due(self.sources, &self.kernel, now);
        if self.phase == SyncPhase::Live {
            // A change that the kernel refused is tried again on a timer, and not at every update.
            let is_due = match self.apply_error {
                Some(_) => is_retry,
                None => self.sources.has_new_policies,
            };
            if is_due {
                self.reapply(now);
            }
            let kernel = &mut self.kernel;
            (self.sources.registry).flush(|key, selection| kernel.select(key, selection));
            if let (Some(cluster), None) = (&mut self.sources.cluster, &self.apply_error) {
                cluster.report_verdicts();
            }
            if has_swept {
                self.sweeper.report_unguardable(self.sources);
            }
            let has_changed = !has_swept && !self.sources.followed().is_empty();
            self.sweeper
                .schedule(&self.sources.registry, has_changed, now);
        }
        Ok(())
    }

    /// Reads the files again. If they are refused, what is in force stays.
    pub fn reload(&mut self, now: Instant) {
        let loaded = compile::load_files(self.config, guard_resolve::load)
            .map_err(|errors| errors.summary());
        let outcome = loaded.and_then(|loaded| {
            (loaded.warnings.to_string().lines()).for_each(|line| warn!("{line}"));
            if self.phase == SyncPhase::Live {
                return self.apply(loaded.policies);
            }
            compile::for_host(&loaded.policies, self.config)?;
            self.files.loaded = loaded.policies;
            Ok(())
        });
        let before = mem::replace(&mut self.reload_error, outcome.err());
        match &self.reload_error {
            None if self.phase != SyncPhase::Live => info!(
                "the new files are accepted, and wait for {}",
                self.sources.awaited().join(", ")
            ),
            None => info!("reloaded: {}", self.summary()),
            Some(failure) if is_transient(failure) && before == self.reload_error => {}
            Some(failure) => {
                error!("the policies in force stay, since the new ones are refused: {failure}")
            }
        }
        if self.reload_error.as_ref().is_some_and(is_transient) {
            self.retry_at = Some(now + RETRY);
        }
    }

    /// Compiles the policies again if the devices have changed. Many get their numbers only when
    /// they appear.
    pub fn follow_devices(&mut self, now: Instant) {
        if self.phase == SyncPhase::Live
            && guard_resolve::devices::inventory() != self.in_force.devices
        {
            self.reapply(now);
        }
    }

    fn go_live_if_safe(&mut self) -> Result<(), Failure> {
        let awaited = self.sources.awaited().join(", ");
        let has_no_workloads = || {
            self.sources.cluster.is_none()
                && self.kernel.cgroups().is_ok_and(|found| found.is_empty())
        };
        if !awaited.is_empty() && self.kernel.generation() != 0 && !has_no_workloads() {
            if mem::replace(&mut self.phase, SyncPhase::Inherited) != SyncPhase::Inherited {
                warn!("waiting for {awaited}; the last guard's policies stay in force until then");
            }
            return Ok(());
        }
        self.apply(self.files.loaded.clone())?;
        self.phase = SyncPhase::Live;
        if !awaited.is_empty() {
            warn!("waiting for {awaited}; its workloads are unknown until then");
        }
        Ok(())
    }

    fn reapply(&mut self, now: Instant) {
        let Err(failure) = self.apply(self.files.loaded.clone()) else {
            return info!("the host or the cluster changed: {}", self.summary());
        };
        if self.apply_error.as_ref() != Some(&failure) {
            error!("the policies in force stay, since the new ones cannot be applied: {failure}");
        }
        (self.apply_error, self.retry_at) = (Some(failure), Some(now + RETRY));
    }

    /// Puts these files' policies in force, along with the cluster's. On an error, nothing changes.
    fn apply(&mut self, loaded: Vec<Policy>) -> Result<(), Failure> {
        let files = self.files.updated(loaded, &mut self.kernel);
        let kernel = RefCell::new(&mut self.kernel);
        let try_compile = |policies: &[Policy]| {
            (policies.iter())
                .try_for_each(|policy| files::check_host(policy, *kernel.borrow_mut()))?;
            compile::for_host(policies, self.config)
        };
        let compiled = match (&mut self.sources.cluster, files.refused.values().next()) {
            (Some(cluster), _) => cluster.resolve(&files.admitted, try_compile)?,
            // A guard with nothing to enforce must not look like one that works.
            (None, Some(failure)) if files.admitted.is_empty() => return Err(failure.clone()),
            (None, _) => compile::for_host(&files.admitted, self.config)?,
        };
        let mut programs = HashMap::<_, Selection>::new();
        let (starts, users) = (selectors::programs(&compiled), selectors::users(&compiled));
        (self.sources.registry)
            .set_selectors(WorkloadSelectors::new(compiled.loaded()), |workloads| {
                (self.kernel).apply(&compiled, [&starts, &users, workloads].concat())
            })
            .map_err(|error| Failure::from_error(&error))?;
        for (key, selection) in starts {
            programs.entry(key).or_default().add_all(&selection);
        }
        self.in_force = InForce {
            names: selectors::name_table(&compiled),
            policies: compiled.policies.clone(),
            programs,
            devices: compiled.devices.clone(),
        };
        (self.files, self.apply_error, self.sources.has_new_policies) = (files, None, false);
        drop(compiled);
        process::release_free_memory();
        Ok(())
    }

    pub fn phase(&self) -> SyncPhase {
        self.phase
    }

    pub fn has_started(&self) -> bool {
        !matches!(self.phase, SyncPhase::Starting { .. })
    }

    pub fn in_force(&self) -> &InForce {
        &self.in_force
    }

    /// Why the latest files, or the latest other change, are not in force.
    pub fn errors(&self) -> impl Iterator<Item = &Failure> {
        self.reload_error.iter().chain(&self.apply_error)
    }

    /// The policies whose latest version has been left out, and why.
    pub fn refused_policies(&self) -> impl Iterator<Item = (&str, &Failure)> {
        let files = (self.files.refused.iter()).map(|(name, failure)| (name.as_str(), failure));
        let clusters = self.sources.cluster.iter();
        files.chain(clusters.flat_map(|cluster| cluster.refused_policies()))
    }

    pub fn problem(&self) -> Option<&Failure> {
        self.sweeper.problem.get()
    }

    pub fn summary(&self) -> String {
        let count = |mode| {
            (self.in_force.names.loaded())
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

fn is_transient(failure: &Failure) -> bool {
    failure.kind() == FailureKind::Transient
}
