//! Builds what the guard reports about itself: `status`, `ps`, `explain`, metrics and readiness.

use std::fs;

use anyhow::{Result, bail};
use guard_common::matcher::selection::ApplicablePolicies;
use guard_containers::workloads::Coverage;
use guard_control::{
    protocol,
    runs::{EngineName, RunList, RunStatus},
    status::{PolicyStatus, Status, TableUse, Unguardable, WorkloadStatus},
};
use guard_error::Failure;
use guard_events::model;
use guard_linux::file;
use guard_policy::{
    explain::{Explainer, RuleExplanation},
    model::Mode,
    pseudo_file::PseudoFile,
};

use super::{
    reconciler::{InForce, SyncPhase},
    scan::SelectionScan,
    state::{Announced, Daemon},
};
use crate::metrics::Snapshot;

/// The status as the user `uid` may see it.
pub fn status(daemon: &mut Daemon, scan: &SelectionScan, uid: u32) -> Result<Status> {
    let (verified, problems) = check_health(daemon);
    let (reconciler, guard) = (&daemon.reconciler, &daemon.reconciler.kernel);
    let in_force = reconciler.in_force();
    let names = &in_force.names;
    let policies = names.loaded().map(|(index, policy)| PolicyStatus {
        name: policy.name.clone(),
        mode: policy.mode().name().to_owned(),
        source: policy.source.clone().unwrap_or_default(),
        processes: (scan.processes.iter())
            .filter(|row| row.policies.selected.contains(index))
            .count(),
        only_under_exec: (in_force.policies.get(index as usize).into_iter())
            .flat_map(|it| it.process_rules_in_effect().map(|rule| rule.condition))
            .collect(),
    });
    let unguardable = |coverage: Coverage| {
        Some(Unguardable {
            reason: coverage.obstacle?,
            name: coverage.workload.full_name(),
        })
    };
    let mut counters = guard.counters()?;
    counters.lost += daemon.pipeline.orphaned + daemon.fanout.unwritten();
    Ok(Status {
        verified,
        mechanism: guard.mechanism(),
        paused: guard.is_paused()?,
        paused_until: guard.pause_status()?.ends_at().map(model::timestamp),
        persistent: daemon.config.persist && daemon.maintenance.is_pinned(),
        generation: guard.generation(),
        pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        protocol: protocol::VERSION,
        policies: policies.collect(),
        reload_error: reconciler.errors().next().cloned(),
        refused_policies: (reconciler.refused_policies())
            .map(|(name, failure)| (name.to_owned(), failure.clone()))
            .collect(),
        sources: (reconciler.sources.followed().into_iter())
            .map(|(name, up)| (name.to_owned(), up))
            .collect(),
        inherited: reconciler.phase() != SyncPhase::Live,
        unguardable: (reconciler.sources.registry.selected())
            .filter_map(unguardable)
            .collect(),
        problems,
        leakers: daemon.fanout.leakers(guard.quotas(), uid),
        counters,
        tables: table_use(daemon)?.collect(),
        workload: scan.target.map(|target| WorkloadStatus {
            running: target.is_running,
            enforced: policy_names(&target.policies, Mode::Enforce, in_force),
            audited: policy_names(&target.policies, Mode::Audit, in_force),
            memory_limit: target.memory_limit,
            execs: Vec::new(),
        }),
    })
}

/// The error says why the guard is not ready.
pub fn readiness(daemon: &mut Daemon) -> Result<(), String> {
    match &daemon.reconciler.sources.awaited()[..] {
        [] if daemon.announced != Announced::Ready => Err("starting".to_owned()),
        [] if daemon.verify() => Ok(()),
        [] => Err("the guard's own probe is not refused".to_owned()),
        awaited => Err(format!("waiting for {}", awaited.join(", "))),
    }
}

pub fn metrics(daemon: &mut Daemon, scan: &SelectionScan) -> Result<String> {
    let ((_, problems), enforcing) = (check_health(daemon), readiness(daemon).is_ok());
    let (reconciler, guard) = (&daemon.reconciler, &daemon.reconciler.kernel);
    let snapshot = Snapshot {
        counters: guard.counters()?,
        tables: table_use(daemon)?.collect(),
        mechanism: Some(guard.mechanism().to_string()),
        enforcing,
        paused: guard.is_paused()?,
        policy_generation: guard.generation(),
        policy_errors: (reconciler.refused_policies().count() + reconciler.errors().count()) as u64,
        policies: (reconciler.in_force().names.loaded())
            .map(|(_, policy)| (policy.name.clone(), policy.mode()))
            .collect(),
        workloads: reconciler.sources.registry.counts(&scan.processes),
        sources: reconciler.sources.followed(),
        unwritten: daemon.fanout.unwritten(),
        problems: problems.into_iter().map(|problem| problem.code).collect(),
        leakers: daemon.fanout.leakers(guard.quotas(), 0),
    };
    Ok(snapshot.render(&daemon.fanout.refusals))
}

