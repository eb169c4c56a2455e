//! What is in force, as the kernel reports it.

use anyhow::Result;
use guard_common::record::CensusRow;

use super::{Daemon, containers::key_of};
use crate::{
    control::status::{Counters, PolicyStatus, Status, Target, WorkloadStatus},
    workload::memory_limit,
};

impl Daemon<'_> {
    pub(super) fn status(&mut self, target: Option<Target>) -> Result<Status> {
        let census = self.enforcer.guard.census()?;
        let workload = target
            .map(|target| self.workload(&target, &census))
            .transpose()?;
        let policies = self
            .enforcer
            .compiled()
            .loaded()
            .map(|(index, policy)| PolicyStatus {
                name: policy.name.clone(),
                mode: policy.mode.name().to_owned(),
                source: policy.place.to_string(),
                processes: census
                    .iter()
                    .filter(|row| row.subject.selected.contains(index))
                    .count(),
            });
        let guard = &self.enforcer.guard;
        Ok(Status {
            // A guard that fails its proof is never constructed.
            verified: true,
            mechanism: guard.mechanism(),
            paused: guard.is_paused()?,
            persistent: self.config.persist,
            generation: guard.generation(),
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            policies: policies.collect(),
            reload_error: self
                .reload_error
                .clone()
                .or_else(|| self.switch_error.clone()),
            refused_policies: (self.containers.refused_policies())
                .map(|(name, failure)| (name.to_owned(), failure.clone()))
                .collect(),
            sources: (self.containers.sources().into_iter())
                .map(|(name, up)| (name.to_owned(), up))
                .collect(),
            inherited: !self.enforcer.has_applied(),
            unguardable: self.containers.unguardable(),
            counters: self.counters()?,
            tables: guard
                .table_use()?
                .into_iter()
                .map(|(name, table)| (name.to_owned(), table))
                .collect(),
            workload,
        })
    }

    /// The kernel's counters, with what was lost on this side of the ring.
    pub(super) fn counters(&self) -> Result<Counters> {
        let mut counters = self.enforcer.guard.counters()?;
        counters.lost += self.pipeline.orphaned + self.listeners.dropped;
        Ok(counters)
    }

    fn workload(&mut self, target: &Target, census: &[CensusRow]) -> Result<WorkloadStatus> {
        let registry = &self.containers.registry;
        let (subject, memory_limit) = match target {
            Target::Pid(pid) => {
                let row = census.iter().find(|row| row.pid == u64::from(*pid));
                (
                    row.map(|row| row.subject).unwrap_or_default(),
                    memory_limit::of(*pid),
                )
            }
            Target::Container(name) => self.judge(key_of(name, registry.find_container(name))?)?,
            Target::Pod(name) => self.judge(key_of(name, registry.find_pod(name))?)?,
        };
        let names = |enforced| {
            let matching = subject
                .selected
                .iter()
                .filter(|&index| subject.enforced.contains(index) == enforced);
            let policies = &self.enforcer.compiled().policies;
            matching
                .filter_map(|index| Some(policies.get(index as usize)?.name.clone()))
                .collect()
        };
        Ok(WorkloadStatus {
            enforced: names(true),
            audited: names(false),
            memory_limit,
        })
    }
}
