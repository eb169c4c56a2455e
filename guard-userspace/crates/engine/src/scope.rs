//! The policies of a stand-alone run: one that does not use the running guard.

use guard_error::Failure;
use guard_linux::host;
use guard_policy::{
    document,
    model::{Mode, Policy, Selector},
    tables,
    tables::{CompileOptions, Compiled},
};

/// The policies that select the run's tag or name no tag, rewritten to select only that tag.
#[derive(Clone)]
pub struct Scope {
    pub tag: String,
    pub compiled: Compiled,
}

impl Scope {
    pub fn new(mut policies: Vec<Policy>, tag: &str, audit: bool) -> Result<Self, Failure> {
        let own = Selector::Tag(tag.to_owned());
        policies.retain(|it| Self::takes(it, tag));
        if policies.is_empty() {
            return Err(unselected_tag(tag));
        }
        for policy in &mut policies {
            policy.workloads = vec![own.clone()];
            drop_unsupported_exclusions(policy);
        }
        let options = CompileOptions {
            devices: guard_resolve::devices::inventory(),
            audit_all: audit,
            ..CompileOptions::default()
        };
        Ok(Self {
            tag: tag.to_owned(),
            compiled: tables::compile(&policies, &options)?,
        })
    }

    /// For a run under the running guard: the process rules that the guard has sent, which may be none.
    /// Also names the policies that are left out, since the run could not spare what they exclude.
    pub fn of_process_rules(
        documents: &[String],
        tag: &str,
        audit: bool,
    ) -> Result<(Self, Vec<String>), Failure> {
        let can_follow = |it: &Policy| it.exclude.iter().all(|it| unsupported(it).is_none());
        let policies = document::from_json(documents)?.into_iter();
        let (policies, left_out): (Vec<_>, Vec<_>) = policies.partition(can_follow);
        let options = CompileOptions {
            audit_all: audit,
            ..CompileOptions::default()
        };
        let scope = Self {
            tag: tag.to_owned(),
            compiled: tables::compile(&policies, &options)?,
        };
        Ok((scope, left_out.into_iter().map(|it| it.name).collect()))
    }

    /// What the guard sends of one policy to a run with this tag, if that has process rules for it.
    pub fn process_rules_of(policy: &Policy, tag: &str, is_paused: bool) -> Option<String> {
        let own = Selector::Tag(tag.to_owned());
        policy.workloads.contains(&own).then_some(())?;
        let part = Policy {
            name: policy.name.clone(),
            mode: if is_paused { Mode::Audit } else { policy.mode },
            workloads: vec![own],
            exclude: policy.exclude.clone(),
            task_env: policy.task_env.clone(),
            process_rules: policy.process_rules_in_effect().collect(),
            ..Policy::default()
        };
        (!part.process_rules.is_empty()).then(|| document::to_json(&part))
    }

    /// Whether the policy applies to a run with this tag.
    pub fn takes(policy: &Policy, tag: &str) -> bool {
        let own = Selector::Tag(tag.to_owned());
        let names_a_tag = (policy.workloads.iter()).any(|it| matches!(it, Selector::Tag(_)));
        (policy.workloads.contains(&own) || !names_a_tag) && !policy.exclude.contains(&own)
    }

    pub fn built_in(tag: &str, audit: bool) -> anyhow::Result<Self> {
        let policies = guard_policy::builtin::DEFAULT.parse()?.policies;
        Ok(Self::new(policies, tag, audit)?)
    }

    /// Each has its effective mode, which is audit in a dry run.
    pub fn policies(&self) -> Vec<Policy> {
        self.compiled.loaded().map(|(_, it)| it.clone()).collect()
    }

    /// Adds the policies of the outer run, except those that this one has too.
    pub fn with_outer(self, outer: Vec<Policy>) -> Result<Self, Failure> {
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

/// Only the running guard keeps track of other tags, variables, users, containers and pods.
fn unsupported(exclusion: &Selector) -> Option<&'static str> {
    match exclusion {
        Selector::Executable(_) => None,
        Selector::Cgroup(_) => host::require_cgroup_v2().is_err().then_some("cgroup"),
        Selector::Tag(_) => Some("tag"),
        Selector::Env(_) => Some("env"),
        Selector::User(_) => Some("user"),
        Selector::Container(_) => Some("container"),
        Selector::Pod(_) => Some("pod"),
    }
}

fn drop_unsupported_exclusions(policy: &mut Policy) {
    let mut kinds: Vec<_> = policy.exclude.iter().filter_map(unsupported).collect();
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
    policy.exclude.retain(|it| unsupported(it).is_none());
}

pub fn unselected_tag(tag: &str) -> Failure {
    Failure::new(
        "exec.unknown-tag",
        format_args!("no policy selects the tag `{tag}`, so nothing would be guarded"),
        format_args!("add `- tag: {tag}` to a policy's `workloads`, or give another `--tag`"),
    )
}

/// For a change of policies that a running engine cannot follow.
pub fn needs_restart(cause: &str) -> Failure {
    Failure::new("exec.needs-restart", cause, "start the command again")
}
