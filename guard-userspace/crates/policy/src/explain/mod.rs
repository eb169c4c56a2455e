//! Which rules decide a file.

mod outcome;
#[cfg(test)]
mod tests;

use guard_common::limits::decision::Blocking;
use guard_error::Failure;

pub use self::outcome::Outcome;
use crate::{
    model::{Mode, Policy},
    precedence::Decider,
    pseudo_file::PseudoFile,
    tables,
    tables::Options,
};

pub struct Explainer<'a>(&'a [Policy]);

/// What one rule of one policy does to a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision<'a> {
    pub policy: &'a Policy,
    pub decider: Decider<'a>,
}

impl Decision<'_> {
    pub fn is_enforced(&self) -> bool {
        (self.policy.mode, self.decider.rule.manner.mode) == (Mode::Enforce, Mode::Enforce)
    }
}

impl<'a> Explainer<'a> {
    /// Refuses policies that could not be put in force.
    pub fn new(policies: &'a [Policy]) -> Result<Self, Failure> {
        tables::compile(policies, &Options::default()).map(|_| Self(policies))
    }

    pub fn in_force(policies: &'a [Policy]) -> Self {
        Self(policies)
    }

    pub fn outcomes(&self, file: &PseudoFile) -> Vec<Outcome> {
        let decisions = self.decisions(file).into_iter();
        decisions
            .map(|decision| outcome::of(decision, file))
            .collect()
    }

    /// The deciding rules of every policy, strictest first: refusals, then
    /// what is only audited, then `allow`. Empty when no rule matches.
    pub fn decisions(&self, file: &PseudoFile) -> Vec<Decision<'a>> {
        let mut decisions = Vec::new();
        for policy in self.0 {
            for blocking in Blocking::ALL.into_iter().rev() {
                for decider in policy.deciders(blocking, |pattern| file.is_matched_by(pattern)) {
                    let decision = Decision { policy, decider };
                    if !decisions.contains(&decision) {
                        decisions.push(decision);
                    }
                }
            }
        }
        decisions.sort_by_key(|decision| {
            let limits = || decision.decider.action.limits();
            let sizes = limits()
                .filter(|(kind, _)| !kind.is_share())
                .map(|(_, bytes)| bytes);
            (
                limits().next().is_none(),
                !decision.is_enforced(),
                sizes.min().unwrap_or(u64::MAX),
            )
        });
        decisions
    }
}
