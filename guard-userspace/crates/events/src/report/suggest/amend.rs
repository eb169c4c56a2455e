//! Adds to a policy the one rule that lets one file through.

use std::{collections::HashMap, iter, mem, ptr};

use guard_common::limits::access::Blocking;
use guard_policy::{
    model::{Action, Mode, Policy, Rule, RuleOptions},
    names,
    pattern::Pattern,
    precedence::MatchedRule,
};

use super::{evidence::Evidence, loosen::loosened};

/// A policy that is being amended.
pub struct Draft {
    pub policy: Policy,
    /// The comment for each new rule, by its name.
    pub comments: HashMap<String, Vec<String>>,
    /// A comment on the whole policy.
    pub note: Option<&'static str>,
}

pub enum Amendment {
    Loosened,
    /// This built-in denial no longer applies to the file.
    Lifted(Rule),
    /// This built-in denial stays, but writes no event.
    MadeQuiet(Rule),
}

/// The rule that decides a file.
struct RuleToAmend {
    /// Its index in the policy's own rules, or their length if it is from an included set.
    position: usize,
    rule: Rule,
    is_included: bool,
}

impl Draft {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            comments: HashMap::new(),
            note: None,
        }
    }

    /// `lifts` names the built-in denials that may be lifted. Any other is only made quiet.
    pub fn amend(&mut self, evidence: &Evidence, lifts: &[String]) -> Option<Amendment> {
        let amendment = self.amend_enforced_rule(evidence, lifts);
        let audited = self.amend_audit_rule(evidence);
        amendment.or(audited)
    }

    fn amend_enforced_rule(&mut self, evidence: &Evidence, lifts: &[String]) -> Option<Amendment> {
        let RuleToAmend {
            position,
            mut rule,
            is_included,
        } = self.deciding_rule(evidence, Mode::Enforce)?;
        let (before, action) = (rule.action, loosened(rule.action, evidence));
        if action == before || !is_enforceable(action, evidence) {
            return None;
        }
        let mut comment = None;
        let mut amendment = Amendment::Loosened;
        if before == Action::Deny && (is_included || evidence.denial_reason().is_some()) {
            if !lifts.contains(&rule.name) {
                return self.make_quiet(position, rule, evidence);
            }
            amendment = Amendment::Lifted(rule.clone());
        }
        if before == Action::Deny {
            comment = Some("It was denied, so how much is read is not known.");
            rule.options = RuleOptions::default();
        } else if action.limits().count() > before.limits().count() {
            comment =
                Some("The new limits stop a reader that keeps all this, or fills a disk with it.");
        }
        self.insert(position, Rule { action, ..rule }, evidence, comment);
        Some(amendment)
    }

    fn make_quiet(
        &mut self,
        position: usize,
        mut rule: Rule,
        evidence: &Evidence,
    ) -> Option<Amendment> {
        if mem::replace(&mut rule.options.quiet, true) {
            return None;
        }
        let exemption = self.exemption_of_own_file(evidence);
        let comment = "It stays denied, and now makes no event.";
        self.insert(position, rule.clone(), evidence, Some(comment));
        if let Some(mut own) = exemption {
            own.name = self.unused_name(&own.name);
            let comment = "As in the included set, which the next rule would override.".to_owned();
            self.comments.insert(own.name.clone(), vec![comment]);
            self.policy.rules.insert(position, own);
        }
        Some(Amendment::MadeQuiet(rule))
    }

    /// The included rule that lets a process read its own copy of a denied file in `/proc`.
    fn exemption_of_own_file(&self, evidence: &Evidence) -> Option<Rule> {
        let written = evidence.pattern.to_string();
        let (_, inside) = written.strip_prefix("/proc/")?.split_once('/')?;
        let matches = |pattern: &Pattern| evidence.would_be_matched_by(pattern, true);
        let own = *self.policy.deciding_rules(Blocking::Read, matches).last()?;
        let paths = vec![Pattern::parse(&format!("/proc/self/{inside}")).ok()?];
        (own.set.is_some() && own.action != Action::Deny).then(|| Rule {
            paths,
            ..own.rule.clone()
        })
    }

    /// A cap in audit mode is raised, and stays in audit mode. A denial in audit mode gets a rule
    /// ahead of it, which does what is enforced for the file now.
    fn amend_audit_rule(&mut self, evidence: &Evidence) -> Option<Amendment> {
        let RuleToAmend { position, rule, .. } = self.deciding_rule(evidence, Mode::Audit)?;
        let action = Some(loosened(rule.action, evidence)).filter(|&it| it != rule.action)?;
        let new = match self.deciding_rule(evidence, Mode::Enforce) {
            _ if rule.action != Action::Deny => Rule { action, ..rule },
            Some(in_force) => in_force.rule,
            None => Rule {
                action,
                options: RuleOptions::default(),
                ..rule
            },
        };
        is_enforceable(new.action, evidence).then(|| {
            self.insert(position, new, evidence, None);
            Amendment::Loosened
        })
    }

    /// Inserts just ahead of the deciding rule, so that earlier rules still take precedence.
    fn insert(&mut self, position: usize, mut rule: Rule, evidence: &Evidence, why: Option<&str>) {
        for later in &mut self.policy.rules[position..] {
            if rule.options.shadows(later.options) {
                later.paths.retain(|path| !evidence.pattern.covers(path));
            }
        }
        self.policy.rules.retain(|rule| !rule.paths.is_empty());
        rule.name = self.unused_name(&rule.name);
        rule.paths = vec![evidence.pattern.clone()];
        rule.message.take_if(|_| rule.action == Action::Allow);
        let mut comment = vec![format!("Evidence: {}.", evidence.describe())];
        comment.extend(why.map(str::to_owned));
        self.comments.insert(rule.name.clone(), comment);
        self.policy.rules.insert(position, rule);
    }

    pub fn would_refuse(&self, evidence: &Evidence) -> bool {
        (self.deciding_rule(evidence, Mode::Enforce))
            .is_some_and(|it| loosened(it.rule.action, evidence) != it.rule.action)
    }

    /// What the policy's rules in this mode do to the file now.
    fn deciding_rule(&self, evidence: &Evidence, mode: Mode) -> Option<RuleToAmend> {
        let blocking = if evidence.was_denied {
            Blocking::Read
        } else {
            Blocking::No
        };
        let mut deciders = self
            .policy
            .deciding_rules(blocking, |pattern| evidence.is_matched_by(pattern));
        deciders.retain(|it| it.rule.options.mode == mode);
        let &MatchedRule { set, rule, .. } = deciders.first()?;
        let own = &self.policy.rules;
        Some(RuleToAmend {
            position: own.iter().take_while(|&it| !ptr::eq(it, rule)).count(),
            rule: Rule {
                action: Action::with_limits(deciders.iter().flat_map(|it| it.action.limits())),
                ..rule.clone()
            },
            is_included: set.is_some(),
        })
    }

    fn unused_name(&self, wanted: &str) -> String {
        let is_free = |name: &String| self.policy.rules.iter().all(|rule| rule.name != *name);
        let wanted = if (names::WORD.accepts)(wanted) {
            wanted
        } else {
            "recorded"
        };
        let numbered = (2..).map(|number| format!("{wanted:.56}-{number}"));
        let mut names = iter::once(wanted.to_owned()).chain(numbered);
        names.find(is_free).unwrap_or_default()
    }
}

fn is_enforceable(action: Action, evidence: &Evidence) -> bool {
    !matches!(action, Action::Cap(limits) if evidence.pattern.check_limits(&limits).is_err())
}
