//! From the model back to the written shape.

use guard_common::limits::verdict::Kind;
use guard_error::Failure;

use super::{Container, Expression, Metadata, Pod, ReadPolicy, Rule, Selector, Size, Spec, User};
use crate::{
    API_VERSION, KIND, caps, model,
    model::{Mode, Operator, When},
};

/// A policy as it is sent to another run, which may be of another version.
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
            metadata: Metadata {
                name: policy.name.clone(),
            },
            spec: Spec {
                mode: policy.mode.name(),
                workloads: policy.workloads.iter().map(Selector::from).collect(),
                exclude: policy.exclude.iter().map(Selector::from).collect(),
                node_selector: policy.node_selector.clone(),
                task_env: policy.task_env.clone(),
                rules: policy.rules.iter().map(Rule::from).collect(),
                include: policy.include.iter().map(|set| set.name.clone()).collect(),
            },
        }
    }
}

impl From<&model::Selector> for Selector {
    fn from(selector: &model::Selector) -> Self {
        let mut written = Self::default();
        match selector.clone() {
            model::Selector::Tag(tag) => written.tag = Some(tag),
            model::Selector::Cgroup(unit) if unit.is_unit() => {
                written.unit = Some(unit.to_string())
            }
            model::Selector::Env(variable) => written.env = Some(variable),
            model::Selector::User(user) => {
                written.user = Some(user.parse().map_or(User::Name(user), User::Id))
            }
            model::Selector::Cgroup(pattern) => written.cgroup = Some(pattern.to_string()),
            model::Selector::Executable(name) => written.executable = Some(name),
            model::Selector::Container(model::ContainerSelector {
                name,
                image,
                labels,
            }) => {
                written.container = Some(Container {
                    name,
                    image,
                    labels,
                });
            }
            model::Selector::Pod(pod) => {
                written.pod = Some(Pod {
                    namespaces: pod.namespaces,
                    match_labels: pod.match_labels,
                    match_expressions: pod
                        .match_expressions
                        .into_iter()
                        .map(Expression::from)
                        .collect(),
                });
            }
        }
        written
    }
}

impl From<model::LabelExpression> for Expression {
    fn from(
        model::LabelExpression {
            key,
            operator,
            values,
        }: model::LabelExpression,
    ) -> Self {
        let operator = match operator {
            Operator::In => "In",
            Operator::NotIn => "NotIn",
            Operator::Exists => "Exists",
            Operator::DoesNotExist => "DoesNotExist",
        };
        Self {
            key,
            operator,
            values,
        }
    }
}

impl From<&model::Rule> for Rule {
    fn from(rule: &model::Rule) -> Self {
        let spell = |wanted| {
            let (kind, limit) = rule.action.limits().find(|limit| limit.0 == wanted)?;
            Some(caps::spell(kind, limit))
        };
        let manner = rule.manner;
        Self {
            name: rule.name.clone(),
            paths: rule.paths.iter().map(ToString::to_string).collect(),
            action: rule.action.name(),
            max_bytes: spell(Kind::Bytes).map(Size),
            max_sequential: spell(Kind::Sequential).map(Size),
            max_retained: spell(Kind::Retained).map(Size),
            max_walked: spell(Kind::Walked).map(Size),
            max_memory_share: spell(Kind::Memory),
            max_disk_share: spell(Kind::Disk),
            max_discarded: spell(Kind::Discarded).map(Size),
            when: manner.when.map(When::name),
            except: manner.except.map(|it| it.to_string()),
            kill: manner.kill.then_some(true),
            quiet: manner.quiet.then_some(true),
            mode: (manner.mode == Mode::Audit).then(|| manner.mode.name()),
            message: rule.message.clone(),
        }
    }
}
