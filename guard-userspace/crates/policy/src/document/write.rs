//! Converts the model back to the written shape.

use guard_common::limits::usage::Kind;
use guard_error::Failure;

use super::{
    MetadataDocument, ProcessRuleDocument, ReadPolicy, RuleDocument, SelectorDocument, SizeValue,
    SpecDocument, UserValue,
};
use crate::{
    caps, model,
    model::{API_VERSION, KIND, Mode, When},
    size,
};

/// A policy as it is sent to another run. That may be another version of readguard, so
/// the public format is used.
pub fn to_json(policy: &model::Policy) -> String {
    guard_text::json(&ReadPolicy::from(policy))
}

pub fn from_json(documents: &[String]) -> Result<Vec<model::Policy>, Failure> {
    let mut policies = Vec::new();
    for document in documents {
        let loaded = crate::parse("<nested>", document).map_err(|errors| errors.summary())?;
        policies.extend(loaded.policies);
    }
    Ok(policies)
}

impl From<&model::Policy> for ReadPolicy {
    fn from(policy: &model::Policy) -> Self {
        Self {
            api_version: API_VERSION,
            kind: KIND,
            metadata: MetadataDocument {
                name: policy.name.clone(),
            },
            spec: SpecDocument {
                mode: policy.mode.name(),
                workloads: policy
                    .workloads
                    .iter()
                    .map(SelectorDocument::from)
                    .collect(),
                exclude: policy.exclude.iter().map(SelectorDocument::from).collect(),
                node_selector: policy.node_selector.clone(),
                task_env: policy.task_env.clone(),
                rules: policy.rules.iter().map(RuleDocument::from).collect(),
                process_rules: policy.process_rules.iter().map(Into::into).collect(),
                include: policy.include.iter().map(|set| set.name.clone()).collect(),
            },
        }
    }
}

impl From<&model::Selector> for SelectorDocument {
    fn from(selector: &model::Selector) -> Self {
        let mut written = Self::default();
        match selector.clone() {
            model::Selector::Tag(tag) => written.tag = Some(tag),
            model::Selector::Cgroup(unit) if unit.is_unit() => {
                written.unit = Some(unit.to_string())
            }
            model::Selector::Env(variable) => written.env = Some(variable),
            model::Selector::User(user) => {
                written.user = Some(user.parse().map_or(UserValue::Name(user), UserValue::Id))
            }
            model::Selector::Cgroup(pattern) => written.cgroup = Some(pattern.to_string()),
            model::Selector::Executable(name) => written.executable = Some(name),
            model::Selector::Container(container) => written.container = Some(container),
            model::Selector::Pod(pod) => written.pod = Some(pod),
        }
        written
    }
}

impl From<&model::Rule> for RuleDocument {
    fn from(rule: &model::Rule) -> Self {
        let limit = |wanted| {
            let (kind, value) = rule.action.limits().find(|it| it.0 == wanted)?;
            Some(caps::format(kind, value))
        };
        let options = rule.options;
        Self {
            name: rule.name.clone(),
            paths: rule.paths.iter().map(ToString::to_string).collect(),
            action: rule.action.name(),
            max_bytes: limit(Kind::Bytes).map(SizeValue),
            max_sequential: limit(Kind::Sequential).map(SizeValue),
            max_retained: limit(Kind::Retained).map(SizeValue),
            max_walked: limit(Kind::Walked).map(SizeValue),
            max_memory_share: limit(Kind::Memory),
            max_disk_share: limit(Kind::Disk),
            max_discarded: limit(Kind::Discarded).map(SizeValue),
            when: options.when.map(When::name),
            except: options.except.map(|it| it.to_string()),
            kill: options.kill.then_some(true),
            quiet: options.quiet.then_some(true),
            mode: (options.mode == Mode::Audit).then(|| options.mode.name()),
            message: rule.message.clone(),
        }
    }
}

impl From<&model::ProcessRule> for ProcessRuleDocument {
    fn from(rule: &model::ProcessRule) -> Self {
        Self {
            name: rule.condition.name(),
            enabled: (!rule.is_enabled).then_some(false),
            mode: (rule.mode == Mode::Audit).then(|| rule.mode.name()),
            after: (rule.after).map(|it| humantime::format_duration(it).to_string()),
            reserve: rule.reserve.map(|it| SizeValue(size::format(it))),
            message: rule.message.clone(),
        }
    }
}
