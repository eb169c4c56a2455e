//! Sorts a log's rows into honest work, and what no rule is made for.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use guard_policy::model::Policy;

use super::{ACCIDENT, INCOMPLETE, Warning, evidence::Evidence};
use crate::{
    model::Action,
    report::{Summary, summary::Key},
};

/// Each costs a rule in some policies; a log with more is a record of a walk.
const MAX_FILES: usize = 256;

#[derive(Default)]
pub struct Findings<'a> {
    work: Vec<(&'a Key, Evidence)>,
    pub warnings: Vec<Warning>,
    /// The policies that reported something, and the workloads that they reported.
    reporters: BTreeMap<&'a str, BTreeSet<&'a str>>,
    /// Policies that were not given, or not with the rules that the log names.
    pub unknown: BTreeSet<&'a str>,
}

impl<'a> Findings<'a> {
    pub fn new(summary: &'a Summary, policies: &[Policy]) -> Self {
        let mut findings = Self::default();
        let (mut walkers, mut weighed) = (BTreeSet::new(), Vec::new());
        let mut leaky = BTreeSet::new();
        for (key, tally) in summary.rows() {
            if tally.is_leak() {
                if leaky.insert(&key.workload) {
                    findings.warnings.push(Warning {
                        code: INCOMPLETE,
                        text: format!(
                            "a run of {} leaked threads or descriptors, so some of its reads may be missing",
                            key.workload
                        ),
                    });
                }
                continue;
            }
            let workloads = findings.reporters.entry(&key.policy).or_default();
            workloads.insert(&key.workload);
            let is_unknown = !policies.iter().any(|policy| has_rule(policy, key));
            if is_unknown {
                findings.unknown.insert(&key.policy);
            }
            let readers = tally.programs.iter().map(|name| (&key.workload, name));
            match Evidence::weigh(key, tally, is_unknown) {
                Ok(evidence) => weighed.push((key, evidence, readers)),
                Err(warning) => {
                    walkers.extend(readers.filter(|_| warning.code == ACCIDENT));
                    findings.warnings.push(warning);
                }
            }
        }
        let files: BTreeSet<_> = weighed.iter().map(|(key, ..)| &key.file).collect();
        if files.len() > MAX_FILES {
            let text = format!(
                "the work opened more than {MAX_FILES} guarded files, as a walk would, so none gets a rule"
            );
            findings.warnings.insert(
                0,
                Warning {
                    code: ACCIDENT,
                    text,
                },
            );
            return findings;
        }
        let is_cut_off = |key: &Key| key.enforced && key.action == Action::Cap;
        let audited: BTreeSet<_> = (weighed.iter().map(|&(key, ..)| key))
            .filter(|key| !is_cut_off(key))
            .map(|key| (&key.policy, &key.file))
            .collect();
        for (key, evidence, mut readers) in weighed {
            if is_cut_off(key) {
                // A refusal is often what prompts the audit that then tells the size.
                if !audited.contains(&(&key.policy, &key.file)) {
                    let reason =
                        "they were cut off, so their size is unknown; record them with --audit";
                    findings.warnings.push(evidence.refusal(INCOMPLETE, reason));
                }
                continue;
            }
            if evidence.danger().is_some() && readers.any(|reader| walkers.contains(&reader)) {
                let reason = "the same program had the accident, so it may have been walking";
                findings.warnings.push(evidence.refusal(ACCIDENT, reason));
                continue;
            }
            if !evidence.was_denied && !evidence.has_total {
                let text = format!(
                    "the log does not show {} being closed, so the work may need more than is suggested",
                    key.file
                );
                findings.warnings.push(Warning {
                    code: INCOMPLETE,
                    text,
                });
            }
            findings.work.push((key, evidence));
        }
        findings
    }

    pub fn drop_unknown(&mut self) {
        self.work
            .retain(|(_, evidence)| !evidence.is_from_unknown_policy);
    }

    pub fn names(&self, policy: &Policy) -> bool {
        self.reporters.contains_key(policy.name.as_str())
    }

    /// The evidence for each file: from workloads that `policy` is known to select, and from others.
    ///
    /// `/proc/*/x` sorts before `/proc/1/x` and `/proc/self/x`, which then get a
    /// rule of their own only if they need more than it gives.
    pub fn by_file(&self, policy: &Policy, all: &[Policy]) -> [BTreeMap<&'a str, Evidence>; 2] {
        let reported = self.reporters.get(policy.name.as_str());
        // An event names only the strictest rule, which may hide a policy on the same workload.
        let alike: BTreeSet<&str> = (all.iter())
            .filter(|other| may_select_alike(policy, other))
            .map(|other| other.name.as_str())
            .collect();
        let mut sorted = [BTreeMap::new(), BTreeMap::new()];
        for (key, evidence) in &self.work {
            let is_selected = alike.contains(key.policy.as_str())
                || reported.is_some_and(|workloads| workloads.contains(key.workload.as_str()))
                || all.len() == 1;
            match sorted[usize::from(!is_selected)].entry(key.file.as_str()) {
                Entry::Vacant(place) => _ = place.insert(evidence.clone()),
                Entry::Occupied(earlier) => earlier.into_mut().merge(evidence.clone()),
            }
        }
        sorted
    }
}

fn has_rule(policy: &Policy, key: &Key) -> bool {
    let included = policy.include.iter().flat_map(|set| &set.rules);
    policy.name == key.policy
        && (policy.rules.iter().chain(included)).any(|rule| rule.name == key.rule)
}

/// A policy without `workloads` is for `exec`, and selects whatever that runs.
fn may_select_alike(one: &Policy, other: &Policy) -> bool {
    one.workloads.is_empty()
        || other.workloads.is_empty()
        || (one.workloads.iter()).any(|selector| other.workloads.contains(selector))
}
