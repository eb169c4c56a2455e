//! Kubernetes objects, cut down to the few fields that the guard reads. The rest is never stored.

use guard_policy::model::Labels;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use super::names::LAST_VALID;
use crate::kubernetes::{
    messages::Switches,
    policies::{PolicyObject, ValidCondition},
};

/// Any object. By default only its metadata is kept.
#[derive(Clone, Deserialize)]
pub struct ApiObject<Spec = IgnoredAny, Status = IgnoredAny> {
    pub metadata: ObjectMeta,
    /// In its place, a ConfigMap has `data`, and a RuntimeClass has `handler`.
    #[serde(default, alias = "data", alias = "handler")]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

pub type ApiNode = ApiObject<NodeSpec>;
/// Untyped, so that one malformed ReadPolicy cannot make a whole list fail to parse.
pub type ApiPolicy = ApiObject<Value, Value>;
pub type ConfigMap = ApiObject<Labels>;
pub type RuntimeClass = ApiObject<String>;

pub trait WatchedObject: Clone + DeserializeOwned + Send + 'static {
    fn metadata(&self) -> &ObjectMeta;
}

impl<Spec, Status> WatchedObject for ApiObject<Spec, Status>
where
    Self: Clone + DeserializeOwned + Send + 'static,
{
    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectMeta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<String>,
    pub deletion_timestamp: Option<String>,
    pub labels: Labels,
    pub annotations: Annotations,
    pub owner_references: Vec<OwnerReference>,
}

#[derive(Clone, Default, Deserialize)]
pub struct Annotations {
    /// On a mirror pod, which is the API server's copy of a static pod: the hash that the kubelet uses as its UID.
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<String>,
    #[serde(rename = "readguard.dev/unloaded")]
    pub unloaded: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct OwnerReference {
    pub kind: String,
    pub name: String,
    pub controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub taints: Vec<Value>,
}

impl ConfigMap {
    pub fn switches(&self) -> Switches {
        let is_on = |key| {
            (self.spec.get(key)).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
        };
        Switches {
            paused: is_on("paused"),
            unload: is_on("unload"),
        }
    }
}

impl From<ApiPolicy> for PolicyObject {
    fn from(object: ApiPolicy) -> Self {
        let (metadata, status) = (object.metadata, object.status);
        Self {
            name: metadata.name,
            uid: metadata.uid,
            created: metadata.creation_timestamp.unwrap_or_default(),
            generation: metadata.generation,
            resource_version: metadata.resource_version,
            spec: object.spec.to_string(),
            last_valid_spec: status[LAST_VALID].as_str().map(str::to_owned),
            condition: (status["conditions"].as_array().into_iter().flatten())
                .find(|condition| condition["type"] == "Valid")
                .map(|condition| ValidCondition {
                    valid: condition["status"] == "True",
                    generation: condition["observedGeneration"].as_i64().unwrap_or_default(),
                    since: condition["lastTransitionTime"].as_str().map(str::to_owned),
                }),
        }
    }
}
