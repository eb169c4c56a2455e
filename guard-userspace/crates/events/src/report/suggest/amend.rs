//! Adds to a policy the one rule that lets one file through.

use std::{collections::HashMap, mem, ptr};

use guard_common::limits::decision::Blocking;
use guard_policy::{
    model::{Action, Manner, Mode, Policy, Rule},
    names,
    pattern::Pattern,
    precedence::Decider,
};

use super::{evidence::Evidence, loosen::loosened};

/// A policy that is being amended.
pub struct Draft {
    pub policy: Policy,
    /// The comment for each new rule, by its name.
    pub comments: HashMap<String, Vec<String>>,
    pub notes: Vec<String>,
}

pub enum Change {
    Loosened,
    /// With the built-in denial.
    Lifted(Rule),
    Quietened(Rule),
}

/// A rule that has a say about a file, and where among the policy's own rules it has it.
struct Ruling {
    position: usize,
    rule: Rule,
    is_included: bool,
}

impl Draft {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            comments: HashMap::new(),
            notes: Vec::new(),
        }
    }

    /// `lifts` names the built-in denials that may be lifted. Any other is only made quiet.
    pub fn make_way_for(&mut self, evidence: &Evidence, lifts: &[String]) -> Option<Change> {
        let change = self.amend_decider(evidence, lifts);
        let trial = self.amend_trial(evidence);
        change.or(trial)
    }

    fn amend_decider(&mut self, evidence: &Evidence, lifts: &[String]) -> Option<Change> {
        let Ruling {
            position,
            mut rule,
            is_included,
        } = self.ruling(evidence, Mode::Enforce)?;
        let (before, action) = (rule.action, loosened(rule.action, evidence));
        if action == before || !is_enforceable(action, evidence) {
            return None;
        }
        let mut comment = Vec::new();
        let mut change = Change::Loosened;
        if before == Action::Deny && (is_included || evidence.danger().is_some()) {
            if !lifts.contains(&rule.name) {
                return self.quieten(position, rule, evidence);
            }
            change = Change::Lifted(rule.clone());
        }
        if before == Action::Deny {
            comment.push("It was denied, so how much is read is not known.".to_owned());
            rule.manner = Manner::default();
        } else if action.limits().count() > before.limits().count() {
            comment.push(
                "The new limits stop a reader that keeps all this, or fills a disk with it."
                    .to_owned(),
            );
        }
        self.insert(position, Rule { action, ..rule }, evidence, comment);
        Some(change)
    }

    fn quieten(&mut self, position: usize, mut rule: Rule, evidence: &Evidence) -> Option<Change> {
        if mem::replace(&mut rule.manner.quiet, true) {
            return None;
        }
        let exemption = self.exemption_of_own_file(evidence);
        let comment = "It stays denied, and now makes no event.".to_owned();
        self.insert(position, rule.clone(), evidence, vec![comment]);
        if let Some(mut own) = exemption {
            own.name = self.free_name(&own.name);
            let comment = "As in the included set, which the next rule would override.".to_owned();
            self.comments.insert(own.name.clone(), vec![comment]);
            self.policy.rules.insert(position, own);
        }
        Some(Change::Quietened(rule))
    }

    /// The included rule that spares the reader's own copy of a denied file in `/proc`.
    fn exemption_of_own_file(&self, evidence: &Evidence) -> Option<Rule> {
        let written = evidence.pattern.to_string();
        let (_, inside) = written.strip_prefix("/proc/")?.split_once('/')?;
        let matches = |pattern: &Pattern| evidence.would_be_matched_by(pattern, true);
        let own = *self.policy.deciders(Blocking::Read, matches).last()?;
        let paths = vec![Pattern::parse(&format!("/proc/self/{inside}")).ok()?];
        (own.set.is_some() && own.action != Action::Deny).then(|| Rule {
            paths,
            ..own.rule.clone()
        })
    }

    /// A rule in audit mode stays so. It is raised, or else the file is kept out of its reach.
    fn amend_trial(&mut self, evidence: &Evidence) -> Option<Change> {
        let Ruling { position, rule, .. } = self.ruling(evidence, Mode::Audit)?;
        let action = Some(loosened(rule.action, evidence)).filter(|&it| it != rule.action)?;
        let new = match self.ruling(evidence, Mode::Enforce) {
            _ if rule.action != Action::Deny => Rule { action, ..rule },
            Some(in_force) => in_force.rule,
            None => Rule {
                action,
                manner: Manner::default(),
                ..rule
            },
        };
        is_enforceable(new.action, evidence).then(|| {
            self.insert(position, new, evidence, Vec::new());
            Change::Loosened
        })
    }

    /// Just ahead of the rule that decided: rules before that keep their say.
    fn insert(
        &mut self,
        position: usize,
        mut rule: Rule,
        evidence: &Evidence,
        mut comment: Vec<String>,
    ) {
        for later in &mut self.policy.rules[position..] {
            if rule.manner.hides(later.manner) {
                later
                    .paths
                    .retain(|pattern| !evidence.pattern.covers(pattern));
            }
        }
        self.policy.rules.retain(|rule| !rule.paths.is_empty());
        rule.name = self.free_name(&rule.name);
        rule.paths = vec![evidence.pattern.clone()];
        rule.message.take_if(|_| rule.action == Action::Allow);
        comment.insert(0, format!("Evidence: {}.", evidence.describe()));
        self.comments.insert(rule.name.clone(), comment);
        self.policy.rules.insert(position, rule);
    }

    pub fn would_refuse(&self, evidence: &Evidence) -> bool {
        (self.ruling(evidence, Mode::Enforce))
            .is_some_and(|it| loosened(it.rule.action, evidence) != it.rule.action)
    }

    /// What the policy's rules in this mode do to the file now.
    fn ruling(&self, evidence: &Evidence, mode: Mode) -> Option<Ruling> {
        let blocking = if evidence.was_denied {
            Blocking::Read
        } else {
            Blocking::No
        };
        let mut deciders = self
            .policy
            .deciders(blocking, |pattern| evidence.is_matched_by(pattern));
        deciders.retain(|it| it.rule.manner.mode == mode);
        let &Decider { set, rule, .. } = deciders.first()?;
        let own = &self.policy.rules;
        Some(Ruling {
            position: own
                .iter()
                .position(|it| ptr::eq(it, rule))
                .unwrap_or(own.len()),
            rule: Rule {
                action: Action::with_limits(deciders.iter().flat_map(|it| it.action.limits())),
                ..rule.clone()
            },
            is_included: set.is_some(),
        })
    }

    fn free_name(&self, wanted: &str) -> String {
        let is_free = |name: &String| self.policy.rules.iter().all(|rule| rule.name != *name);
        let wanted = if (names::WORD.accepts)(wanted) {
            wanted
        } else {
            "recorded"
        };
        let numbered = (2..).map(|number| format!("{wanted:.56}-{number}"));
        [wanted.to_owned()]
            .into_iter()
            .chain(numbered)
            .find(is_free)
            .unwrap_or_default()
    }
}

fn is_enforceable(action: Action, evidence: &Evidence) -> bool {
    !matches!(action, Action::Cap(limits) if evidence.pattern.check_limits(&limits).is_err())
}
