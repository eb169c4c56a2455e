//! Turns the API server's pod into a [`Workload`]. Its commands, environment and volumes are not read.

use guard_common::matcher::keys::container_key;
use serde::Deserialize;

use super::objects::ApiObject;
use crate::workloads::model::{PodContainer, PodDetails, Workload, WorkloadKind};

/// A CronJob names each Job after its time, in minutes since 1970.
const CRON_DIGITS: usize = 8;

pub type ApiPod = ApiObject<PodSpec, PodStatus>;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    runtime_class_name: Option<String>,
    containers: Vec<ContainerEntry>,
    init_containers: Vec<ContainerEntry>,
    ephemeral_containers: Vec<ContainerEntry>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    phase: String,
    container_statuses: Vec<ContainerEntry>,
    init_container_statuses: Vec<ContainerEntry>,
    ephemeral_container_statuses: Vec<ContainerEntry>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerEntry {
    name: String,
    /// As in `containerd://<id>`.
    #[serde(rename = "containerID")]
    id: String,
}

impl ApiPod {
    fn containers(&self) -> Vec<PodContainer> {
        let Self { spec, status, .. } = self;
        [
            (&spec.init_containers, &status.init_container_statuses),
            (&spec.containers, &status.container_statuses),
            (
                &spec.ephemeral_containers,
                &status.ephemeral_container_statuses,
            ),
        ]
        .into_iter()
        .flat_map(|(declared, started)| {
            declared.iter().map(|container| PodContainer {
                name: container.name.clone(),
                key: (started.iter())
                    .find(|status| status.name == container.name)
                    .and_then(|status| container_key(status.id.as_bytes())),
            })
        })
        .collect()
    }

    /// The Deployment or CronJob is read from the owner's name, which saves a request.
    fn owner(&self) -> &str {
        let metadata = &self.metadata;
        let Some(owner) = metadata.owner_references.iter().find(|it| it.controller) else {
            return &metadata.name;
        };
        let (stem, suffix) = owner.name.rsplit_once('-').unwrap_or_default();
        let hash = metadata.labels.get("pod-template-hash");
        match owner.kind.as_str() {
            "Node" => &metadata.name,
            "ReplicaSet" if hash.is_some_and(|hash| hash == suffix) => stem,
            "Job" if suffix.len() == CRON_DIGITS && suffix.parse::<u32>().is_ok() => stem,
            _ => &owner.name,
        }
    }
}

impl From<ApiPod> for Workload {
    fn from(pod: ApiPod) -> Self {
        Self {
            owner: format!("{}/{}", pod.metadata.namespace, pod.owner()),
            running: pod.status.phase == "Running",
            kind: WorkloadKind::Pod(PodDetails {
                containers: pod.containers(),
                namespace: pod.metadata.namespace,
                // The annotation `config.mirror` has the same value as `config.hash`, which any pod
                // could set to hide its cgroup.
                config_hash: pod.metadata.annotations.mirror,
            }),
            id: pod.metadata.uid,
            name: pod.metadata.name,
            labels: pod.metadata.labels,
            runtime: pod.spec.runtime_class_name,
        }
    }
}

#[cfg(test)]
mod tests {
    use guard_common::matcher::keys::pod_key;
    use serde_json::{Value, json};

    use super::*;

    const UID: &str = "0f3a6c1e-77b2-4d09-a8c5-91e04b7d2f66";
    const HASH: &str = "5d41402abc4b2a76b9719d911017c592";

    fn workload(pod: Value) -> Workload {
        serde_json::from_value::<ApiPod>(pod).unwrap().into()
    }

    #[test]
    fn the_owner_is_the_same_from_run_to_run() {
        for (kind, name, expected) in [
            ("ReplicaSet", "sandbox-5d9c7", "a/sandbox"),
            ("ReplicaSet", "by-hand", "a/by-hand"),
            ("Job", "nightly-29345678", "a/nightly"),
            ("Job", "task-17", "a/task-17"),
            ("StatefulSet", "db", "a/db"),
            ("Node", "n1", "a/pod"),
        ] {
            let pod = json!({"metadata": {
                "name": "pod", "namespace": "a", "labels": {"pod-template-hash": "5d9c7"},
                "ownerReferences": [{"kind": kind, "name": name, "controller": true}],
            }});
            assert_eq!(workload(pod).owner, expected);
        }
    }

    #[test]
    fn only_a_mirror_pod_goes_by_its_hash() {
        let key = |annotation: &str| {
            workload(json!({"metadata": {"uid": UID, "annotations": {annotation: HASH}}})).key()
        };
        assert_eq!(key("kubernetes.io/config.mirror"), pod_key(HASH.as_bytes()));
        assert_eq!(key("kubernetes.io/config.hash"), pod_key(UID.as_bytes()));
    }

    #[test]
    fn events_are_attached_to_a_mirror_pod_by_its_hash() {
        let uid = |annotations: Value| {
            let pod = workload(json!({"metadata": {"uid": UID, "annotations": annotations}}));
            pod.pod_ref().unwrap().uid
        };
        assert_eq!(uid(json!({"kubernetes.io/config.mirror": HASH})), HASH);
        assert_eq!(uid(json!({})), UID);
    }

    #[test]
    fn containers_of_every_kind_get_their_ids() {
        let id = HASH.repeat(2);
        let pod = workload(json!({
            "metadata": {},
            "spec": {
                "initContainers": [{"name": "init"}],
                "containers": [{"name": "main"}],
                "ephemeralContainers": [{"name": "debug"}],
            },
            "status": {"initContainerStatuses": [{"name": "init", "containerID": format!("containerd://{id}")}]},
        }));
        let containers = pod.pod().unwrap().containers.iter();
        let found: Vec<_> = containers.map(|one| (one.name.as_str(), one.key)).collect();
        assert_eq!(
            found,
            [
                ("init", container_key(id.as_bytes())),
                ("main", None),
                ("debug", None)
            ]
        );
    }
}
