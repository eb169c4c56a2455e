//! What all policies together say about the files that the same rules match.

use std::sync::Arc;

use guard_common::{
    limits::{decision::Blocking, verdict::Kind},
    matcher::{
        subject::{GROUPS, PolicySet},
        table::BY_BLOCKING,
    },
};
use indexmap::IndexMap;

use super::{dfa::Judge, lists, lists::Limit, rule_id, words::Words};
use crate::{
    model::{Policy, Rule, RuleSet},
    precedence,
    precedence::Say,
};

/// A rule whose pattern ends in a state.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Match {
    /// An index into [`Rulings::rules`].
    pub rule: u32,
    pub readers: Readers,
}

/// For whom a pattern matches. A process owns its `/proc` folder and its terminal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Readers {
    All,
    Owner,
    Others,
}

/// The list that a rule stands in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum List {
    Policy(u32),
    Set(usize),
}

#[derive(Clone, Copy)]
struct Listed<'a> {
    list: List,
    rule: &'a Rule,
    id: u32,
}

impl AsRef<Rule> for Listed<'_> {
    fn as_ref(&self) -> &Rule {
        self.rule
    }
}

impl Listed<'_> {
    fn limit(&self, kind: Kind, value: u64) -> Limit {
        Limit::new(kind, value, self.rule.manner.flags(), self.id)
    }
}

pub struct Rulings<'a> {
    /// Each policy's own rules in order, then each set's, once.
    rules: Vec<Listed<'a>>,
    /// The policies that include each combination of sets.
    includers: IndexMap<Vec<List>, PolicySet>,
}

impl<'a> Rulings<'a> {
    pub fn new(policies: &'a [Policy]) -> Self {
        let mut sets: Vec<&Arc<RuleSet>> = Vec::new();
        let mut includers = IndexMap::<_, PolicySet>::new();
        let mut lists = Vec::new();
        for (index, policy) in (0..).zip(policies) {
            lists.push((List::Policy(index), &policy.rules));
            let included = policy.include.iter().map(|set| {
                let is_it = |known: &&Arc<RuleSet>| Arc::ptr_eq(known, set) || *known == set;
                List::Set(sets.iter().position(is_it).unwrap_or_else(|| {
                    sets.push(set);
                    sets.len() - 1
                }))
            });
            includers
                .entry(included.collect())
                .or_default()
                .insert(index);
        }
        lists.extend((0..).zip(sets).map(|(at, set)| (List::Set(at), &set.rules)));
        let listed = |(list, rules): (List, &'a Vec<Rule>)| {
            rules.iter().map(move |rule| Listed {
                list,
                rule,
                id: rule_id(rule),
            })
        };
        let rules = lists.into_iter().flat_map(listed).collect();
        Self { rules, includers }
    }

    /// Every rule, with the number that a [`Match`] knows it by.
    pub fn rules(&self) -> impl Iterator<Item = (u32, &'a Rule)> {
        (0..).zip(self.rules.iter().map(|listed| listed.rule))
    }

    /// Each limit that applies, with policies that impose it. `matching` must be in order.
    fn limits(&self, matching: &[Listed], blocking: Blocking) -> Vec<(Limit, PolicySet)> {
        let (mut imposed, mut decided, mut from_sets) = (Vec::new(), PolicySet::EMPTY, Vec::new());
        for rules in matching.chunk_by(|one, two| one.list == two.list) {
            let Say { reporter, decider } = Say::of(rules.iter().copied(), blocking);
            let List::Policy(index) = rules[0].list else {
                from_sets.extend(decider);
                continue;
            };
            let mut policy = PolicySet::EMPTY;
            policy.insert(index);
            if decider.is_some() {
                decided.insert(index);
            }
            for listed in reporter.iter().chain(&decider) {
                let limits = listed.rule.action.limits();
                imposed.extend(limits.map(|(kind, value)| (listed.limit(kind, value), policy)));
            }
        }
        for (sets, &(mut policies)) in &self.includers {
            policies.remove_all(&decided);
            let decider_of = |set: &List| from_sets.iter().find(|it| it.list == *set);
            let deciders: Vec<_> = sets.iter().filter_map(decider_of).collect();
            let limits = precedence::strictest(&deciders).into_iter();
            imposed.extend(
                limits.map(|(kind, value, at)| (deciders[at].limit(kind, value), policies)),
            );
        }
        imposed
    }
}

impl Judge<Match> for Rulings<'_> {
    fn payload(&mut self, matches: &mut [Match], records: &mut Words, steps: &mut usize) -> u32 {
        matches.sort_unstable();
        let all_but = |excluded: Readers| -> Vec<_> {
            let kept = matches.iter().filter(|it| it.readers != excluded);
            kept.map(|it| self.rules[it.rule as usize]).collect()
        };
        let (for_owner, for_others) = (all_but(Readers::Others), all_but(Readers::Owner));
        let differs = matches.iter().any(|it| it.readers != Readers::All);
        let mut class = |blocking| {
            let mut ruling = |matching| {
                let limits = self.limits(matching, blocking);
                *steps += GROUPS * limits.len();
                lists::write_ruling(limits, records)
            };
            let other = ruling(&for_others);
            let own = if differs { ruling(&for_owner) } else { other };
            u64::from(own) << 32 | u64::from(other)
        };
        if (for_owner.iter().chain(&for_others)).any(|it| it.rule.manner.when.is_some()) {
            let words = Blocking::ALL.map(|blocking| class(blocking) | BY_BLOCKING);
            return records.intern(&words);
        }
        match class(Blocking::No) {
            0 => 0,
            class => records.intern(&[class]),
        }
    }
}
