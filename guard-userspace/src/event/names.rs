//! Turns the ids in a record back into names.

use std::collections::HashMap;

use guard_common::subject::{Marks, SOFT};

use crate::policy::{
    marks,
    model::{Policy, Selector},
    tables,
};

/// The names of the policies in force, and of those before them, whose
/// records may still be in the ring.
#[derive(Default)]
pub struct Names {
    current: HashMap<u32, PolicyNames>,
    previous: HashMap<u32, PolicyNames>,
}

pub struct PolicyNames {
    pub name: String,
    rules: HashMap<u32, RuleNames>,
    marks: HashMap<u64, String>,
    /// The policy's cgroup pattern, when it has just one.
    cgroup: Option<String>,
}

pub struct RuleNames {
    pub name: String,
    pub message: Option<String>,
}

impl Names {
    pub fn learn(&mut self, policies: &[Policy]) {
        let learnt = policies
            .iter()
            .map(|policy| (tables::policy_id(policy), PolicyNames::of(policy)));
        self.previous = std::mem::replace(&mut self.current, learnt.collect());
    }

    pub fn find(&self, policy_id: u32, rule_id: u32) -> Option<(&PolicyNames, &RuleNames)> {
        [&self.current, &self.previous]
            .into_iter()
            .find_map(|policies| {
                let policy = policies.get(&policy_id)?;
                Some((policy, policy.rules.get(&rule_id)?))
            })
    }
}

impl PolicyNames {
    fn of(policy: &Policy) -> Self {
        let included = policy.include.iter().flat_map(|set| &set.rules);
        let rules = included.chain(&policy.rules).map(|rule| {
            let names = RuleNames {
                name: rule.name.clone(),
                message: rule.message.clone(),
            };
            (tables::rule_id(rule), names)
        });
        let mut cgroups = policy
            .workloads
            .iter()
            .filter_map(|selector| match selector {
                Selector::Cgroup(pattern) => Some(pattern.to_string()),
                _ => None,
            });
        Self {
            name: policy.name.clone(),
            rules: rules.collect(),
            marks: policy
                .workloads
                .iter()
                .flat_map(marks::keys)
                .map(|(key, name)| (key, name.to_owned()))
                .collect(),
            cgroup: cgroups.next().filter(|_| cgroups.next().is_none()),
        }
    }

    /// What this policy calls the workload of a process with these marks.
    pub fn workload(&self, marks: &Marks) -> Option<String> {
        let marked = marks
            .facts
            .iter()
            .rev()
            .find_map(|mark| self.marks.get(&(mark & !SOFT)));
        marked.or(self.cgroup.as_ref()).cloned()
    }
}