pub fn runs(daemon: &mut Daemon, scan: SelectionScan) -> RunList {
    let verified = daemon.verify();
    let in_force = daemon.reconciler.in_force();
    let names = &in_force.names;
    let runs = scan.runs.into_iter().map(|(oldest, processes)| {
        let status = RunStatus {
            run: model::run_name(oldest.run),
            engine: EngineName::Guard,
            enforced: policy_names(&oldest.policies, Mode::Enforce, in_force),
            audited: policy_names(&oldest.policies, Mode::Audit, in_force),
            with_exclusions: Vec::new(),
            out_of_sight: None,
            watcher: None,
            started_by: None,
            settings: None,
            problems: Vec::new(),
            task: daemon.fanout.task_of(oldest.run, Some(processes.uid)),
            workload: daemon.reconciler.sources.registry.name_of(&oldest.ids),
        };
        (status, processes)
    });
    let dir = daemon.config.policy_paths.iter().find(|path| path.is_dir());
    RunList {
        runs: runs.collect(),
        verified,
        policies: names.loaded().map(|(_, it)| it.name.clone()).collect(),
        policy_dir: dir.and_then(|dir| Some((fs::canonicalize(dir).ok()?, file::identity(dir)?))),
    }
}

/// Explains a file under the `applicable` policies, or else under all that the operator has loaded.
/// `None` if no policy applies.
pub fn explain(
    daemon: &Daemon,
    file: &PseudoFile,
    applicable: Option<ApplicablePolicies>,
) -> Result<Option<Vec<RuleExplanation>>> {
    let in_force = daemon.reconciler.in_force();
    if in_force.policies.is_empty() {
        bail!(Failure::new(
            "guard.inherited",
            "an earlier guard's policies are in force, and this one has only their names",
            "wait until `readguard status` shows every source up, or give --policy",
        ));
    }
    let (indexes, is_paused): (Vec<u32>, _) = match applicable {
        Some(applicable) if applicable.selected.is_empty() => return Ok(None),
        Some(applicable) => (applicable.selected.iter().collect(), false),
        None => (
            in_force.names.loaded().map(|(index, _)| index).collect(),
            daemon.reconciler.kernel.is_paused()?,
        ),
    };
    let in_effect = |index: u32| {
        let mut policy = in_force.policies.get(index as usize)?.clone();
        if is_paused || applicable.is_some_and(|it| !it.enforced.contains(index)) {
            policy.mode = Mode::Audit;
        }
        Some(policy)
    };
    let policies: Vec<_> = indexes.into_iter().filter_map(in_effect).collect();
    Ok(Some(Explainer::in_force(&policies).explain(file)))
}

/// Repairs what it can. Returns whether the self-test passes, and what is still wrong.
fn check_health(daemon: &mut Daemon) -> (bool, Vec<Failure>) {
    daemon.repair();
    let verified = daemon.verify();
    let problems = (daemon.maintenance.problems())
        .chain(daemon.reconciler.kernel.untested())
        .chain(daemon.reconciler.problem())
        .chain(daemon.adoption.problem());
    let problems = problems.cloned().chain(daemon.fanout.problems());
    (verified, problems.collect())
}

fn table_use(daemon: &Daemon) -> Result<impl Iterator<Item = (String, TableUse)>> {
    let tables = daemon.reconciler.kernel.table_use()?.into_iter();
    let all = tables.chain([("folds", daemon.pipeline.fold_use())]);
    Ok(all.map(|(name, table)| (name.to_owned(), table)))
}

/// The names of the applicable policies that have this effect.
fn policy_names(applicable: &ApplicablePolicies, wanted: Mode, in_force: &InForce) -> Vec<String> {
    let effect = |index: u32| {
        let effect = in_force.effect(index)?;
        Some(if applicable.enforced.contains(index) {
            effect
        } else {
            Mode::Audit
        })
    };
    (applicable.selected.iter())
        .filter(|&index| effect(index) == Some(wanted))
        .filter_map(|index| Some(in_force.names.at(index)?.name.clone()))
        .collect()
}
