//! The few fields that the guard reads. The rest of an object is never stored.

use guard_policy::model::Labels;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::LAST_VALID;
use crate::kubernetes::{
    messages::Switches,
    policies::{Condition, PolicyObject},
};

pub trait Object: Clone + DeserializeOwned {
    fn metadata(&self) -> &Metadata;
}

macro_rules! objects {
    ($($kind:ty),*) => {$(
        impl Object for $kind {
            fn metadata(&self) -> &Metadata {
                &self.metadata
            }
        }
    )*};
}

objects!(Named, ConfigMap, ReadPolicy, RuntimeClass, super::pod::Pod);

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<String>,
    pub deletion_timestamp: Option<String>,
    pub labels: Labels,
    pub annotations: Annotations,
    pub owner_references: Vec<Owner>,
}

#[derive(Clone, Default, Deserialize)]
pub struct Annotations {
    /// On the API's copy of a static pod: the hash that the kubelet uses as its UID.
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<String>,
    #[serde(rename = "readguard.dev/unloaded")]
    pub unloaded: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub controller: bool,
}

/// Any object, for its metadata alone.
#[derive(Clone, Deserialize)]
pub struct Named {
    pub metadata: Metadata,
}

#[derive(Deserialize)]
pub struct Node {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: NodeSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub taints: Vec<Value>,
}

#[derive(Clone, Deserialize)]
pub struct RuntimeClass {
    metadata: Metadata,
    #[serde(default)]
    pub handler: String,
}

#[derive(Clone, Deserialize)]
pub struct ConfigMap {
    metadata: Metadata,
    #[serde(default)]
    data: Labels,
}

impl ConfigMap {
    pub fn control(&self) -> Switches {
        let is_on = |key| {
            (self.data.get(key)).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
        };
        Switches {
            paused: is_on("paused"),
            unload: is_on("unload"),
        }
    }
}

/// `spec` and `status` stay untyped, so that no one object can spoil a list.
#[derive(Clone, Deserialize)]
pub struct ReadPolicy {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl From<ReadPolicy> for PolicyObject {
    fn from(
        ReadPolicy {
            metadata,
            spec,
            status,
        }: ReadPolicy,
    ) -> Self {
        Self {
            name: metadata.name,
            uid: metadata.uid,
            created: metadata.creation_timestamp.unwrap_or_default(),
            generation: metadata.generation,
            resource_version: metadata.resource_version,
            spec: spec.to_string(),
            last_valid_spec: status[LAST_VALID].as_str().map(str::to_owned),
            condition: (status["conditions"].as_array().into_iter().flatten())
                .find(|condition| condition["type"] == "Valid")
                .map(|condition| Condition {
                    valid: condition["status"] == "True",
                    generation: condition["observedGeneration"].as_i64().unwrap_or_default(),
                    since: condition["lastTransitionTime"].as_str().map(str::to_owned),
                }),
        }
    }
}
