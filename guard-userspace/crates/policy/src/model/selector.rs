//! The ways to select processes. The structs are also part of the written format, so their doc
//! comments become descriptions in the JSON Schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::pattern::CgroupPattern;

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

/// Docker or Podman containers. Every part that is given must match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("minProperties" = 1))]
pub struct ContainerSelector {
    /// The container's name; `*` and `?` are wildcards.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub name: Option<String>,
    /// The image's name; `*` and `?` are wildcards.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub image: Option<String>,
    /// Labels that the container must have.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    #[schemars(extend("minProperties" = 1))]
    pub labels: Labels,
}

/// Kubernetes pods. Every part that is given must match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("minProperties" = 1))]
pub struct PodSelector {
    /// The pod must be in one of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1))]
    pub namespaces: Vec<String>,
    /// Labels that the pod must have.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub match_labels: Labels,
    /// Conditions on the pod's labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<LabelExpression>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LabelExpression {
    pub key: String,
    #[schemars(with = "String", extend("enum" = Operator::NAMES.map(|it| it.0)))]
    pub operator: Operator,
    /// For `In` and `NotIn`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Operator {
    pub(crate) const NAMES: [(&str, Self); 4] = [
        ("In", Self::In),
        ("NotIn", Self::NotIn),
        ("Exists", Self::Exists),
        ("DoesNotExist", Self::DoesNotExist),
    ];
}
