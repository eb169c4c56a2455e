//! A validated policy.

use std::{collections::BTreeMap, fmt, sync::Arc};

use guard_common::{
    abi::record::flag,
    limits::{decision::Blocking, verdict::Kind},
};

pub use crate::caps::Limits;
use crate::pattern::{CgroupPattern, Pattern};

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
    /// The [`Meter`](guard_common::matcher::identity::Meter) bits that its caps need.
    pub fn meters(&self) -> u64 {
        let included = self.include.iter().flat_map(|set| &set.rules);
        let caps =
            (included.chain(&self.rules)).filter(|rule| matches!(rule.action, Action::Cap(_)));
        (caps.flat_map(|rule| &rule.paths)).fold(0, |all, pattern| all | pattern.meters())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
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
    pub manner: Manner,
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

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Cap(_) => "cap",
        }
    }

    /// Its limits as the kernel has them, where a denial is a limit of zero.
    pub fn limits(self) -> impl Iterator<Item = (Kind, u64)> {
        let caps = match self {
            Self::Cap(limits) => limits,
            _ => Limits::default(),
        };
        let denial = (self == Self::Deny).then_some((Kind::Deny, 0));
        denial.into_iter().chain(caps.iter())
    }

    /// The action that has just these [`limits`](Self::limits).
    pub fn with_limits(limits: impl IntoIterator<Item = (Kind, u64)>) -> Self {
        let limits: Vec<_> = limits.into_iter().collect();
        match limits[..] {
            [] => Self::Allow,
            _ if limits.contains(&(Kind::Deny, 0)) => Self::Deny,
            _ => Self::Cap(limits.into_iter().collect()),
        }
    }
}

/// When and how a rule acts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Manner {
    pub when: Option<When>,
    /// It is allowed the file.
    pub except: Option<Program>,
    pub mode: Mode,
    pub kill: bool,
    pub quiet: bool,
}

impl Manner {
    pub fn applies(self, blocking: Blocking) -> bool {
        match self.when {
            None => true,
            Some(When::Blocking) => blocking != Blocking::No,
            Some(When::BlockingRead) => blocking == Blocking::Read,
        }
    }

    /// Whether a later rule for the same files would be left with nothing to decide.
    pub fn hides(self, later: Self) -> bool {
        (self.when.is_none() || self.when == later.when)
            && (self.mode == Mode::Enforce || later.mode == Mode::Audit)
    }

    /// The [`flag`]s of its entries in a table.
    pub fn flags(self) -> u32 {
        let only_if = |is_set: bool, flag: u32| if is_set { flag } else { 0 };
        only_if(self.mode == Mode::Audit, flag::AUDITED_RULE)
            | only_if(self.kill, flag::KILL)
            | only_if(self.quiet, flag::QUIET)
            | self.except.map_or(0, Program::flags)
    }
}

/// A thread's name, as the kernel keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Program([u8; 16]);

impl Program {
    pub fn new(name: &[u8]) -> Self {
        Self(std::array::from_fn(|at| name.get(at).copied().unwrap_or(0)))
    }

    pub fn flags(self) -> u32 {
        flag::program(bytemuck::cast(self.0))
    }
}

impl fmt::Display for Program {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&guard_text::terminated(&self.0).unwrap_or_default())
    }
}

/// Confines a denial to descriptors that are read-only, and were opened without `O_NONBLOCK` or lack it now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Blocking,
    /// Such a descriptor may still be opened, as for an `ioctl`.
    BlockingRead,
}

impl When {
    pub fn name(self) -> &'static str {
        match self {
            Self::Blocking => "blocking",
            Self::BlockingRead => "blockingRead",
        }
    }
}

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    Tag(String),
    /// Written as `cgroup`, or as `unit`.
    Cgroup(CgroupPattern),
    /// A name as invoked, or an absolute path. No wildcards.
    Executable(String),
    /// `NAME`, or `NAME=value`.
    Env(String),
    /// A name, or an id in digits.
    User(String),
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

impl Place {
    /// What the name of a file inside the binary starts with.
    pub const BUILT_IN: &str = "<built-in>";

    pub fn is_built_in(&self) -> bool {
        self.file.starts_with(Self::BUILT_IN)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}
