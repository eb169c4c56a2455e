//! The names behind a table's numbers. They are pinned along with the table, so that
//! a guard can speak of policies that an earlier one put in force.

use std::collections::BTreeMap;

use guard_common::matcher::{
    names::{is_variable_key, user_key},
    subject::{Marks, SOFT},
    table::{STATE, Table, header},
};
use serde::{Deserialize, Serialize};

use crate::{
    model::{Mode, Policy, Rule, Selector},
    tables,
    tables::Compiled,
};

/// Gives the keys that a selector stands for on the host, each with the selector's text.
pub type KeysOf = fn(&Selector) -> Vec<(u64, &str)>;
type Rules = BTreeMap<u32, RuleNames>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    /// By their index in the table.
    policies: Vec<PolicyNames>,
    /// The rules of the built-in sets, which many policies share.
    included: Rules,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PolicyNames {
    id: u32,
    pub name: String,
    audited: bool,
    /// The file and line that it came from; `None` for the guard's own.
    pub source: Option<String>,
    rules: Rules,
    marks: BTreeMap<u64, String>,
    /// The policy's cgroup pattern, when it has just one.
    cgroup: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleNames {
    pub name: String,
    pub message: Option<String>,
}

impl Catalog {
    pub fn of(compiled: &Compiled, keys_of: KeysOf) -> Self {
        let names = |policy| PolicyNames::of(policy, keys_of);
        let mut policies: Vec<_> = compiled.policies.iter().map(names).collect();
        for (index, policy) in compiled.loaded() {
            policies[index as usize].source = Some(policy.place.to_string());
        }
        let sets = compiled.policies.iter().flat_map(|policy| &policy.include);
        let sets: BTreeMap<_, _> = sets.map(|set| (&set.name, set)).collect();
        Self {
            policies,
            included: named(sets.values().flat_map(|set| &set.rules)),
        }
    }

    /// For a table that came without names. Its policies that are `known` get theirs.
    pub fn of_unnamed(table: &[u64], known: &Self) -> Self {
        let list = table.get(table.word(header::POLICIES) as usize..);
        // The list has no length, but the automaton comes right after it.
        let words =
            (list.into_iter().flatten()).take_while(|&&word| word != 0 && word & STATE == 0);
        let policy = |(index, &word): (u32, &u64)| {
            let id = word as u32;
            let unnamed = || PolicyNames {
                id,
                name: format!("(inherited-{index})"),
                source: Some("an earlier guard".into()),
                ..PolicyNames::default()
            };
            PolicyNames {
                audited: table.word(header::AUDITED + index / 64) >> (index % 64) & 1 != 0,
                ..known.with_id(id).cloned().unwrap_or_else(unnamed)
            }
        };
        Self {
            policies: (0..).zip(words).map(policy).collect(),
            included: known.included.clone(),
        }
    }

    pub fn at(&self, index: u32) -> Option<&PolicyNames> {
        self.policies.get(index as usize)
    }

    pub fn with_id(&self, id: u32) -> Option<&PolicyNames> {
        self.policies.iter().find(|policy| policy.id == id)
    }

    pub fn rule(&self, policy_id: u32, rule_id: u32) -> Option<&RuleNames> {
        let own = self.with_id(policy_id)?.rules.get(&rule_id);
        own.or_else(|| self.included.get(&rule_id))
    }

    /// The operator's policies, with their indexes.
    pub fn loaded(&self) -> impl Iterator<Item = (u32, &PolicyNames)> {
        (0..)
            .zip(&self.policies)
            .filter(|(_, policy)| policy.source.is_some())
    }
}

impl PolicyNames {
    fn of(policy: &Policy, keys_of: KeysOf) -> Self {
        let mut cgroups = (policy.workloads.iter()).filter_map(|selector| match selector {
            Selector::Cgroup(pattern) => Some(pattern.to_string()),
            _ => None,
        });
        Self {
            id: tables::policy_id(policy),
            name: policy.name.clone(),
            audited: policy.mode == Mode::Audit,
            source: None,
            rules: named(&policy.rules),
            marks: (policy.workloads.iter().flat_map(keys_of))
                .map(|(key, name)| (key, name.to_owned()))
                .collect(),
            cgroup: cgroups.next().filter(|_| cgroups.next().is_none()),
        }
    }

    pub fn mode(&self) -> Mode {
        if self.audited {
            Mode::Audit
        } else {
            Mode::Enforce
        }
    }

    /// What this policy calls the workload of a process with these marks.
    pub fn workload(&self, marks: &Marks, uid: Option<u32>) -> Option<String> {
        let facts = marks.facts.iter().rev().map(|mark| mark & !SOFT);
        // An agent's commands go by its name, and not by the variable that it gives them.
        let (variables, others): (Vec<_>, Vec<_>) = facts.partition(|&key| is_variable_key(key));
        let mut keys = others.into_iter().chain(variables).chain(uid.map(user_key));
        let marked = keys.find_map(|key| self.marks.get(&key));
        marked.or(self.cgroup.as_ref()).cloned()
    }
}

fn named<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Rules {
    let entry = |rule: &Rule| {
        let (name, message) = (rule.name.clone(), rule.message.clone());
        (tables::rule_id(rule), RuleNames { name, message })
    };
    rules.into_iter().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::Options;

    fn compile(names_and_modes: &[(&str, &str)]) -> Compiled {
        let documents = names_and_modes.iter().map(|(name, mode)| {
            format!(
                "---\napiVersion: readguard.dev/v1alpha1\nkind: ReadPolicy\nmetadata: {{name: {name}}}\n\
                 spec: {{mode: {mode}, workloads: [tag: agent], include: [baseline], taskEnv: T}}\n"
            )
        });
        let loaded = crate::parse("p.yaml", &documents.collect::<String>()).unwrap();
        tables::compile(&loaded.policies, &Options::default()).unwrap()
    }

    #[test]
    fn a_table_without_names_is_listed_whole_and_in_its_own_modes() {
        let table = compile(&[("gone", "audit"), ("kept", "enforce")]);
        let known = Catalog::of(&compile(&[("kept", "audit")]), |_| Vec::new());
        let catalog = Catalog::of_unnamed(&table.words, &known);
        let listed = (catalog.loaded()).map(|(index, it)| (index, it.name.as_str(), it.mode()));
        assert_eq!(
            listed.collect::<Vec<_>>(),
            [
                (1, "(inherited-1)", Mode::Audit),
                (2, "kept", Mode::Enforce)
            ]
        );
        let gone = &table.policies[1];
        let rule = &gone.include[0].rules[0];
        let found = catalog.rule(tables::policy_id(gone), tables::rule_id(rule));
        assert_eq!(found.unwrap().name, rule.name);
    }
}
