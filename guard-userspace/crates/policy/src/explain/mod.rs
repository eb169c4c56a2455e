//! Says which rules decide a file, for `readguard explain`.

mod explanation;
#[cfg(test)]
mod tests;

use guard_common::limits::{access::Blocking, usage::Kind};
use guard_error::Failure;
use serde_json::Number;

use self::explanation::RuleDetails;
pub use self::explanation::RuleExplanation;
use crate::{
    caps,
    model::{Action, Mode, Policy},
    precedence::MatchedRule,
    pseudo_file::PseudoFile,
    share, tables,
    tables::CompileOptions,
};

pub struct Explainer<'a>(&'a [Policy]);

impl<'a> Explainer<'a> {
    /// Refuses policies that could not be put in force.
    pub fn new(policies: &'a [Policy]) -> Result<Self, Failure> {
        tables::compile(policies, &CompileOptions::default()).map(|_| Self(policies))
    }

    /// For policies that are known to compile.
    pub fn in_force(policies: &'a [Policy]) -> Self {
        Self(policies)
    }

    pub fn explain(&self, file: &PseudoFile) -> Vec<RuleExplanation> {
        let rules = self.rules_for(file).into_iter();
        rules
            .map(|(policy, it)| describe(policy, it, file))
            .collect()
    }

    /// The deciding rules of every policy, strictest first: refusals, then
    /// what is only audited, then `allow`. Empty when no rule matches.
    fn rules_for(&self, file: &PseudoFile) -> Vec<(&'a Policy, MatchedRule<'a>)> {
        let mut found = Vec::new();
        for policy in self.0 {
            for blocking in Blocking::ALL.into_iter().rev() {
                for deciding in
                    policy.deciding_rules(blocking, |pattern| file.is_matched_by(pattern))
                {
                    if !found.contains(&(policy, deciding)) {
                        found.push((policy, deciding));
                    }
                }
            }
        }
        found.sort_by_key(|&(policy, deciding)| {
            let sizes = deciding
                .action
                .limits()
                .filter(|(kind, _)| !kind.is_share());
            let lowest = sizes.map(|(_, bytes)| bytes).min().unwrap_or(u64::MAX);
            let allows = deciding.action == Action::Allow;
            (allows, !is_enforced(policy, deciding), lowest)
        });
        found
    }
}

fn is_enforced(policy: &Policy, deciding: MatchedRule) -> bool {
    policy.mode == Mode::Enforce && deciding.rule.options.mode == Mode::Enforce
}

fn describe(policy: &Policy, deciding: MatchedRule, file: &PseudoFile) -> RuleExplanation {
    let MatchedRule { rule, action, .. } = deciding;
    let keyed = |(kind, limit): (Kind, u64)| {
        let value = match kind.is_share() {
            true => Number::from_f64(share::per_cent(limit))?,
            false => limit.into(),
        };
        Some((caps::key(kind)?.to_owned(), value))
    };
    RuleExplanation {
        action: action.name().into(),
        policy: Some(policy.name.clone()),
        rule: Some(rule.name.clone()),
        details: Some(RuleDetails {
            enforced: is_enforced(policy, deciding),
            limits: action.limits().filter_map(keyed).collect(),
            when: rule.options.when.map(|when| when.name().into()),
            except: rule.options.except.map(|it| it.to_string()),
            kill: rule.options.kill,
            quiet: rule.options.quiet,
            counted: matches!(action, Action::Cap(_)).then(|| file.is_counted()),
            set: deciding.set.map(Into::into),
            pattern: deciding.pattern.to_string(),
            place: rule.place.to_string(),
            policy_place: (!policy.place.is_built_in()).then(|| policy.place.to_string()),
            message: rule.message.clone(),
        }),
    }
}
