//! A validated policy.

use std::{collections::BTreeMap, fmt, sync::Arc};

use super::pattern::{CgroupPattern, Pattern};

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub name: String,
    pub mode: Mode,
    /// Empty when the key was left out, which only `exec --policy` accepts.
    pub workloads: Vec<Selector>,
    pub exclude: Vec<Selector>,
    pub node_selector: Labels,
    pub task_env: Option<String>,
    pub rules: Vec<Rule>,
    pub include: Vec<Arc<RuleSet>>,
    pub place: Place,
}

impl Policy {
    /// The [`Meter`](guard_common::identity::Meter) bits that its caps need.
    pub fn meters(&self) -> u64 {
        let included = self.include.iter().flat_map(|set| &set.rules);
        let caps =
            (included.chain(&self.rules)).filter(|rule| matches!(rule.action, Action::Cap(_)));
        (caps.flat_map(|rule| &rule.paths)).fold(0, |all, pattern| all | pattern.meters())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Enforce,
    Audit,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Audit => "audit",
        }
    }
}

/// Built-in rules. Within a set the first match decides.
#[derive(Debug, PartialEq)]
pub struct RuleSet {
    pub name: String,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: String,
    pub paths: Vec<Pattern>,
    pub action: Action,
    /// Why the files are dangerous, and what to do instead.
    pub message: Option<String>,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allow,
    Deny,
    Cap(Limits),
}

/// In bytes. At least one is set, and each lies in `1..=i64::MAX`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub max_bytes: Option<u64>,
    pub max_sequential: Option<u64>,
    pub max_retained: Option<u64>,
}

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    Tag(String),
    Cgroup(CgroupPattern),
    /// A name as invoked, or an absolute path. No wildcards.
    Executable(String),
    Container(ContainerSelector),
    Pod(PodSelector),
}

/// Every part that is given must match. `name` and `image` are globs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerSelector {
    pub name: Option<String>,
    pub image: Option<String>,
    pub labels: Labels,
}

/// Every part that is given must match.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodSelector {
    pub namespaces: Vec<String>,
    pub match_labels: Labels,
    pub match_expressions: Vec<LabelExpression>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LabelExpression {
    pub key: String,
    pub operator: Operator,
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// Where something was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub file: Arc<str>,
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}
