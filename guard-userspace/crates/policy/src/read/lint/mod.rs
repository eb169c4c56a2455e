//! Warnings for rules that are valid but unlikely to do what was meant.

pub mod options;
mod paths;

use std::{cell::OnceCell, sync::Arc};

use guard_common::limits::usage::Kind;
use indexmap::IndexSet;

use self::options::LintOptions;
use super::rule::WrittenRule;
use crate::{
    devices::Inventory,
    diagnostic::{Diagnostic, Span},
    model::{Action, Mode, Rule, RuleSet},
    pattern::Pattern,
};

/// Comparing patterns pair by pair is quadratic. Warnings are only advice, so
/// they stop after this many full comparisons rather than delay a reload.
const MAX_COMPARISONS: usize = 50_000;

#[derive(Default)]
pub struct Linter {
    pub options: LintOptions,
    comparisons: usize,
    devices: OnceCell<Inventory>,
}

/// A rule's pattern, with the literal start and end of its last component.
struct RulePath<'a> {
    rule: &'a Rule,
    pattern: &'a Pattern,
    leaf_start: String,
    leaf_end: String,
}

impl<'a> RulePath<'a> {
    fn new(rule: &'a Rule, pattern: &'a Pattern) -> Self {
        let text = pattern.to_string();
        let leaf = text.rsplit('/').next().unwrap_or_default();
        Self {
            rule,
            pattern,
            leaf_start: leaf.split(['*', '?']).next().unwrap_or_default().into(),
            leaf_end: leaf.rsplit(['*', '?']).next().unwrap_or_default().into(),
        }
    }

    /// A cheap test that spares most pairs the full comparison.
    fn may_cover(&self, other: &Self) -> bool {
        self.rule.options.shadows(other.rule.options)
            && other.leaf_start.starts_with(&self.leaf_start)
            && other.leaf_end.ends_with(&self.leaf_end)
    }
}

impl Linter {
    pub fn warnings(&mut self, rules: &[WrittenRule], include: &[Arc<RuleSet>]) -> Vec<Diagnostic> {
        let (mut warnings, mut earlier) = (Vec::new(), Vec::new());
        let (host, mut null_is_decided) = (self.options.host, false);
        for written @ WrittenRule { rule, .. } in rules {
            if (rule.action, rule.options.mode) == (Action::Allow, Mode::Audit) {
                warnings.push(written.name_span.diagnose(
                    "policy.idle-rule",
                    "in audit mode a rule only reports, and `allow` has nothing to report",
                    "remove `mode`, or the rule",
                ));
                continue;
            }
            let paths = Vec::from_iter(rule.paths.iter().map(|it| RulePath::new(rule, it)));
            for (path @ RulePath { pattern, .. }, &span) in paths.iter().zip(&written.path_spans) {
                warnings.extend(match self.first_to_cover(&earlier, path) {
                    Some(first) => Some(shadowed(path, first, span)),
                    None => self.overrides_include(path, &earlier, include, span),
                });
                warnings.extend(paths::directory(pattern, host, span));
                warnings.extend(paths::unknown_device(pattern, host, &self.devices, span));
                if !null_is_decided {
                    warnings.extend(paths::denies_dev_null(rule, pattern, span));
                    null_is_decided =
                        rule.options.mode == Mode::Enforce && paths::matches_dev_null(pattern);
                }
            }
            earlier.extend(paths);
        }
        warnings
    }

    fn first_to_cover<'a>(
        &mut self,
        earlier: &[RulePath<'a>],
        path: &RulePath,
    ) -> Option<&'a Rule> {
        (earlier.iter())
            .filter(|other| other.may_cover(path))
            .take_while(|_| self.may_compare())
            .find(|other| other.pattern.covers(path.pattern))
            .map(|other| other.rule)
    }

    /// Warns of a wildcard that loosens an included rule. A pattern that stays within that
    /// rule's paths is a deliberate exception. One that reaches beyond them is likely an accident.
    fn overrides_include(
        &mut self,
        path: &RulePath,
        earlier: &[RulePath],
        include: &[Arc<RuleSet>],
        span: Span,
    ) -> Option<Diagnostic> {
        if !path.pattern.has_wildcard() || path.rule.options.mode == Mode::Audit {
            return None;
        }
        let rules = (include.iter())
            .flat_map(|set| set.rules.iter().map(move |rule| (set, rule)))
            .filter(|(_, rule)| is_looser(path.rule.action, rule.action));
        let mut overridden = rules.filter_map(|(set, rule)| {
            let pattern = rule.paths.iter().find(|pattern| {
                self.may_compare()
                    && path.pattern.overlaps(pattern)
                    && !rule.paths.iter().any(|own| own.covers(path.pattern))
                    && (self.first_to_cover(earlier, &RulePath::new(rule, pattern))).is_none()
            })?;
            Some((set, rule, pattern))
        });
        let (set, rule, pattern) = overridden.next()?;
        let mut cause = format!(
            "`{}` also matches `{pattern}`, and so lifts rule `{}` of `{}`",
            path.pattern, rule.name, set.name
        );
        let others: IndexSet<_> = overridden
            .map(|it| &it.1.name)
            .filter(|&it| *it != rule.name)
            .collect();
        for (index, name) in others.into_iter().enumerate() {
            cause += &format!("{} `{name}`", if index == 0 { ", as well as" } else { "," });
        }
        let cure = format!("narrow it, or put a rule for `{pattern}` before this one");
        Some(span.diagnose("policy.lifts-include", cause, cure))
    }

    fn may_compare(&mut self) -> bool {
        self.comparisons += 1;
        self.comparisons <= MAX_COMPARISONS
    }
}

fn shadowed(path: &RulePath, first: &Rule, span: Span) -> Diagnostic {
    let cause = format!(
        "rule `{}` never decides `{}`: rule `{}`, on line {}, matches first",
        path.rule.name, path.pattern, first.name, first.place.line
    );
    let cure = "put the narrower rule first, or remove this path";
    span.diagnose("policy.shadowed-rule", cause, cure)
}

/// Whether `own` lets through some read that `included` would refuse.
fn is_looser(own: Action, included: Action) -> bool {
    match (own, included) {
        (Action::Deny, _) | (_, Action::Allow) => false,
        (Action::Allow, _) | (_, Action::Deny) => true,
        (Action::Cap(own), Action::Cap(included)) => {
            // `maxBytes` counts every byte, so it also bounds `maxSequential` and `maxRetained`.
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
