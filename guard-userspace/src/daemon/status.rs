//! What the guard says about itself: in `status`, in the metrics, and to its probes.

use anyhow::Result;
use guard_common::matcher::subject::Subject;
use guard_containers::workloads::Coverage;
use guard_control::{
    protocol,
    status::{PolicyStatus, Status, TableUse, Unguardable, WorkloadStatus},
};
use guard_error::Failure;
use guard_events::model::timestamp;
use guard_policy::catalog::Catalog;

use super::{
    inquiries::Inquiry,
    reconciler::Phase,
    serve::{Announced, Daemon},
    survey::Survey,
};
use crate::metrics::{Probe, Scrape, Snapshot, Table};

impl Daemon<'_> {
    /// As the user `uid` may see it.
    pub fn status(&mut self, survey: &Survey, uid: u32) -> Result<Status> {
        let (verified, problems) = self.examine();
        let (reconciler, guard) = (&self.reconciler, &self.reconciler.kernel);
        let catalog = &reconciler.in_force().catalog;
        let policies = catalog.loaded().map(|(index, policy)| PolicyStatus {
            name: policy.name.clone(),
            mode: policy.mode().name().to_owned(),
            source: policy.source.clone().unwrap_or_default(),
            processes: (survey.processes.iter())
                .filter(|row| row.subject.selected.contains(index))
                .count(),
        });
        let unguardable = |coverage: Coverage| {
            Some(Unguardable {
                reason: coverage.obstacle?,
                name: coverage.workload.full_name(),
            })
        };
        let mut counters = guard.counters()?;
        counters.lost += self.pipeline.orphaned + self.fanout.unwritten();
        Ok(Status {
            verified,
            mechanism: guard.mechanism(),
            paused: guard.is_paused()?,
            paused_until: guard.switch()?.ends_at().map(timestamp),
            persistent: self.config.persist && self.upkeep.is_pinned(),
            generation: guard.generation(),
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            protocol: Some(protocol::VERSION),
            policies: policies.collect(),
            reload_error: reconciler.errors().next().cloned(),
            refused_policies: (reconciler.refused_policies())
                .map(|(name, failure)| (name.to_owned(), failure.clone()))
                .collect(),
            sources: (reconciler.sources.followed().into_iter())
                .map(|(name, up)| (name.to_owned(), up))
                .collect(),
            inherited: reconciler.phase() != Phase::Live,
            unguardable: (reconciler.sources.registry.selected())
                .filter_map(unguardable)
                .collect(),
            problems,
            leakers: self.fanout.leakers(guard.shares(), uid),
            counters,
            tables: self.tables()?.collect(),
            workload: survey.focus.map(|found| WorkloadStatus {
                running: Some(found.is_running),
                enforced: policy_names(&found.subject, true, catalog),
                audited: policy_names(&found.subject, false, catalog),
                memory_limit: found.memory_limit,
                execs: Vec::new(),
            }),
        })
    }

    pub fn answer_probe(&mut self, scrape: Scrape) {
        let answer = match scrape.probe {
            Probe::Health => Ok("ok".to_owned()),
            Probe::Readiness => self.readiness().map(|()| "ok".to_owned()),
            Probe::Metrics => return self.inquire(Inquiry::Metrics(scrape)),
        };
        scrape.answer(answer);
    }

    fn readiness(&mut self) -> Result<(), String> {
        match &self.reconciler.sources.awaited()[..] {
            [] if self.announced != Announced::Ready => Err("starting".to_owned()),
            [] if self.upkeep.verify(&mut self.reconciler.kernel) => Ok(()),
            [] => Err("the guard's own probe is not refused".to_owned()),
            awaited => Err(format!("waiting for {}", awaited.join(", "))),
        }
    }

    pub fn metrics(&mut self, survey: &Survey) -> Result<String> {
        let ((_, problems), enforcing) = (self.examine(), self.readiness().is_ok());
        let (reconciler, guard) = (&self.reconciler, &self.reconciler.kernel);
        let counters = guard.counters()?;
        let tables = self.tables()?.map(|(name, table)| Table {
            name,
            used: table.used as u64,
            capacity: table.capacity.into(),
        });
        let snapshot = Snapshot {
            mechanism: Some(guard.mechanism().to_string()),
            enforcing,
            paused: guard.is_paused()?,
            policy_generation: guard.generation(),
            policy_errors: (reconciler.refused_policies().count() + reconciler.errors().count())
                as u64,
            policies: (reconciler.in_force().catalog.loaded())
                .map(|(_, policy)| (policy.name.clone(), policy.mode()))
                .collect(),
            workloads: reconciler.sources.registry.tally(&survey.processes),
            tables: tables.collect(),
            table_full: counters.table_full,
            holds: counters.holds,
            missed_calls: counters.missed_calls,
            sources: reconciler.sources.followed(),
            unwritten: self.fanout.unwritten(),
            problems: problems.into_iter().map(|problem| problem.code).collect(),
            leakers: self.fanout.leakers(guard.shares(), 0),
        };
        Ok(snapshot.render(&self.fanout.refusals))
    }

    /// Looks afresh, and says whether the probe is refused, and what is wrong.
    fn examine(&mut self) -> (bool, Vec<Failure>) {
        self.mend();
        let verified = self.upkeep.verify(&mut self.reconciler.kernel);
        let problems = (self.upkeep.problems())
            .chain(self.reconciler.kernel.unproven())
            .chain(self.reconciler.problem())
            .chain(self.adoption.problem());
        (
            verified,
            problems.cloned().chain(self.fanout.problems()).collect(),
        )
    }

    fn tables(&self) -> Result<impl Iterator<Item = (String, TableUse)>> {
        let tables = self.reconciler.kernel.table_use()?.into_iter();
        let all = tables.chain([("folds", self.pipeline.fold_use())]);
        Ok(all.map(|(name, table)| (name.to_owned(), table)))
    }
}

/// The policies that are enforced on a subject, or those that only audit it.
pub fn policy_names(subject: &Subject, enforced: bool, catalog: &Catalog) -> Vec<String> {
    (subject.selected.iter())
        .filter(|&index| subject.enforced.contains(index) == enforced)
        .filter_map(|index| Some(catalog.at(index)?.name.clone()))
        .collect()
}
