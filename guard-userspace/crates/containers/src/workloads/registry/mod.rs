//! The pods and containers on this host, and what the kernel was told of each.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    mem,
    time::{Duration, Instant},
};

use guard_common::matcher::subject::Selection;

use super::{Sandbox, Selectors, WorkloadSource, model::Workload};

/// A pod that was deleted by force may still be starting, with no cgroup yet.
const GRACE: Duration = Duration::from_secs(5);
/// With this many departures waiting, room in the table matters more than grace.
const CROWD: usize = 512;
/// How many names are kept for events that arrive after their workload is gone.
const REMEMBERED: usize = 256;
/// One miss may only mean that the workload has just ended.
const MISSES: u8 = 2;

#[derive(Default)]
pub struct Registry {
    pub(super) selectors: Selectors,
    pub(super) entries: HashMap<u64, Entry>,
    pub(super) gone: VecDeque<(u64, Workload)>,
    pub(super) runtime_handlers: BTreeMap<String, String>,
    namespace_tags: BTreeMap<String, String>,
    /// Keys for which the kernel's table may be out of date.
    stale: HashSet<u64>,
    /// What the table still holds for workloads that are gone.
    removals: HashMap<u64, Selection>,
    departures: usize,
    own_pod: Option<String>,
    holds_unknown: bool,
}

pub(super) struct Entry {
    pub workload: Workload,
    pub departed: Option<Instant>,
    /// What the kernel's table holds.
    pub written: Option<Selection>,
    /// What was found to run in its cgroup.
    pub sandbox: Option<Sandbox>,
    checks: Checks,
}

/// How far the checks on a workload have got since it started.
#[derive(Clone, Copy, PartialEq)]
enum Checks {
    /// This many scans in a row missed its cgroup.
    Missed(u8),
    HasCgroup,
    Examined,
}

impl Entry {
    pub fn is_running(&self) -> bool {
        self.workload.running && self.departed.is_none()
    }

    pub fn lacks_cgroup(&self) -> bool {
        self.checks == Checks::Missed(MISSES)
    }

    fn is_unexamined(&self) -> bool {
        let is_selected = (self.written).is_some_and(|written| !written.include.is_empty());
        is_selected && self.is_running() && self.checks != Checks::Examined
    }
}

impl Registry {
    /// While unknown workloads are held, unselected ones must be made known too.
    pub fn new(own_pod: Option<String>, holds_unknown: bool) -> Self {
        Self {
            own_pod,
            holds_unknown,
            ..Self::default()
        }
    }

    pub fn knows(&self, key: u64) -> bool {
        self.entries.contains_key(&key)
    }

    /// Whether it has asked for a runtime other than the host's default.
    pub fn names_runtime(&self, key: u64) -> bool {
        let workload = self.entries.get(&key).map(|it| &it.workload);
        workload.is_some_and(|it| it.runtime.as_ref().is_some_and(|name| name != "runc"))
    }

    pub fn insert(&mut self, workload: Workload) {
        let Some(key) = workload.key() else { return };
        let (mut written, mut checks) = (self.removals.remove(&key), Checks::Missed(0));
        let mut sandbox = None;
        if let Some(old) = self.entries.get(&key) {
            // Whoever creates a pod can write its config hash, but not its UID.
            let is_namesake = old.workload.config_hash().is_some()
                && old.workload.full_name() == workload.full_name();
            if workload.config_hash().is_some() && !is_namesake {
                return;
            }
            self.departures -= usize::from(old.departed.is_some());
            (written, sandbox) = (old.written, old.sandbox.clone());
            if old.is_running() && workload.running {
                checks = old.checks;
            } else {
                // Its cgroup may only have been empty between two starts.
                sandbox.take_if(|it| *it == Sandbox::Elsewhere);
            }
        }
        let entry = Entry {
            workload,
            departed: None,
            written,
            sandbox,
            checks,
        };
        self.entries.insert(key, entry);
        self.stale.insert(key);
    }

