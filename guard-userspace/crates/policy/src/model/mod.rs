//! A validated policy. Only the parser makes one from text.

mod process_rule;
mod selector;

use std::{fmt, sync::Arc};

use guard_common::{
    limits::{access::Blocking, usage::Kind},
    matcher::{flag, selection::Selection},
};

pub use self::{
    process_rule::{Condition, ProcessRule},
    selector::{ContainerSelector, LabelExpression, Labels, Operator, PodSelector, Selector},
};
pub use crate::caps::Limits;
use crate::pattern::Pattern;

pub const API_VERSION: &str = "readguard.dev/v1alpha1";
pub const KIND: &str = "ReadPolicy";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub name: String,
    pub mode: Mode,
    /// Empty when the key was left out, which only `exec --policy` accepts.
    pub workloads: Vec<Selector>,
    pub exclude: Vec<Selector>,
    pub node_selector: Labels,
    pub task_env: Option<String>,
    pub rules: Vec<Rule>,
    pub process_rules: Vec<ProcessRule>,
    pub include: Vec<Arc<RuleSet>>,
    pub place: SourcePlace,
}

impl Policy {
    /// Whether its `rules` can refuse a read, or only report one. `None` if it does neither.
    pub fn effect(&self) -> Option<Mode> {
        let included = self.include.iter().flat_map(|set| &set.rules);
        let restricting =
            (self.rules.iter().chain(included)).filter(|it| it.action != Action::Allow);
        let rule = restricting.min_by_key(|it| it.options.mode != Mode::Enforce)?;
        Some(if self.mode == Mode::Audit {
            Mode::Audit
        } else {
            rule.options.mode
        })
    }

    /// The read counters that its caps need, one bit each.
    pub fn read_counters(&self) -> u64 {
        let included = self.include.iter().flat_map(|set| &set.rules);
        (included.chain(&self.rules)).fold(0, |all, rule| all | rule.read_counters())
    }

    /// Each selector, with what a match does: it includes or excludes the policy at `index` in a table.
    pub fn selections(&self, index: u32) -> impl Iterator<Item = (&Selector, Selection)> {
        let (mut included, mut excluded) = (Selection::default(), Selection::default());
        included.include.insert(index);
        excluded.exclude.insert(index);
        let workloads = self.workloads.iter().map(move |it| (it, included));
        workloads.chain(self.exclude.iter().map(move |it| (it, excluded)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Enforce,
    Audit,
}

impl Mode {
    pub(crate) const ALL: [Self; 2] = [Self::Enforce, Self::Audit];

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
    pub process_rules: Vec<ProcessRule>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: String,
    pub paths: Vec<Pattern>,
    pub action: Action,
    pub options: RuleOptions,
    /// Why the files are dangerous, and what to do instead.
    pub message: Option<String>,
    pub place: SourcePlace,
}

impl Rule {
    pub(crate) fn read_counters(&self) -> u64 {
        match self.action {
            Action::Cap(_) => (self.paths.iter()).fold(0, |all, it| all | it.read_counters()),
            _ => 0,
        }
    }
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

    /// The keys of a rule that would have no effect with this action.
    pub(crate) fn refused_keys(self) -> &'static [&'static str] {
        match self {
            Self::Allow => &["when", "except", "kill", "quiet"],
            Self::Deny => &[],
            Self::Cap(_) => &["when", "except"],
        }
    }

    /// Its limits as the table stores them, where a denial is a limit of zero.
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
pub struct RuleOptions {
    pub when: Option<When>,
    /// A program that the denial does not apply to.
    pub except: Option<ProgramName>,
    pub mode: Mode,
    pub kill: bool,
    pub quiet: bool,
}

impl RuleOptions {
    pub(crate) fn applies(self, blocking: Blocking) -> bool {
        match self.when {
            None => true,
            Some(When::Blocking) => blocking != Blocking::No,
            Some(When::BlockingRead) => blocking == Blocking::Read,
        }
    }

    /// Whether a rule with these options always decides before a `later` one for the same files.
    pub fn shadows(self, later: Self) -> bool {
        (self.when.is_none() || self.when == later.when)
            && (self.mode == Mode::Enforce || later.mode == Mode::Audit)
    }

    /// The [`flag`]s of the rule's entries in a table.
    pub(crate) fn flags(self) -> u32 {
        let only_if = |is_set: bool, flag: u32| if is_set { flag } else { 0 };
        only_if(self.mode == Mode::Audit, flag::AUDITED_RULE)
            | only_if(self.kill, flag::KILL)
            | only_if(self.quiet, flag::QUIET)
            | self.except.map_or(0, ProgramName::flags)
    }
}

/// A thread's `comm`, padded with zeros as the kernel stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProgramName([u8; 16]);

impl ProgramName {
    pub fn new(name: &[u8]) -> Self {
        Self(std::array::from_fn(|at| name.get(at).copied().unwrap_or(0)))
    }

    pub fn flags(self) -> u32 {
        flag::program(bytemuck::cast(self.0))
    }
}

impl fmt::Display for ProgramName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&guard_text::decode_c_str(&self.0).unwrap_or_default())
    }
}

/// Limits a denial to read-only descriptors that lack `O_NONBLOCK` now, or did when they were opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Blocking,
    /// Only reads are denied. The open succeeds, so that `ioctl` works.
    BlockingRead,
}

impl When {
    pub(crate) const ALL: [Self; 2] = [Self::Blocking, Self::BlockingRead];

    pub fn name(self) -> &'static str {
        match self {
            Self::Blocking => "blocking",
            Self::BlockingRead => "blockingRead",
        }
    }
}

/// The file and line where a policy or a rule was written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourcePlace {
    pub file: Arc<str>,
    pub line: usize,
}

impl SourcePlace {
    /// The prefix of the names of policy files that are compiled into the binary.
    pub(crate) const BUILT_IN: &str = "<built-in>";

    pub fn is_built_in(&self) -> bool {
        self.file.starts_with(Self::BUILT_IN)
    }
}

impl fmt::Display for SourcePlace {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}
