//! The pods and containers on this host, and what the kernel's table holds for each.
//!
//! A sweep compares them with the cgroups that exist: it drops those that have ended, and finds
//! those that cannot be guarded.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    mem,
    time::{Duration, Instant},
};

use guard_common::matcher::selection::Selection;

use super::{Sandbox, WorkloadSelectors, WorkloadSource, model::Workload};

/// How long a deleted workload is kept at least. A force-deleted pod may still be starting, with
/// no cgroup yet.
const GRACE: Duration = Duration::from_secs(5);
/// With this many deleted workloads waiting, `GRACE` is skipped to make room in the table.
const MAX_DELETED: usize = 512;
/// How many names are kept for events that arrive after their workload is gone.
const MAX_GONE: usize = 256;
/// How many scans in a row must miss a cgroup. One miss may only mean that the workload has just ended.
const MAX_MISSES: u8 = 2;

#[derive(Default)]
pub struct WorkloadRegistry {
    pub(super) selectors: WorkloadSelectors,
    pub(super) entries: HashMap<u64, TrackedWorkload>,
    pub(super) gone: VecDeque<(u64, Workload)>,
    pub(super) runtime_handlers: BTreeMap<String, String>,
    namespace_tags: BTreeMap<String, String>,
    /// Keys for which the kernel's table may be out of date.
    stale: HashSet<u64>,
    /// What the table still holds for workloads that are gone.
    removals: HashMap<u64, Selection>,
    deleted_count: usize,
    own_pod: Option<String>,
    /// The guard applies `baseline` to unknown workloads, so unselected ones need an entry too.
    holds_unknown: bool,
}

pub(super) struct TrackedWorkload {
    pub workload: Workload,
    pub deleted: Option<Instant>,
    /// What the kernel's table holds.
    pub written: Option<Selection>,
    /// The sandbox that was found in its cgroup.
    pub sandbox: Option<Sandbox>,
    checks: CheckState,
}

/// How far the checks on a workload have got since it started.
#[derive(Clone, Copy, PartialEq)]
enum CheckState {
    /// This many scans in a row missed its cgroup.
    Missed(u8),
    HasCgroup,
    /// Its cgroup has been handed out to be searched for a sandbox.
    Examined,
}

impl TrackedWorkload {
    pub fn is_running(&self) -> bool {
        self.workload.running && self.deleted.is_none()
    }

    pub fn lacks_cgroup(&self) -> bool {
        self.checks == CheckState::Missed(MAX_MISSES)
    }

    fn is_unexamined(&self) -> bool {
        let is_selected = (self.written).is_some_and(|written| !written.include.is_empty());
        is_selected && self.is_running() && self.checks != CheckState::Examined
    }
}

impl WorkloadRegistry {
    /// `own_pod` is the UID of the guard's own pod, which no policy may select.
    pub fn new(own_pod: Option<String>, holds_unknown: bool) -> Self {
        Self {
            own_pod,
            holds_unknown,
            ..Self::default()
        }
    }

    pub fn contains(&self, key: u64) -> bool {
        self.entries.contains_key(&key)
    }

    /// Whether it has asked for a runtime other than the host's default.
    pub fn has_custom_runtime(&self, key: u64) -> bool {
        let workload = self.entries.get(&key).map(|it| &it.workload);
        workload.is_some_and(|it| it.runtime.as_ref().is_some_and(|name| name != "runc"))
    }

    pub fn insert(&mut self, workload: Workload) {
        let Some(key) = workload.key() else { return };
        let (mut written, mut checks) = (self.removals.remove(&key), CheckState::Missed(0));
        let mut sandbox = None;
        if let Some(old) = self.entries.get(&key) {
            // Whoever creates a pod can forge its config hash, which must not displace another pod.
            let is_same_pod = old.workload.config_hash().is_some()
                && old.workload.full_name() == workload.full_name();
            if workload.config_hash().is_some() && !is_same_pod {
                return;
            }
            self.deleted_count -= usize::from(old.deleted.is_some());
            (written, sandbox) = (old.written, old.sandbox.clone());
            if old.is_running() && workload.running {
                checks = old.checks;
            } else {
                // Its cgroup may only have been empty between two starts.
                sandbox.take_if(|it| *it == Sandbox::Elsewhere);
            }
        }
        let entry = TrackedWorkload {
            workload,
            deleted: None,
            written,
            sandbox,
            checks,
        };
        self.entries.insert(key, entry);
        self.stale.insert(key);
    }

    /// A deleted workload stays selected until a sweep finds its cgroup gone.
    pub fn mark_deleted(&mut self, workload: &Workload, now: Instant) {
        if let Some(entry) = workload.key().and_then(|key| self.entries.get_mut(&key))
            && entry.workload.id == workload.id
            && entry.deleted.is_none()
        {
            entry.deleted = Some(now);
            self.deleted_count += 1;
        }
    }

