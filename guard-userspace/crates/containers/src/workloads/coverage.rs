//! Whether a pod or container is really guarded.

use std::collections::{BTreeMap, HashSet};

use guard_common::abi::record::ProcessRow;
use guard_error::Failure;

use super::{Sandbox, WorkloadRegistry, model::Workload, registry::TrackedWorkload};

/// The shortest prefix of an id that names a container, as `docker ps` prints it.
const SHORT_ID: usize = 12;

pub struct Coverage<'a> {
    pub workload: &'a Workload,
    /// The policies that select it by its labels, name or image.
    policies: Vec<&'a str>,
    /// Why no policy can take effect on it.
    pub obstacle: Option<Failure>,
}

/// Counts of running workloads.
#[derive(Debug, Default, PartialEq)]
pub struct WorkloadCounts {
    pub guarded: BTreeMap<String, u64>,
    pub unguardable: u64,
}

impl WorkloadRegistry {
    /// Finds `namespace/name`.
    pub fn find_pod(&self, name: &str) -> Option<Coverage<'_>> {
        self.find(|workload| workload.pod().is_some() && workload.full_name() == name)
    }

    /// Finds a container by its name, or else by its id.
    pub fn find_container(&self, name: &str) -> Option<Coverage<'_>> {
        let by_id = |id: &str| name.len() >= SHORT_ID && id.starts_with(name);
        self.find(|workload| workload.pod().is_none() && workload.name == name)
            .or_else(|| self.find(|workload| workload.pod().is_none() && by_id(&workload.id)))
    }

    /// The running workloads that some policy selects.
    pub fn selected(&self) -> impl Iterator<Item = Coverage<'_>> {
        (self.entries.values())
            .filter(|entry| entry.is_running())
            .map(|entry| self.coverage(entry))
            .filter(|coverage| !coverage.policies.is_empty())
    }

    /// For each policy, counts the running pods and containers that it selects, plus its other runs
    /// among `processes`. The processes of an unguardable workload, such as a sandbox's own, never count.
    pub fn counts(&self, processes: &[ProcessRow]) -> WorkloadCounts {
        let (mut counted, mut unguardable) = (HashSet::new(), HashSet::new());
        let names = self.selectors.policies().map(|(_, name)| name);
        let mut counts = WorkloadCounts {
            guarded: names.map(|name| (name.to_owned(), 0)).collect(),
            unguardable: 0,
        };
        for entry in self.entries.values() {
            let coverage = self.coverage(entry);
            let (key, running) = (entry.workload.key(), u64::from(entry.is_running()));
            if coverage.obstacle.is_some() && !coverage.policies.is_empty() {
                counts.unguardable += running;
                unguardable.insert(key);
                continue;
            }
            for name in coverage.policies {
                *counts.guarded.entry(name.to_owned()).or_default() += running;
                counted.insert((key, name));
            }
        }
        for (index, name) in self.selectors.policies() {
            let is_counted = |id| counted.contains(&(id, name)) || unguardable.contains(&id);
            let others = processes.iter().filter(|row| {
                row.policies.selected.contains(index)
                    && !row.ids.map(Some).into_iter().any(is_counted)
            });
            let runs: HashSet<u64> = others.map(|row| row.run).collect();
            *counts.guarded.entry(name.to_owned()).or_default() += runs.len() as u64;
        }
        counts
    }

    /// A deleted workload's name can be reused at once, so one that is not deleted is preferred.
    fn find(&self, wanted: impl Fn(&Workload) -> bool) -> Option<Coverage<'_>> {
        (self.entries.values())
            .filter(|entry| wanted(&entry.workload))
            .min_by_key(|entry| entry.deleted.is_some())
            .map(|entry| self.coverage(entry))
    }

    fn coverage<'a>(&'a self, entry: &'a TrackedWorkload) -> Coverage<'a> {
        let wanted = self.wanted(&self.selectors, &entry.workload);
        let mut selection = wanted.unwrap_or_default();
        selection.include.remove_all(&selection.exclude);
        let obstacle = if let Some(sandbox) = self.sandbox_of(entry) {
            Some(sandbox.failure())
        } else if entry.written != wanted {
            Some(Failure::new(
                "workload.table-full",
                "the kernel's table of pods and containers has no room for it",
                "remove stopped containers, or run fewer on this host",
            ))
        } else if entry.lacks_cgroup() {
            Some(no_cgroup())
        } else {
            None
        };
        Coverage {
            workload: &entry.workload,
            policies: (self.selectors.policies())
                .filter(|&(index, _)| selection.include.contains(index))
                .map(|(_, name)| name)
                .collect(),
            obstacle,
        }
    }

    /// The sandbox that its runtime's name shows, or else the one that was found in its cgroup.
    fn sandbox_of(&self, entry: &TrackedWorkload) -> Option<Sandbox> {
        let runtime = entry.workload.runtime.as_ref();
        let class = entry.workload.pod().and(runtime);
        let handler = class.and_then(|class| self.runtime_handlers.get(class));
        (handler.into_iter().chain(runtime))
            .find_map(|name| Sandbox::named(name))
            .or_else(|| entry.sandbox.clone())
    }
}

