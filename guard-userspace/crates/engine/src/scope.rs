//! The policies of an `exec` that does not use the running guard's.

use guard_error::Failure;
use guard_linux::host;
use guard_policy::{
    document,
    model::{Policy, Selector},
    tables,
    tables::{Compiled, Options},
};

/// The policies that name a tag, or no tag at all, made to select nothing else.
#[derive(Clone)]
pub struct Scope {
    pub tag: String,
    pub compiled: Compiled,
}

impl Scope {
    pub fn new(policies: Vec<Policy>, tag: &str, audit: bool) -> Result<Self, Failure> {
        let own = Selector::Tag(tag.to_owned());
        let is_tag = |selector: &Selector| matches!(selector, Selector::Tag(_));
        let mut applying: Vec<_> = policies
            .into_iter()
            .filter(|policy| {
                policy.workloads.contains(&own) || !policy.workloads.iter().any(is_tag)
            })
            .filter(|policy| !policy.exclude.contains(&own))
            .collect();
        if applying.is_empty() {
            return Err(unselected_tag(tag));
        }
        for policy in &mut applying {
            policy.workloads = vec![own.clone()];
            drop_unknowable_exclusions(policy);
        }
        let options = Options {
            devices: guard_resolve::devices::inventory(),
            audit_all: audit,
            ..Options::default()
        };
        Ok(Self {
            tag: tag.to_owned(),
            compiled: tables::compile(&applying, &options)?,
        })
    }

    pub fn built_in(tag: &str, audit: bool) -> anyhow::Result<Self> {
        Ok(Self::new(
            guard_policy::builtin::DEFAULT.parse()?.policies,
            tag,
            audit,
        )?)
    }

    /// In their effective modes.
    pub fn policies(&self) -> Vec<Policy> {
        self.compiled.loaded().map(|(_, it)| it.clone()).collect()
    }

    /// Adds the policies of the run around this one.
    pub fn within(self, outer: Vec<Policy>) -> Result<Self, Failure> {
        let mut policies = self.policies();
        let own = policies.len();
        for mut policy in outer {
            policy.workloads = vec![Selector::Tag(self.tag.clone())];
            let document = document::to_json(&policy);
            if policies.iter().all(|it| document::to_json(it) != document) {
                while policies.iter().any(|it| it.name == policy.name) {
                    policy.name.insert_str(0, "outer-");
                }
                policies.push(policy);
            }
        }
        match policies.len() == own {
            true => Ok(self),
            false => Self::new(policies, &self.tag, false),
        }
    }
}

/// Only the running guard follows other runs, variables, users, containers and pods.
fn drop_unknowable_exclusions(policy: &mut Policy) {
    let unknowable = |selector: &Selector| match selector {
        Selector::Executable(_) => None,
        Selector::Cgroup(_) => host::check_cgroup_v2().err().map(|_| "cgroup"),
        Selector::Tag(_) => Some("tag"),
        Selector::Env(_) => Some("env"),
        Selector::User(_) => Some("user"),
        Selector::Container(_) => Some("container"),
        Selector::Pod(_) => Some("pod"),
    };
    let mut kinds: Vec<_> = policy.exclude.iter().filter_map(unknowable).collect();
    kinds.sort_unstable();
    kinds.dedup();
    if !kinds.is_empty() {
        tracing::warn!(
            "{}: `exclude` by {} has no effect on this run, so policy `{}` may refuse more here than under `readguard run`",
            policy.place,
            kinds.join(" or "),
            policy.name
        );
    }
    policy
        .exclude
        .retain(|selector| unknowable(selector).is_none());
}

pub fn unselected_tag(tag: &str) -> Failure {
    Failure::new(
        "exec.unknown-tag",
        format_args!("no policy selects the tag `{tag}`, so nothing would be guarded"),
        format_args!("add `- tag: {tag}` to a policy's `workloads`, or give another `--tag`"),
    )
}
