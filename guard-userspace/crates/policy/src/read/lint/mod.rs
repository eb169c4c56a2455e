//! Warnings for rules that are valid but unlikely to do what was meant.

mod paths;

use std::{cell::OnceCell, sync::Arc};

use guard_common::limits::verdict::Kind;
use indexmap::IndexSet;

use super::rule::WrittenRule;
use crate::{
    checks::Host,
    devices::Inventory,
    diagnostic::{Problem, Span},
    model::{Action, Mode, Rule, RuleSet},
    pattern::Pattern,
};

/// Comparing patterns pair by pair is quadratic. Warnings are only advice, so
/// they stop after this many close comparisons rather than delay a reload.
const MAX_COMPARISONS: usize = 50_000;

#[derive(Default)]
pub struct Lint {
    comparisons: usize,
    devices: OnceCell<Inventory>,
}

/// A pattern, with the literal text that the names of its files start and end with.
struct Path<'a> {
    rule: &'a Rule,
    pattern: &'a Pattern,
    leaf_start: String,
    leaf_end: String,
}

impl<'a> Path<'a> {
    fn new(rule: &'a Rule, pattern: &'a Pattern) -> Self {
        let text = pattern.to_string();
        let literals = text
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .split(['*', '?']);
        let leaf_start = literals.clone().next().unwrap_or_default().to_owned();
        Self {
            rule,
            pattern,
            leaf_start,
            leaf_end: literals.clone().next_back().unwrap_or_default().to_owned(),
        }
    }

    fn may_cover(&self, other: &Self) -> bool {
        self.rule.manner.hides(other.rule.manner)
            && other.leaf_start.starts_with(&self.leaf_start)
            && other.leaf_end.ends_with(&self.leaf_end)
    }
}

impl Lint {
    pub fn warnings(
        &mut self,
        rules: &[WrittenRule],
        include: &[Arc<RuleSet>],
        host: Option<Host>,
    ) -> Vec<Problem> {
        let (mut warnings, mut earlier) = (Vec::new(), Vec::new());
        let mut null_is_decided = false;
        for WrittenRule {
            rule,
            name_span,
            path_spans,
        } in rules
        {
            if (rule.action, rule.manner.mode) == (Action::Allow, Mode::Audit) {
                warnings.push(name_span.problem(
                    "policy.idle-rule",
                    "in audit mode a rule only reports, and `allow` has nothing to report",
                    "remove `mode`, or the rule",
                ));
                continue;
            }
            let paths: Vec<_> = rule
                .paths
                .iter()
                .map(|pattern| Path::new(rule, pattern))
                .collect();
            for (path, &span) in paths.iter().zip(path_spans) {
                warnings.extend(match self.first_to_cover(&earlier, path) {
                    Some(shadow) => Some(shadowed(path, shadow, span)),
                    None => self.lifted(path, &earlier, include, span),
                });
                warnings.extend(paths::folder(path.pattern, host, span));
                warnings.extend(paths::unknown_device(
                    path.pattern,
                    host,
                    &self.devices,
                    span,
                ));
                if !null_is_decided {
                    warnings.extend(paths::denied_null(rule, path.pattern, span));
                    null_is_decided =
                        rule.manner.mode == Mode::Enforce && paths::has_null(path.pattern);
                }
            }
            earlier.extend(paths);
        }
        warnings
    }

    fn first_to_cover<'a>(&mut self, earlier: &[Path<'a>], path: &Path) -> Option<&'a Rule> {
        let mut close = earlier
            .iter()
            .filter(|other| other.may_cover(path))
            .take_while(|_| self.may_compare());
        close
            .find(|other| other.pattern.covers(path.pattern))
            .map(|other| other.rule)
    }

    /// A pattern that stays within an included one is a deliberate exception;
    /// a wildcard that reaches beyond it probably took it in by accident.
    fn lifted(
        &mut self,
        path: &Path,
        earlier: &[Path],
        include: &[Arc<RuleSet>],
        span: Span,
    ) -> Option<Problem> {
        if !path.pattern.has_wildcard() || path.rule.manner.mode == Mode::Audit {
            return None;
        }
        let rules = include
            .iter()
            .flat_map(|set| set.rules.iter().map(move |rule| (set, rule)));
        let mut lifted = rules.filter_map(|(set, rule)| {
            let mut patterns = rule
                .paths
                .iter()
                .filter(|_| is_looser(path.rule.action, rule.action));
            let pattern = patterns.find(|pattern| {
                self.may_compare()
                    && path.pattern.overlaps(pattern)
                    && !rule.paths.iter().any(|own| own.covers(path.pattern))
                    && self
                        .first_to_cover(earlier, &Path::new(rule, pattern))
                        .is_none()
            })?;
            Some((set, rule, pattern))
        });
        let (set, rule, pattern) = lifted.next()?;
        let mut cause = format!(
            "`{}` also matches `{pattern}`, and so lifts rule `{}` of `{}`",
            path.pattern, rule.name, set.name
        );
        let others: IndexSet<_> = lifted
            .map(|it| &it.1.name)
            .filter(|&it| *it != rule.name)
            .collect();
        for (index, name) in others.into_iter().enumerate() {
            cause += &format!("{} `{name}`", if index == 0 { ", as well as" } else { "," });
        }
        let cure = format!("narrow it, or put a rule for `{pattern}` before this one");
        Some(span.problem("policy.lifts-include", cause, cure))
    }

    fn may_compare(&mut self) -> bool {
        self.comparisons += 1;
        self.comparisons <= MAX_COMPARISONS
    }
}

fn shadowed(path: &Path, shadow: &Rule, span: Span) -> Problem {
    let cause = format!(
        "rule `{}` never decides `{}`: rule `{}`, on line {}, matches first",
        path.rule.name, path.pattern, shadow.name, shadow.place.line
    );
    span.problem(
        "policy.shadowed-rule",
        cause,
        "put the narrower rule first, or remove this path",
    )
}

/// Whether `own` lets through some read that `included` would refuse.
fn is_looser(own: Action, included: Action) -> bool {
    match (own, included) {
        (Action::Deny, _) | (_, Action::Allow) => false,
        (Action::Allow, _) | (_, Action::Deny) => true,
        (Action::Cap(own), Action::Cap(included)) => {
            // `maxBytes` counts all that the other two count, so it bounds them too.
            let bound = own.get(Kind::Bytes).unwrap_or(u64::MAX);
            included.iter().any(|(kind, theirs)| match kind {
                Kind::Bytes | Kind::Sequential | Kind::Retained => {
                    own.get(kind).unwrap_or(u64::MAX).min(bound) > theirs
                }
                _ => own.get(kind) > Some(theirs),
            })
        }
    }
}
