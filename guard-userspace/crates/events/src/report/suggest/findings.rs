//! Sorts a log's rows into legitimate work, which gets rules, and the rest, which gets warnings.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use guard_policy::model::Policy;

use super::{
    evidence::Evidence,
    warning::{ACCIDENT, INCOMPLETE, ReportWarning, warning},
};
use crate::{
    model::EventAction,
    report::{
        render::{footer, plural},
        summary::{RowKey, Summary},
    },
};

/// Each file costs a rule, and only a walk of a directory tree opens more than this.
const MAX_FILES: usize = 256;

#[derive(Default)]
pub struct Findings<'a> {
    work: Vec<(&'a RowKey, Evidence)>,
    pub warnings: Vec<ReportWarning>,
    /// The workloads that each policy in the log has reported.
    workloads_by_policy: BTreeMap<&'a str, BTreeSet<&'a str>>,
    /// Policies in the log that were not given, or were given without a rule that the log names.
    unknown_policies: BTreeSet<&'a str>,
}

impl<'a> Findings<'a> {
    pub fn new(summary: &'a Summary, policies: &[Policy]) -> Self {
        let mut findings = Self::default();
        findings.sort_rows(summary, policies);
        // Warnings about the whole log come first.
        let of_rows = mem::take(&mut findings.warnings);
        findings.warn_of_log(summary);
        findings.warnings.extend(of_rows);
        findings
    }

    fn sort_rows(&mut self, summary: &'a Summary, policies: &[Policy]) {
        let (mut candidates, mut leaky) = (Vec::new(), BTreeSet::new());
        // The workload and program of each accident.
        let (mut runaways, mut conditions) = (BTreeSet::new(), BTreeSet::new());
        for (key, totals) in summary.rows() {
            let workload = &key.workload;
            if totals.is_leak() {
                if leaky.insert(workload) {
                    let text = format!(
                        "a run of {workload} leaked threads or descriptors, so some of its reads may be missing"
                    );
                    self.warnings.push(warning(INCOMPLETE, text));
                }
                continue;
            }
            let workloads = self.workloads_by_policy.entry(&key.policy).or_default();
            workloads.insert(workload);
            if let Some(condition) = key.condition {
                // A notice refuses nothing, so the work needs no exception from it.
                if !condition.is_notice() && conditions.insert(condition) {
                    let text = format!(
                        "`{}` looks only for accidents, so it was kept; if the work was honest, add `{}`",
                        condition.name(),
                        condition.exception()
                    );
                    self.warnings.push(warning(ACCIDENT, text));
                }
                continue;
            }
            let is_unknown = !policies.iter().any(|policy| has_rule(policy, key));
            if is_unknown {
                self.unknown_policies.insert(&key.policy);
            }
            let readers = totals.programs.iter().map(move |name| (workload, name));
            match Evidence::of_row(key, totals, is_unknown) {
                Ok(evidence) => candidates.push((key, evidence, readers)),
                Err(warning) => {
                    runaways.extend(readers.filter(|_| warning.code == ACCIDENT));
                    self.warnings.push(warning);
                }
            }
        }
        let files: BTreeSet<_> = candidates.iter().map(|(key, ..)| &key.path).collect();
        if files.len() > MAX_FILES {
            let text = format!(
                "the work opened more than {MAX_FILES} guarded files, as a walk would, so none gets a rule"
            );
            return self.warnings.insert(0, warning(ACCIDENT, text));
        }
        let is_cut_off = |key: &RowKey| key.enforced && key.action == EventAction::Cap;
        let audited: BTreeSet<_> = (candidates.iter().map(|&(key, ..)| key))
            .filter(|key| !is_cut_off(key))
            .map(|key| (&key.policy, &key.path))
            .collect();
        for (key, evidence, mut readers) in candidates {
            if is_cut_off(key) {
                // A refusal is often followed by an audit of the same file, which does show the size.
                if !audited.contains(&(&key.policy, &key.path)) {
                    let reason =
                        "they were cut off, so their size is unknown; record them with --audit";
                    self.warnings.push(evidence.rejection(INCOMPLETE, reason));
                }
                continue;
            }
            if evidence.denial_reason().is_some() && readers.any(|it| runaways.contains(&it)) {
                let reason = "the same program had the accident, so it may have been walking";
                self.warnings.push(evidence.rejection(ACCIDENT, reason));
                continue;
            }
            if !evidence.was_denied && !evidence.has_total {
                let text = format!(
                    "the log does not show {} being closed, so the work may need more than is suggested",
                    key.path
                );
                self.warnings.push(warning(INCOMPLETE, text));
            }
            self.work.push((key, evidence));
        }
    }

    fn warn_of_log(&mut self, summary: &Summary) {
        if !self.unknown_policies.is_empty() {
            let names = Vec::from_iter(self.unknown_policies.iter().take(5).copied()).join("`, `");
            let text = format!(
                "the events come from `{names}`, whose workloads or rules are missing here; pass it with --policy to amend it"
            );
            self.warnings.push(warning("report.unknown-policy", text));
        }
        let mut warn = |text: String| self.warnings.push(warning(INCOMPLETE, text));
        let missing = summary.lost.saturating_add(summary.unlisted);
        if missing > 0 {
            let events = plural(missing, "event");
            warn(events + " could not be considered; audit again under this policy");
        }
        if summary.unseen > 0 {
            let calls = plural(summary.unseen, "call");
            warn(calls + " went unwatched; the eBPF engine would see them");
        }
        if summary.events == 0 {
            warn(format!("there is nothing to go on: {}", footer(summary)));
        }
    }

    pub fn drop_unknown_policies(&mut self) {
        self.work.retain(|(_, it)| !it.is_from_unknown_policy);
    }

    pub fn has_events_of(&self, policy: &Policy) -> bool {
        self.workloads_by_policy.contains_key(policy.name.as_str())
    }

    /// The evidence for each file: from workloads that `policy` is known to select, and from others.
    ///
    /// `/proc/*/x` sorts before `/proc/1/x` and `/proc/self/x`, which then get a
    /// rule of their own only if they need more than it gives.
    pub fn by_file(&self, policy: &Policy, all: &[Policy]) -> [BTreeMap<&'a str, Evidence>; 2] {
        let reported = self.workloads_by_policy.get(policy.name.as_str());
        // An event names only the strictest rule, so another policy on the same workload is not logged.
        let overlapping: BTreeSet<&str> = (all.iter())
            .filter(|other| may_select_same(policy, other))
            .map(|other| other.name.as_str())
            .collect();
        let mut sorted = [BTreeMap::new(), BTreeMap::new()];
        for (key, evidence) in &self.work {
            let is_selected = overlapping.contains(key.policy.as_str())
                || reported.is_some_and(|workloads| workloads.contains(key.workload.as_str()))
                || all.len() == 1;
            (sorted[usize::from(!is_selected)].entry(key.path.as_str()))
                .and_modify(|earlier: &mut Evidence| earlier.merge(evidence.clone()))
                .or_insert_with(|| evidence.clone());
        }
        sorted
    }
}

fn has_rule(policy: &Policy, key: &RowKey) -> bool {
    let included = policy.include.iter().flat_map(|set| &set.rules);
    policy.name == key.policy
        && (policy.rules.iter().chain(included)).any(|rule| rule.name == key.rule)
}

/// A policy without `workloads` is for `exec`, and selects whatever that runs.
fn may_select_same(one: &Policy, other: &Policy) -> bool {
    one.workloads.is_empty()
        || other.workloads.is_empty()
        || (one.workloads.iter()).any(|selector| other.workloads.contains(selector))
}
