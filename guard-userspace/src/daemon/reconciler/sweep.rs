//! Compares the known workloads with the cgroups that exist: drops those that have
//! ended, and reports those that cannot be guarded.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use guard_containers::{kubernetes::PodWarning, workloads::WorkloadRegistry};
use guard_error::{Failure, OngoingFailure};

use super::kernel::KernelOps;
use crate::daemon::sources::Sources;

/// How long after a change the cgroups are listed. Without a change, no timer is set.
const DELAY: Duration = Duration::from_secs(5);
/// The least time between sweeps, however fast workloads depart.
const MIN_INTERVAL: Duration = Duration::from_millis(250);

pub struct Sweeper {
    pub next: Option<Instant>,
    pub problem: OngoingFailure,
    last: Instant,
    /// The workloads that have been reported as unguardable, by id.
    reported: HashSet<String>,
}

impl Sweeper {
    pub fn new(now: Instant) -> Self {
        Self {
            next: None,
            problem: OngoingFailure::default(),
            last: now,
            reported: HashSet::new(),
        }
    }

    /// Returns whether a sweep was due.
    pub fn sweep_if_due(
        &mut self,
        sources: &mut Sources,
        kernel: &impl KernelOps,
        now: Instant,
    ) -> bool {
        if self.next.take_if(|due| *due <= now).is_none() {
            return false;
        }
        let registry = &mut sources.registry;
        let is_early = now < self.last + DELAY;
        self.last = now;
        let scan = registry.needs_sweep().then(|| kernel.cgroups()).transpose();
        self.problem.set(scan.as_ref().err().map(|error| {
            Failure::new(
                "workload.cannot-scan",
                format_args!("cannot list the cgroups, so ended workloads stay selected and new ones are not checked: {error}"),
                "mount the host's /sys/fs/cgroup in the guard's container",
            )
        }));
        if let Ok(Some(mut found)) = scan {
            if !is_early {
                registry.check_cgroups(|key| found.contains_key(&key));
            }
            registry.sweep(|key| found.contains_key(&key), now);
            let unexamined = registry.take_unexamined().into_iter();
            let cgroups = unexamined.filter_map(|key| found.remove_entry(&key));
            sources.find_sandboxes(cgroups.collect());
        }
        true
    }

    pub fn schedule(&mut self, registry: &WorkloadRegistry, has_changed: bool, now: Instant) {
        if registry.needs_urgent_sweep() {
            self.next = Some(self.last + MIN_INTERVAL);
        } else if has_changed || registry.needs_sweep() {
            self.next.get_or_insert(now + DELAY);
        }
    }

    pub fn report_unguardable(&mut self, sources: &mut Sources) {
        let mut unguardable = HashSet::new();
        for coverage in sources.registry.selected() {
            let (workload, Some(obstacle)) = (coverage.workload, &coverage.obstacle) else {
                continue;
            };
            unguardable.insert(workload.id.clone());
            if self.reported.contains(&workload.id) {
                continue;
            }
            let line = format!(
                "{} is selected but NOT guarded: {}",
                workload.full_name(),
                obstacle.one_line()
            );
            tracing::warn!("{}", guard_text::printable(&line));
            if let (Some(cluster), Some(pod)) = (&mut sources.cluster, workload.pod_ref()) {
                cluster.warn(PodWarning::of_failure(pod, "NotGuarded", obstacle));
            }
        }
        self.reported = unguardable;
    }
}
