//! Which rule decides a file, found in the table that the kernel would get.

mod answer;
#[cfg(test)]
mod tests;

use guard_common::{
    subject::PolicySet,
    verdict::{Finding, Kind, Usage, decide},
};

pub use self::answer::Answer;
use crate::{
    error::Failure,
    identity::{File, WATCHDOG_MAJOR},
    policy::{
        model::{Action, Limits, Mode, Policy, Rule},
        pattern::Pattern,
        tables::{self, Compiled, Options},
    },
};

pub struct Explainer(Compiled);

/// What one rule of one policy does to a file.
#[derive(Clone, Copy, Debug)]
pub struct Decision<'a> {
    pub policy: &'a Policy,
    /// The included set that the rule stands in, if it is not the policy's own.
    pub set: Option<&'a str>,
    pub rule: &'a Rule,
    pub pattern: &'a Pattern,
    /// Without any limit that another of the policy's sets undercuts.
    pub action: Action,
}

impl Decision<'_> {
    pub fn is_enforced(&self) -> bool {
        self.policy.mode == Mode::Enforce
    }
}

impl Explainer {
    pub fn new(policies: &[Policy]) -> Result<Self, Failure> {
        let options = Options {
            watchdog_major: Some(WATCHDOG_MAJOR),
            ..Options::default()
        };
        tables::compile(policies, &options).map(Self)
    }

    /// The deciding rules of every policy, strictest first: refusals, then
    /// what is only audited, then `allow`. Empty when no rule matches.
    pub fn decisions(&self, file: &File) -> Vec<Decision<'_>> {
        let ruling = self.0.ruling(&file.identity, file.own);
        let path = file.names();
        let mut decisions = Vec::new();
        for (index, policy) in self.0.loaded() {
            let findings = self.findings(ruling, index);
            decisions.extend(self.attribute(&findings, matching(policy, &path, file.own)));
        }
        decisions.sort_by_key(|decision| {
            let lowest = decision.action.limits().map(|(_, bytes)| bytes).min();
            (lowest.is_none(), !decision.is_enforced(), lowest)
        });
        decisions
    }

    /// The limit of each kind that the kernel would hold this policy's readers to.
    fn findings(&self, ruling: u32, policy: u32) -> Vec<Finding> {
        if ruling == 0 {
            return Vec::new();
        }
        let mut policies = PolicySet::EMPTY;
        policies.insert(policy);
        let mut findings: Vec<Finding> = [(u64::MAX, 0, 0), (0, u64::MAX, 0), (0, 0, u64::MAX)]
            .into_iter()
            .filter_map(|(bytes, sequential, retained)| {
                let usage = Usage {
                    bytes,
                    sequential,
                    retained,
                };
                decide(self.0.words.as_slice(), ruling, &policies, &usage)
            })
            .collect();
        findings.dedup();
        findings
    }

    /// Gives each finding to the rule that it came from. The table keeps no
    /// record of `allow`, so without findings that is the first rule to match.
    fn attribute<'a>(&self, findings: &[Finding], rules: Vec<Decision<'a>>) -> Vec<Decision<'a>> {
        if findings.is_empty() {
            return rules.into_iter().take(1).collect();
        }
        let table = self.0.words.as_slice();
        let mut unclaimed = findings.to_vec();
        let claim = |mut decision: Decision<'a>| {
            let is_its = |finding: &mut Finding| {
                let limit = (finding.kind(table), finding.limit(table));
                finding.rule_id(table) == tables::rule_id(decision.rule)
                    && decision.rule.action.limits().any(|it| it == limit)
            };
            let mut limits = Limits::default();
            for finding in unclaimed.extract_if(.., is_its) {
                let bytes = Some(finding.limit(table));
                match finding.kind(table) {
                    Kind::Deny => {
                        decision.action = Action::Deny;
                        continue;
                    }
                    Kind::Bytes => limits.max_bytes = bytes,
                    Kind::Sequential => limits.max_sequential = bytes,
                    Kind::Retained => limits.max_retained = bytes,
                }
                decision.action = Action::Cap(limits);
            }
            (decision.action != Action::Allow).then_some(decision)
        };
        rules.into_iter().filter_map(claim).collect()
    }
}

/// The first of the policy's own rules that matches, then the first of each
/// set's, all as yet without an effect.
fn matching<'a>(policy: &'a Policy, path: &[&[u8]], own: bool) -> Vec<Decision<'a>> {
    let sets = policy.include.iter().map(|it| (Some(&*it.name), &it.rules));
    let lists = [(None, &policy.rules)].into_iter().chain(sets);
    let first = |(set, rules): (Option<&'a str>, &'a Vec<Rule>)| {
        rules.iter().find_map(|rule| {
            Some(Decision {
                policy,
                set,
                rule,
                pattern: rule.paths.iter().find(|it| it.matches(path, own))?,
                action: Action::Allow,
            })
        })
    };
    lists.filter_map(first).collect()
}
