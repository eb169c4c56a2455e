//! Names the pod and container behind an event, from its cgroup's path.

use guard_common::matcher::keys::container_key;
use guard_events::model::{ContainerInfo, Event, PodInfo};

use super::{
    WorkloadRegistry,
    model::{PodDetails, PodRef, Workload},
};

/// The length of a container id, in hexadecimal digits.
const ID_DIGITS: usize = 64;

impl WorkloadRegistry {
    /// Where known workloads nest, the innermost is named.
    pub fn describe(&self, event: &mut Event) {
        let Some(cgroup) = &event.cgroup else { return };
        let mut enclosing_pod = None;
        for name in cgroup.split('/') {
            let Some(key) = container_key(name.as_bytes()) else {
                continue;
            };
            let Some(workload) = self.known(key) else {
                if let Some(container) = enclosing_pod
                    .take()
                    .and_then(|pod| container_in(pod, name, key))
                {
                    event.container = Some(container);
                }
                continue;
            };
            event.workload = Some(workload.owner.clone());
            enclosing_pod = workload.pod();
            match enclosing_pod {
                Some(pod) => {
                    event.container = None;
                    event.pod = Some(PodInfo {
                        namespace: pod.namespace.clone(),
                        name: workload.name.clone(),
                        uid: workload.id.clone(),
                    });
                }
                None => {
                    event.container = Some(ContainerInfo {
                        id: workload.id.clone(),
                        name: Some(workload.name.clone()),
                    });
                }
            }
        }
    }

    /// The pod that [`describe`](Self::describe) has named, to attach a Kubernetes Event to.
    pub fn pod_of(&self, event: &Event) -> Option<PodRef> {
        let uid = &event.pod.as_ref()?.uid;
        let mut known = (event.cgroup.as_ref()?.split('/'))
            .filter_map(|name| self.known(container_key(name.as_bytes())?));
        known.find(|workload| workload.id == *uid)?.pod_ref()
    }

    /// The innermost of these pods and containers that is known.
    pub fn name_of(&self, keys: &[u64]) -> Option<String> {
        let known = keys.iter().rev().find_map(|&key| self.known(key));
        known.map(Workload::full_name)
    }

    fn known(&self, key: u64) -> Option<&Workload> {
        let remembered = || self.gone.iter().find(|(gone, _)| *gone == key);
        (self.entries.get(&key).map(|entry| &entry.workload))
            .or_else(|| remembered().map(|(_, workload)| workload))
    }
}

/// A container's first reads come before the API server shows its id. Its name is then known only
/// if it is the pod's only container.
fn container_in(pod: &PodDetails, cgroup: &str, key: u64) -> Option<ContainerInfo> {
    let id = (cgroup.split(|letter: char| !letter.is_ascii_hexdigit()))
        .find(|digits| digits.len() == ID_DIGITS)?;
    let container = match pod.containers.as_slice() {
        [only] => Some(only),
        several => several.iter().find(|container| container.key == Some(key)),
    };
    Some(ContainerInfo {
        id: id.to_owned(),
        name: container.map(|container| container.name.clone()),
    })
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::workloads::{
        fixtures::*,
        model::{PodContainer, WorkloadKind},
    };

    fn describe(registry: &WorkloadRegistry, cgroup: String) -> Event {
        let mut event = Event {
            cgroup: Some(cgroup),
            ..Event::default()
        };
        registry.describe(&mut event);
        event
    }

    #[test]
    fn a_pod_is_named_under_every_layout_and_after_it_is_gone() {
        let (mut registry, agent) = (WorkloadRegistry::default(), pod(1, "agents", &[]));
        registry.insert(agent.clone());
        registry.mark_deleted(&agent, Instant::now());
        registry.sweep(|_| false, Instant::now() + Duration::from_secs(60));
        let (uid, id, node) = (uid(1), container(7, &[]).id, container(8, &[]).id);
        let slice = format!("kubepods-pod{}.slice", uid.replace('-', "_"));
        for cgroup in [
            format!("/kubepods/besteffort/pod{uid}/{id}"),
            format!("/kubepods.slice/{slice}/cri-containerd-{id}.scope"),
            format!("/kubepods.slice/{slice}/crio-{id}.scope/container"),
            format!("/docker-{node}.scope/kubelet.slice/kubelet-{slice}/cri-containerd-{id}.scope"),
            format!("/kubepods/pod{uid}/{id}/docker/{node}"),
        ] {
            let event = describe(&registry, cgroup);
            let (pod, container) = (event.pod.unwrap(), event.container.unwrap());
            assert_eq!(
                [&pod.namespace, &pod.name, &pod.uid],
                ["agents", "sandbox-1", &uid]
            );
            assert_eq!(
                (&container.id, container.name.unwrap()),
                (&id, "main".into())
            );
            assert_eq!(event.workload.unwrap(), "agents/sandbox");
        }
    }

    #[test]
    fn one_of_several_containers_is_never_guessed() {
        let (mut registry, mut agent) = (WorkloadRegistry::default(), pod(1, "agents", &[]));
        let (sidecar, unknown) = (container(7, &[]), container(8, &[]));
        if let WorkloadKind::Pod(pod) = &mut agent.kind {
            pod.containers.push(PodContainer {
                name: "sidecar".into(),
                key: sidecar.key(),
            });
        }
        registry.insert(agent);
        let name = |id| {
            describe(&registry, format!("/pod{}/{id}", uid(1)))
                .container
                .unwrap()
                .name
        };
        assert_eq!(name(&sidecar.id).unwrap(), "sidecar");
        assert_eq!(name(&unknown.id), None);
    }

    #[test]
    fn only_known_containers_are_named() {
        let (mut registry, known) = (WorkloadRegistry::default(), container(1, &[]));
        registry.insert(known.clone());
        let scope = |id| describe(&registry, format!("/system.slice/docker-{id}.scope"));
        assert_eq!(
            scope(&known.id).container.unwrap().name.unwrap(),
            "sandbox-1"
        );
        assert_eq!(scope(&known.id).workload.unwrap(), "demo/sandbox");
        let unknown = container(2, &[]);
        assert_eq!(scope(&unknown.id).container, None);
    }
}
