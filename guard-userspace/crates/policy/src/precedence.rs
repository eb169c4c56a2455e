//! Which rules decide a file. The table, `explain` and `report` all ask here.
//!
//! In a list, the first rule that matches and applies decides. A rule in audit mode
//! only reports, so the search goes on past it. The included sets decide what a policy's
//! own rules leave open, and of their limits the strictest hold.

use guard_common::limits::{decision::Blocking, verdict::Kind};

use crate::{
    model::{Action, Mode, Policy, Rule},
    pattern::Pattern,
};

/// What one list says about a file.
pub struct Say<R> {
    /// The first rule in audit mode, if that comes before the decider.
    pub reporter: Option<R>,
    pub decider: Option<R>,
}

impl<R: AsRef<Rule>> Say<R> {
    /// `matching` are the list's rules that match the file, in order.
    pub fn of(matching: impl IntoIterator<Item = R>, blocking: Blocking) -> Self {
        let mut reporter = None;
        for found in matching {
            let rule = found.as_ref();
            if !rule.manner.applies(blocking) {
                continue;
            }
            if rule.manner.mode == Mode::Enforce {
                let decider = Some(found);
                return Self { reporter, decider };
            }
            if rule.action != Action::Allow {
                reporter.get_or_insert(found);
            }
        }
        let decider = None;
        Self { reporter, decider }
    }
}

/// The limits that hold when each of these rules decides for its set, with the index
/// of the rule. A denial leaves nothing to cap, and the lowest cap of a kind trips first.
pub fn strictest(deciders: &[impl AsRef<Rule>]) -> Vec<(Kind, u64, usize)> {
    let numbered = deciders.iter().map(AsRef::as_ref).zip(0..);
    let mut limits: Vec<_> = numbered
        .flat_map(|(rule, at)| (rule.action.limits()).map(move |(kind, limit)| (kind, limit, at)))
        .collect();
    limits.sort_unstable();
    limits.dedup_by(|later, kept| kept.0 == later.0 || kept.0 == Kind::Deny);
    limits
}

/// What one rule of a policy does to a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decider<'a> {
    /// The included set that the rule stands in, if it is not the policy's own.
    pub set: Option<&'a str>,
    pub rule: &'a Rule,
    pub pattern: &'a Pattern,
    /// Without any limit that another of the policy's sets undercuts.
    pub action: Action,
}

impl AsRef<Rule> for Decider<'_> {
    fn as_ref(&self) -> &Rule {
        self.rule
    }
}

impl Policy {
    /// The rules that have a say about the file that `matches` describes.
    pub fn deciders<'a>(
        &'a self,
        blocking: Blocking,
        matches: impl Fn(&Pattern) -> bool,
    ) -> Vec<Decider<'a>> {
        let say = |set, rules: &'a [Rule]| {
            let matching = rules.iter().filter_map(|rule| {
                Some(Decider {
                    set,
                    rule,
                    pattern: rule.paths.iter().find(|pattern| matches(pattern))?,
                    action: rule.action,
                })
            });
            Say::of(matching, blocking)
        };
        let Say { reporter, decider } = say(None, &self.rules);
        if decider.is_some() {
            return reporter.into_iter().chain(decider).collect();
        }
        let mut included: Vec<_> = (self.include.iter())
            .filter_map(|set| say(Some(&*set.name), &set.rules).decider)
            .collect();
        let limits = strictest(&included);
        for (at, decider) in included.iter_mut().enumerate() {
            let its = limits.iter().filter(|limit| limit.2 == at);
            decider.action = Action::with_limits(its.map(|&(kind, limit, _)| (kind, limit)));
        }
        if limits.is_empty() {
            included.truncate(1);
        } else {
            included.retain(|decider| decider.action != Action::Allow);
        }
        reporter.into_iter().chain(included).collect()
    }
}
