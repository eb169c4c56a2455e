//! Computes the file rules of each class of files: the limits that all policies together put on
//! it. Files are in one class if the same rules match them.

use std::sync::Arc;

use guard_common::{
    limits::{access::Blocking, usage::Kind},
    matcher::{
        policy_set::{GROUPS, PolicySet},
        table::BY_BLOCKING,
    },
};
use indexmap::IndexMap;

use super::{ids::rule_id, limit_lists, limit_lists::LimitEntry, records::TableRecords};
use crate::{
    model::{Policy, Rule, RuleSet},
    precedence,
    precedence::ListMatch,
};

/// A rule whose pattern ends in a state.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RuleMatch {
    /// An index into [`FileRulesCompiler::rules`].
    pub rule: u32,
    pub scope: ReaderScope,
}

/// The readers for whom a pattern matches. A process owns its `/proc` directory and its terminal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ReaderScope {
    All,
    Owner,
    Others,
}

/// The list that a rule is from: a policy's own, or an included set.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum RuleList {
    Policy(u32),
    Set(usize),
}

#[derive(Clone, Copy)]
struct ListedRule<'a> {
    list: RuleList,
    rule: &'a Rule,
    id: u32,
}

impl AsRef<Rule> for ListedRule<'_> {
    fn as_ref(&self) -> &Rule {
        self.rule
    }
}

impl ListedRule<'_> {
    fn limit(&self, kind: Kind, value: u64) -> LimitEntry {
        LimitEntry::new(kind, value, self.rule.options.flags(), self.id)
    }
}

pub struct FileRulesCompiler<'a> {
    /// Each policy's own rules in order, then each set's, once.
    rules: Vec<ListedRule<'a>>,
    /// The policies that include each combination of sets.
    includers: IndexMap<Vec<RuleList>, PolicySet>,
}

impl<'a> FileRulesCompiler<'a> {
    pub fn new(policies: &'a [Policy]) -> Self {
        let mut sets: Vec<&Arc<RuleSet>> = Vec::new();
        let mut includers = IndexMap::<_, PolicySet>::new();
        let mut lists = Vec::new();
        for (index, policy) in (0..).zip(policies) {
            lists.push((RuleList::Policy(index), &policy.rules));
            let included = policy.include.iter().map(|set| {
                let is_same_set = |known: &&Arc<RuleSet>| Arc::ptr_eq(known, set) || *known == set;
                RuleList::Set(sets.iter().position(is_same_set).unwrap_or_else(|| {
                    sets.push(set);
                    sets.len() - 1
                }))
            });
            includers
                .entry(included.collect())
                .or_default()
                .insert(index);
        }
        lists.extend(
            (0..)
                .zip(sets)
                .map(|(at, set)| (RuleList::Set(at), &set.rules)),
        );
        let listed = |(list, rules): (RuleList, &'a Vec<Rule>)| {
            rules.iter().map(move |rule| ListedRule {
                list,
                rule,
                id: rule_id(rule),
            })
        };
        let rules = lists.into_iter().flat_map(listed).collect();
        Self { rules, includers }
    }

    /// Every rule, with the number that a [`RuleMatch`] knows it by.
    pub fn rules(&self) -> impl Iterator<Item = (u32, &'a Rule)> {
        (0..).zip(self.rules.iter().map(|listed| listed.rule))
    }

    /// Each limit that applies, with policies that impose it. `matching` must be in order.
    fn limits(&self, matching: &[ListedRule], blocking: Blocking) -> Vec<(LimitEntry, PolicySet)> {
        let (mut imposed, mut decided, mut from_sets) = (Vec::new(), PolicySet::EMPTY, Vec::new());
        for rules in matching.chunk_by(|one, two| one.list == two.list) {
            let ListMatch { auditing, deciding } = ListMatch::of(rules.iter().copied(), blocking);
            let RuleList::Policy(index) = rules[0].list else {
                from_sets.extend(deciding);
                continue;
            };
            let mut policy = PolicySet::EMPTY;
            policy.insert(index);
            if deciding.is_some() {
                decided.insert(index);
            }
            for listed in auditing.iter().chain(&deciding) {
                let limits = listed.rule.action.limits();
                imposed.extend(limits.map(|(kind, value)| (listed.limit(kind, value), policy)));
            }
        }
        for (sets, &(mut policies)) in &self.includers {
            policies.remove_all(&decided);
            let deciding_rule_of = |set: &RuleList| from_sets.iter().find(|it| it.list == *set);
            let rules: Vec<_> = sets.iter().filter_map(deciding_rule_of).collect();
            let limits = precedence::strictest(&rules).into_iter();
            imposed
                .extend(limits.map(|(kind, value, at)| (rules[at].limit(kind, value), policies)));
        }
        imposed
    }

    /// Writes the class of the files with these `matches`, and returns its offset, or 0 for none.
    pub fn payload(
        &self,
        matches: &mut [RuleMatch],
        records: &mut TableRecords,
        steps: &mut usize,
    ) -> u32 {
        matches.sort_unstable();
        let all_but = |excluded: ReaderScope| -> Vec<_> {
            let kept = matches.iter().filter(|it| it.scope != excluded);
            kept.map(|it| self.rules[it.rule as usize]).collect()
        };
        let (for_owner, for_others) = (all_but(ReaderScope::Others), all_but(ReaderScope::Owner));
        let differs = matches.iter().any(|it| it.scope != ReaderScope::All);
        let mut class = |blocking| {
            let mut write = |matching| {
                let limits = self.limits(matching, blocking);
                *steps += GROUPS * limits.len();
                limit_lists::write_file_rules(limits, records)
            };
            let other = write(&for_others);
            let own = if differs { write(&for_owner) } else { other };
            u64::from(own) << 32 | u64::from(other)
        };
        if (for_owner.iter().chain(&for_others)).any(|it| it.rule.options.when.is_some()) {
            let words = Blocking::ALL.map(|blocking| class(blocking) | BY_BLOCKING);
            return records.intern(&words);
        }
        match class(Blocking::No) {
            0 => 0,
            class => records.intern(&[class]),
        }
    }
}
