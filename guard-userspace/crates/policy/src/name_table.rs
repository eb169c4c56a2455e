//! The names of the policies and rules behind a table's ids. They are pinned as JSON beside the
//! table, so that a new guard can name the policies that an earlier one put in force.

use std::collections::BTreeMap;

use guard_common::matcher::{
    keys::{is_variable_key, user_key},
    lookup::PolicyTable,
    marks::{AUDIT_ONLY, Marks},
    table::{STATE, header},
};
use serde::{Deserialize, Serialize};

use crate::{
    model::{Mode, Policy, Rule, Selector},
    tables,
    tables::Compiled,
};

/// Gives the keys that a selector stands for on the host, each with the selector's text.
type KeysOf = fn(&Selector) -> Vec<(u64, &str)>;
type RulesById = BTreeMap<u32, RuleNames>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NameTable {
    /// By their index in the table.
    policies: Vec<PolicyNames>,
    /// The rules of the built-in sets, which many policies share.
    included: RulesById,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PolicyNames {
    id: u32,
    pub name: String,
    audited: bool,
    /// The file and line that it came from; `None` for the guard's own.
    pub source: Option<String>,
    rules: RulesById,
    /// The text of each `workloads` selector, by its key.
    marks: BTreeMap<u64, String>,
    /// The policy's cgroup pattern, when it has just one.
    cgroup: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleNames {
    pub name: String,
    pub message: Option<String>,
}

impl NameTable {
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

    /// For a table that was pinned without names. A policy whose id is in `known` gets its name there.
    pub fn of_unnamed(table: &[u64], known: &Self) -> Self {
        let list = table.get(table.word(header::POLICIES) as usize..);
        // The list stores no length. It ends at the automaton, whose first word is a state or 0.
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

    /// The workload's name in events: the text of the selector that matched a process with these marks.
    pub fn workload(&self, marks: &Marks, uid: Option<u32>) -> Option<String> {
        let facts = marks.keys.iter().rev().map(|mark| mark & !AUDIT_ONLY);
        // Variables come last, so that an agent's commands are named after the agent's program.
        let (variables, others): (Vec<_>, Vec<_>) = facts.partition(|&key| is_variable_key(key));
        let mut keys = others.into_iter().chain(variables).chain(uid.map(user_key));
        let marked = keys.find_map(|key| self.marks.get(&key));
        marked.or(self.cgroup.as_ref()).cloned()
    }
}

fn named<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> RulesById {
    let entry = |rule: &Rule| {
        let (name, message) = (rule.name.clone(), rule.message.clone());
        (tables::rule_id(rule), RuleNames { name, message })
    };
    rules.into_iter().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::CompileOptions;

    fn compile(names_and_modes: &[(&str, &str)]) -> Compiled {
        let documents = names_and_modes.iter().map(|(name, mode)| {
            format!(
                "---\napiVersion: readguard.dev/v1alpha1\nkind: ReadPolicy\nmetadata: {{name: {name}}}\n\
                 spec: {{mode: {mode}, workloads: [tag: agent], include: [baseline], taskEnv: T}}\n"
            )
        });
        let loaded = crate::parse("p.yaml", &documents.collect::<String>()).unwrap();
        tables::compile(&loaded.policies, &CompileOptions::default()).unwrap()
    }

    #[test]
    fn a_table_without_names_is_listed_whole_and_in_its_own_modes() {
        let table = compile(&[("gone", "audit"), ("kept", "enforce")]);
        let known = NameTable::of(&compile(&[("kept", "audit")]), |_| Vec::new());
        let name_table = NameTable::of_unnamed(&table.words, &known);
        let listed = (name_table.loaded()).map(|(index, it)| (index, it.name.as_str(), it.mode()));
        assert_eq!(
            listed.collect::<Vec<_>>(),
            [
                (1, "(inherited-1)", Mode::Audit),
                (2, "kept", Mode::Enforce)
            ]
        );
        let gone = &table.policies[1];
        let rule = &gone.include[0].rules[0];
        let found = name_table.rule(tables::policy_id(gone), tables::rule_id(rule));
        assert_eq!(found.unwrap().name, rule.name);
    }
}
