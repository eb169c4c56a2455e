//! Answers `status` for pods and containers.

use anyhow::Result;
use guard_common::subject::{PolicySet, Subject};

use super::{super::Daemon, Containers};
use crate::{
    control::status::Unguardable,
    error::Failure,
    workload::{
        containers::{Standing, cgroups, no_cgroup},
        memory_limit,
    },
};

impl Containers {
    pub fn unguardable(&self) -> Vec<Unguardable> {
        let entry = |standing: Standing| {
            Some(Unguardable {
                reason: standing.obstacle?,
                name: standing.workload.full_name(),
            })
        };
        self.registry.selected().filter_map(entry).collect()
    }
}

impl Daemon<'_> {
    /// Asks the kernel about each of a workload's processes. Returns what holds
    /// for all of them, and their lowest memory limit if each has one.
    pub(in crate::daemon) fn judge(&mut self, key: Option<u64>) -> Result<(Subject, Option<u64>)> {
        let Some(key) = key else {
            return Ok(Default::default());
        };
        let cgroup = cgroups::scan()?.remove(&key).ok_or_else(no_cgroup)?;
        // A process that starts or ends during the census may be missing from it.
        let before = cgroups::processes(&cgroup);
        let census = self.enforcer.guard.census()?;
        let pids = &before & &cgroups::processes(&cgroup);
        let rows: Vec<_> = census
            .iter()
            .filter(|row| u32::try_from(row.pid).is_ok_and(|pid| pids.contains(&pid)))
            .collect();
        let common = |part: fn(&Subject) -> PolicySet| {
            let mut sets = rows
                .iter()
                .map(|row| part(&row.subject))
                .filter(|_| rows.len() >= pids.len());
            let first = sets.next().unwrap_or_default();
            sets.fold(first, |all, set| {
                PolicySet(std::array::from_fn(|at| all.0[at] & set.0[at]))
            })
        };
        let subject = Subject {
            selected: common(|subject| subject.selected),
            enforced: common(|subject| subject.enforced),
        };
        Ok((
            subject,
            pids.iter()
                .map(|&pid| memory_limit::of(pid))
                .min()
                .flatten(),
        ))
    }
}

/// The key of a workload's cgroup, or `None` if it is not running.
pub(in crate::daemon) fn key_of(
    name: &str,
    found: Option<Standing>,
) -> Result<Option<u64>, Failure> {
    let standing = found.ok_or_else(|| {
        Failure::new(
            "status.unknown-workload",
            format_args!("this guard knows no `{name}`"),
            "check the name, ask the guard on its node, and start that with `--docker` or `--kubernetes`",
        )
    })?;
    match standing.obstacle {
        Some(obstacle) => Err(obstacle),
        None => Ok(standing
            .workload
            .key()
            .filter(|_| standing.workload.running)),
    }
}