    pub fn replace(&mut self, source: WorkloadSource, workloads: Vec<Workload>, now: Instant) {
        let listed: HashSet<&String> = workloads.iter().map(|workload| &workload.id).collect();
        for entry in self.entries.values_mut() {
            let from_source = entry.workload.pod().is_some() == (source == WorkloadSource::Pods);
            if from_source && entry.deleted.is_none() && !listed.contains(&entry.workload.id) {
                entry.deleted = Some(now);
                self.deleted_count += 1;
            }
        }
        for workload in workloads {
            self.insert(workload);
        }
    }

    pub fn set_namespace_tags(&mut self, tags: BTreeMap<String, String>) {
        self.namespace_tags = tags;
        self.stale.extend(self.entries.keys());
    }

    pub fn set_runtime_handlers(&mut self, handlers: BTreeMap<String, String>) {
        self.runtime_handlers = handlers;
    }

    /// Gives `apply` the whole table under the new selectors. If it fails, nothing changes.
    pub fn set_selectors<E>(
        &mut self,
        selectors: WorkloadSelectors,
        apply: impl FnOnce(&[(u64, Selection)]) -> Result<(), E>,
    ) -> Result<(), E> {
        let selections: Vec<_> = (self.entries.iter())
            .filter_map(|(&key, entry)| Some((key, self.wanted(&selectors, &entry.workload)?)))
            .collect();
        apply(&selections)?;
        let mut selections: HashMap<_, _> = selections.into_iter().collect();
        for (key, entry) in &mut self.entries {
            entry.written = selections.remove(key);
        }
        self.selectors = selectors;
        self.stale.clear();
        self.removals.clear();
        Ok(())
    }

    /// Brings the table up to date; `None` removes a key. A write that fails is
    /// tried again at the next flush.
    pub fn flush(&mut self, mut write: impl FnMut(u64, Option<Selection>) -> bool) {
        // Removals come first, to make room.
        self.removals.retain(|&key, _| !write(key, None));
        for key in mem::take(&mut self.stale) {
            let wanted = (self.entries.get(&key))
                .and_then(|entry| self.wanted(&self.selectors, &entry.workload));
            match self.entries.get_mut(&key) {
                Some(entry) if entry.written == wanted => {}
                Some(entry) if write(key, wanted) => entry.written = wanted,
                _ => _ = self.stale.insert(key),
            }
        }
    }

    /// Whether a sweep has anything to do.
    pub fn needs_sweep(&self) -> bool {
        let unchecked = |entry: &TrackedWorkload| entry.is_unexamined() && !entry.lacks_cgroup();
        self.deleted_count > 0 || !self.stale.is_empty() || self.entries.values().any(unchecked)
    }

    pub fn needs_urgent_sweep(&self) -> bool {
        self.deleted_count >= MAX_DELETED
    }

    /// Given the keys of the cgroups that exist, notes which running workloads have none.
    pub fn check_cgroups(&mut self, exists: impl Fn(u64) -> bool) {
        for (&key, entry) in &mut self.entries {
            entry.checks = match entry.checks {
                CheckState::Missed(_) if exists(key) => CheckState::HasCgroup,
                CheckState::Missed(misses) if entry.is_running() => {
                    CheckState::Missed(MAX_MISSES.min(misses + 1))
                }
                checks => checks,
            };
        }
    }

    /// The selected workloads that have to be searched for a sandbox, each once for every start.
    pub fn take_unexamined(&mut self) -> Vec<u64> {
        let mut keys = Vec::new();
        for (&key, entry) in &mut self.entries {
            if entry.is_unexamined() && entry.checks == CheckState::HasCgroup {
                entry.checks = CheckState::Examined;
                keys.push(key);
            }
        }
        keys
    }

    pub fn set_sandbox(&mut self, key: u64, sandbox: Sandbox) {
        if let Some(entry) = self.entries.get_mut(&key) {
            entry.sandbox = Some(sandbox);
        }
    }

    /// Drops the deleted workloads whose cgroups are gone.
    pub fn sweep(&mut self, exists: impl Fn(u64) -> bool, now: Instant) {
        let grace = match self.needs_urgent_sweep() {
            true => Duration::ZERO,
            false => GRACE,
        };
        let ended = self.entries.extract_if(|&key, entry| {
            entry.deleted.is_some_and(|since| since + grace <= now) && !exists(key)
        });
        for (key, mut entry) in ended {
            self.deleted_count -= 1;
            self.stale.remove(&key);
            self.removals
                .extend(entry.written.map(|written| (key, written)));
            entry.workload.labels.clear();
            self.gone.truncate(MAX_GONE - 1);
            self.gone.push_front((key, entry.workload));
        }
    }

    /// What the kernel's table should hold for a workload.
    pub(super) fn wanted(
        &self,
        selectors: &WorkloadSelectors,
        workload: &Workload,
    ) -> Option<Selection> {
        let selection = if self.own_pod.as_ref() == Some(&workload.id) {
            selectors.exemption()
        } else {
            let tag = (workload.pod()).and_then(|pod| self.namespace_tags.get(&pod.namespace));
            selectors.selection(workload, tag)
        };
        (self.holds_unknown || selection != Selection::default()).then_some(selection)
    }
}