    /// A departed workload stays selected until a sweep finds its cgroup gone.
    pub fn depart(&mut self, workload: &Workload, now: Instant) {
        if let Some(entry) = workload.key().and_then(|key| self.entries.get_mut(&key))
            && entry.workload.id == workload.id
            && entry.departed.is_none()
        {
            entry.departed = Some(now);
            self.departures += 1;
        }
    }

    pub fn replace(&mut self, source: WorkloadSource, workloads: Vec<Workload>, now: Instant) {
        let listed: HashSet<&String> = workloads.iter().map(|workload| &workload.id).collect();
        for entry in self.entries.values_mut() {
            let from_source = entry.workload.pod().is_some() == (source == WorkloadSource::Pods);
            if from_source && entry.departed.is_none() && !listed.contains(&entry.workload.id) {
                entry.departed = Some(now);
                self.departures += 1;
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

    /// Hands `apply` the whole table under new policies. If it fails, nothing changes.
    pub fn switch<E>(
        &mut self,
        selectors: Selectors,
        apply: impl FnOnce(&[(u64, Selection)]) -> Result<(), E>,
    ) -> Result<(), E> {
        let facts: Vec<_> = (self.entries.iter())
            .filter_map(|(&key, entry)| Some((key, self.wanted(&selectors, &entry.workload)?)))
            .collect();
        apply(&facts)?;
        let mut facts: HashMap<_, _> = facts.into_iter().collect();
        for (key, entry) in &mut self.entries {
            entry.written = facts.remove(key);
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

    /// Whether a sweep has anything to settle.
    pub fn needs_sweep(&self) -> bool {
        let unchecked = |entry: &Entry| entry.is_unexamined() && !entry.lacks_cgroup();
        self.departures > 0 || !self.stale.is_empty() || self.entries.values().any(unchecked)
    }

    pub fn is_crowded(&self) -> bool {
        self.departures >= CROWD
    }

    /// Given the keys of the cgroups that exist, notes which running workloads have none.
    pub fn check_cgroups(&mut self, exists: impl Fn(u64) -> bool) {
        for (&key, entry) in &mut self.entries {
            entry.checks = match entry.checks {
                Checks::Missed(_) if exists(key) => Checks::HasCgroup,
                Checks::Missed(misses) if entry.is_running() => {
                    Checks::Missed(MISSES.min(misses + 1))
                }
                checks => checks,
            };
        }
    }

    /// The selected workloads that have to be searched for a sandbox. Each start is given once.
    pub fn take_unexamined(&mut self) -> Vec<u64> {
        let mut keys = Vec::new();
        for (&key, entry) in &mut self.entries {
            if entry.is_unexamined() && entry.checks == Checks::HasCgroup {
                entry.checks = Checks::Examined;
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

    /// Drops the departed workloads whose cgroups are gone.
    pub fn sweep(&mut self, exists: impl Fn(u64) -> bool, now: Instant) {
        let grace = if self.is_crowded() {
            Duration::ZERO
        } else {
            GRACE
        };
        let ended = self.entries.extract_if(|&key, entry| {
            entry.departed.is_some_and(|since| since + grace <= now) && !exists(key)
        });
        for (key, mut entry) in ended {
            self.departures -= 1;
            self.stale.remove(&key);
            self.removals
                .extend(entry.written.map(|written| (key, written)));
            entry.workload.labels.clear();
            self.gone.truncate(REMEMBERED - 1);
            self.gone.push_front((key, entry.workload));
        }
    }

    fn namespace_tag(&self, workload: &Workload) -> Option<&str> {
        let tag = self.namespace_tags.get(&workload.pod()?.namespace)?;
        Some(tag)
    }

    /// What the kernel's table should hold for a workload.
    pub(super) fn wanted(&self, selectors: &Selectors, workload: &Workload) -> Option<Selection> {
        let selection = if self.own_pod.as_ref() == Some(&workload.id) {
            selectors.exemption()
        } else {
            selectors.selection(workload, self.namespace_tag(workload))
        };
        (self.holds_unknown || selection != Selection::default()).then_some(selection)
    }
}