pub fn no_cgroup() -> Failure {
    Failure::new(
        "workload.no-cgroup",
        "no cgroup v2 that the guard can see is named after it",
        "have the runtime use cgroup v2, and run the guard in the host's cgroup namespace",
    )
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::workloads::{fixtures::*, model::TAG_LABEL};

    const AGENT: [(&str, &str); 1] = [(TAG_LABEL, "agent")];

    fn registry(workloads: impl IntoIterator<Item = Workload>) -> WorkloadRegistry {
        let mut registry = WorkloadRegistry::default();
        workloads.into_iter().for_each(|one| registry.insert(one));
        let selectors = selectors(&["workloads: [tag: agent]"]);
        registry
            .set_selectors(selectors, |_| Ok::<(), ()>(()))
            .unwrap();
        registry
    }

    fn obstacle(registry: &WorkloadRegistry, pod: &str) -> Option<String> {
        Some(registry.find_pod(pod).unwrap().obstacle?.code)
    }

    #[test]
    fn a_sandboxed_pod_never_counts_as_guarded() {
        let under = |number, runtime: &str| Workload {
            runtime: Some(runtime.into()),
            ..pod(number, "a", &AGENT)
        };
        let mut registry = registry([under(1, "kata-qemu"), under(2, "safe"), under(3, "nvidia")]);
        registry.set_runtime_handlers([("safe".into(), "runsc".into())].into());
        assert_eq!(
            obstacle(&registry, "a/sandbox-2").unwrap(),
            "workload.sandboxed"
        );
        let counts = registry.counts(&[]);
        assert_eq!((counts.guarded["p1"], counts.unguardable), (1, 2));
    }

    #[test]
    fn the_processes_of_a_sandboxed_or_deleted_pod_are_no_run_of_their_own() {
        let pods = [1, 2, 3].map(|number| pod(number, "a", &AGENT));
        let mut registry = registry(pods.clone());
        registry.set_sandbox(pods[0].key().unwrap(), Sandbox::Gvisor);
        registry.mark_deleted(&pods[1], Instant::now());
        let (policy, _) = registry.selectors.policies().next().unwrap();
        let process_in = |cgroup: u64| {
            let mut row: ProcessRow = bytemuck::Zeroable::zeroed();
            (row.ids[0], row.run) = (cgroup, cgroup);
            row.policies.selected.insert(policy);
            row
        };
        let mut processes = pods.map(|pod| process_in(pod.key().unwrap())).to_vec();
        let counts = registry.counts(&processes);
        assert_eq!((counts.guarded["p1"], counts.unguardable), (1, 1));
        processes.push(process_in(0));
        assert_eq!(registry.counts(&processes).guarded["p1"], 2);
    }

    #[test]
    fn a_selected_pod_is_examined_once_and_what_is_found_stays() {
        let (agent, other) = (pod(1, "a", &AGENT), pod(2, "a", &[]));
        let mut registry = registry([agent.clone(), other]);
        registry.check_cgroups(|_| true);
        assert!(registry.needs_sweep());
        assert_eq!(registry.take_unexamined(), [agent.key().unwrap()]);
        registry.set_sandbox(agent.key().unwrap(), Sandbox::Gvisor);

        registry.insert(agent);
        assert!(registry.take_unexamined().is_empty());
        assert_eq!(
            obstacle(&registry, "a/sandbox-1").unwrap(),
            "workload.sandboxed"
        );
        assert_eq!(registry.counts(&[]).unguardable, 1);
    }

    #[test]
    fn a_running_pod_needs_a_cgroup_but_a_pending_one_does_not() {
        let pending = Workload {
            running: false,
            ..pod(2, "a", &AGENT)
        };
        let mut registry = registry([pod(1, "a", &AGENT), pending]);
        registry.check_cgroups(|_| false);
        assert!(registry.needs_sweep() && obstacle(&registry, "a/sandbox-1").is_none());
        registry.check_cgroups(|_| false);
        assert_eq!(
            obstacle(&registry, "a/sandbox-1").unwrap(),
            "workload.no-cgroup"
        );
        assert!(!registry.needs_sweep() && obstacle(&registry, "a/sandbox-2").is_none());
        registry.check_cgroups(|_| true);
        assert_eq!(registry.counts(&[]).guarded["p1"], 1);
    }

    #[test]
    fn a_container_is_found_by_name_or_short_id() {
        let (old, mut new) = (container(1, &AGENT), container(2, &[]));
        new.name.clone_from(&old.name);
        let mut registry = registry([old.clone(), new.clone()]);
        registry.mark_deleted(&old, Instant::now());
        let found = |name| {
            registry
                .find_container(name)
                .map(|found| &found.workload.id)
        };
        assert_eq!(found("sandbox-1"), Some(&new.id));
        assert_eq!(found(&old.id), Some(&old.id));
        assert!(found("9f2c00000000").is_some() && found("9f2c").is_none());
        assert!(registry.find_pod("sandbox-1").is_none());
    }
}
