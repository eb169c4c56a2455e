//! What the guard keeps of a pod or a container.

use guard_common::matcher::keys::{container_key, pod_key};
use guard_policy::model::Labels;

/// The label that gives a container, a pod or a namespace its tag.
pub const TAG_LABEL: &str = "readguard.dev/tag";

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    /// A pod's UID, or a container's full id.
    pub id: String,
    pub name: String,
    pub labels: Labels,
    /// A name that stays the same from run to run, such as a Deployment's or a Compose service's.
    pub owner: String,
    /// The runtime class or OCI runtime, where one is named.
    pub runtime: Option<String>,
    pub running: bool,
    pub kind: WorkloadKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WorkloadKind {
    Pod(PodDetails),
    Container { image: String },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodDetails {
    pub namespace: String,
    /// Set for a static pod, whose cgroup the kubelet names after this hash and not after the UID.
    pub config_hash: Option<String>,
    pub containers: Vec<PodContainer>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodContainer {
    pub name: String,
    /// The key of its id, which the API server shows only once the container has started.
    pub key: Option<u64>,
}

impl Workload {
    /// The key that the kernel derives from this workload's cgroup.
    pub fn key(&self) -> Option<u64> {
        match &self.kind {
            WorkloadKind::Pod(pod) => {
                pod_key(pod.config_hash.as_ref().unwrap_or(&self.id).as_bytes())
            }
            WorkloadKind::Container { .. } => container_key(self.id.as_bytes()),
        }
    }

    pub(crate) fn pod(&self) -> Option<&PodDetails> {
        match &self.kind {
            WorkloadKind::Pod(pod) => Some(pod),
            WorkloadKind::Container { .. } => None,
        }
    }

    /// `kubectl describe` looks for a static pod's Events under its hash.
    pub fn pod_ref(&self) -> Option<PodRef> {
        Some(PodRef {
            namespace: self.pod()?.namespace.clone(),
            name: self.name.clone(),
            uid: self.config_hash().unwrap_or(&self.id).to_owned(),
        })
    }

    pub(crate) fn config_hash(&self) -> Option<&str> {
        self.pod()?.config_hash.as_deref()
    }

    /// `namespace/name` for a pod, and the name alone for a container.
    pub fn full_name(&self) -> String {
        match self.pod() {
            Some(pod) => format!("{}/{}", pod.namespace, self.name),
            None => self.name.clone(),
        }
    }
}

/// Names a pod, so that a Kubernetes Event can be attached to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}
