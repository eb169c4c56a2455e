//! Which rules decide a file. The table, `explain` and `report` all use this.
//!
//! In a list, the first rule that matches and applies decides. A rule in audit mode
//! only reports, so the search goes on past it. The included sets decide what a policy's
//! own rules leave open, and of their limits the strictest hold.

use guard_common::limits::{access::Blocking, usage::Kind};

use crate::{
    model::{Action, Mode, Policy, Rule},
    pattern::Pattern,
};

/// The rules of one list that take effect on a file.
pub(crate) struct ListMatch<R> {
    /// The first rule in audit mode, if it comes before the deciding rule.
    pub auditing: Option<R>,
    pub deciding: Option<R>,
}

impl<R: AsRef<Rule>> ListMatch<R> {
    /// `matching` are the list's rules that match the file, in order.
    pub fn of(matching: impl IntoIterator<Item = R>, blocking: Blocking) -> Self {
        let mut auditing = None;
        for found in matching {
            let rule = found.as_ref();
            if !rule.options.applies(blocking) {
                continue;
            }
            if rule.options.mode == Mode::Enforce {
                let deciding = Some(found);
                return Self { auditing, deciding };
            }
            if rule.action != Action::Allow {
                auditing.get_or_insert(found);
            }
        }
        let deciding = None;
        Self { auditing, deciding }
    }
}

/// Merges the deciding rules of several sets into their strictest limits, each with the index of
/// its rule. A denial replaces every cap, and of each kind of cap the lowest is kept.
pub(crate) fn strictest(rules: &[impl AsRef<Rule>]) -> Vec<(Kind, u64, usize)> {
    let numbered = rules.iter().map(AsRef::as_ref).zip(0..);
    let mut limits: Vec<_> = numbered
        .flat_map(|(rule, at)| (rule.action.limits()).map(move |(kind, limit)| (kind, limit, at)))
        .collect();
    limits.sort_unstable();
    limits.dedup_by(|later, kept| kept.0 == later.0 || kept.0 == Kind::Deny);
    limits
}

/// What one rule of a policy does to a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatchedRule<'a> {
    /// The included set that the rule is from, if it is not the policy's own.
    pub set: Option<&'a str>,
    pub rule: &'a Rule,
    pub pattern: &'a Pattern,
    /// The rule's action, less any limit for which another included set is stricter.
    pub action: Action,
}

impl AsRef<Rule> for MatchedRule<'_> {
    fn as_ref(&self) -> &Rule {
        self.rule
    }
}

impl Policy {
    /// The rules that decide or report a file. `matches` says whether a pattern matches that file.
    pub fn deciding_rules<'a>(
        &'a self,
        blocking: Blocking,
        matches: impl Fn(&Pattern) -> bool,
    ) -> Vec<MatchedRule<'a>> {
        let search = |set, rules: &'a [Rule]| {
            let matching = rules.iter().filter_map(|rule| {
                Some(MatchedRule {
                    set,
                    rule,
                    pattern: rule.paths.iter().find(|pattern| matches(pattern))?,
                    action: rule.action,
                })
            });
            ListMatch::of(matching, blocking)
        };
        let ListMatch { auditing, deciding } = search(None, &self.rules);
        if deciding.is_some() {
            return auditing.into_iter().chain(deciding).collect();
        }
        let mut included: Vec<_> = (self.include.iter())
            .filter_map(|set| search(Some(&*set.name), &set.rules).deciding)
            .collect();
        let limits = strictest(&included);
        for (at, deciding) in included.iter_mut().enumerate() {
            let kept = limits.iter().filter(|limit| limit.2 == at);
            deciding.action = Action::with_limits(kept.map(|&(kind, limit, _)| (kind, limit)));
        }
        if limits.is_empty() {
            included.truncate(1);
        } else {
            included.retain(|deciding| deciding.action != Action::Allow);
        }
        auditing.into_iter().chain(included).collect()
    }
}
