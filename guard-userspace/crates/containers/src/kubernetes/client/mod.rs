//! Watches this node's part of a cluster, and writes back to it.
//!
//! Each guard stands alone: there is no controller, lease or leader.

mod api;
mod daemon_set;
mod error;
mod names;
mod objects;
mod pod;
#[cfg(test)]
mod tests;
mod uninstall;
mod watch;
mod writer;

use std::sync::Arc;

use guard_error::Failure;
use tokio::sync::mpsc;

use self::{
    api::{Api, ListQuery},
    names::{CONTROL, NAMESPACES, NODES, PAUSE, POLICIES, namespaced},
    objects::{ApiObject, ApiPolicy, ConfigMap, RuntimeClass},
    pod::ApiPod,
    watch::{WatchChange, Watches, cached},
};
pub use self::{daemon_set::look_up_daemon_set, uninstall::unload_everywhere};
use super::{ClusterRequest, ClusterUpdate, GuardPod};
use crate::workloads::{TAG_LABEL, WorkloadSource, WorkloadUpdate};

/// Finished pods pile up on a node, and a list would carry each one whole.
const NOT_ENDED: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// Starts the watches, and returns the channel through which to write to the cluster.
pub async fn start(
    identity: &GuardPod,
    updates: &mpsc::Sender<ClusterUpdate>,
) -> Result<mpsc::UnboundedSender<ClusterRequest>, Failure> {
    let watches = Watches::new(Api::infer().await?, updates);
    watch_all(&watches, identity);
    Ok(writer::start(watches.api, identity.clone(), watches.relist))
}

fn watch_all(watches: &Watches, own: &GuardPod) {
    let pods =
        ListQuery::all("/api/v1/pods").fields(format!("spec.nodeName={},{NOT_ENDED}", own.node));
    watches.spawn(WorkloadSource::Pods, pods, pod_update);

    let namespaces = ListQuery::all(NAMESPACES).labels(TAG_LABEL).metadata_only();
    let tags = cached(
        |namespace: ApiObject| namespace.metadata.labels.get(TAG_LABEL).cloned(),
        |tags| WorkloadUpdate::NamespaceTags(tags.clone()).into(),
    );
    watches.spawn(WorkloadSource::Namespaces, namespaces, tags);

    let node = ListQuery::named(NODES, &own.node).metadata_only();
    watches.spawn(WorkloadSource::Node, node, node_update);

    let policies = cached(
        |policy: ApiPolicy| Some(Arc::new(policy.into())),
        |policies| ClusterUpdate::Policies(policies.values().cloned().collect()),
    );
    watches.spawn(WorkloadSource::Policies, ListQuery::all(POLICIES), policies);

    let classes = ListQuery::all("/apis/node.k8s.io/v1/runtimeclasses");
    let handlers = cached(
        |class: RuntimeClass| Some(class.spec),
        |handlers| WorkloadUpdate::RuntimeHandlers(handlers.clone()).into(),
    );
    watches.spawn(WorkloadSource::RuntimeClasses, classes, handlers);

    let control = ListQuery::named(&namespaced(&own.pod.namespace, "configmaps"), CONTROL);
    let switches = cached(
        |map: ConfigMap| Some(map.switches()),
        |maps| ClusterUpdate::Switches(maps.get(CONTROL).copied()),
    );
    watches.spawn(WorkloadSource::Control, control, switches);

    watch_pause(watches, &own.pod.namespace);
}

fn watch_pause(watches: &Watches, namespace: &str) {
    let pause = ListQuery::named(&namespaced(namespace, "configmaps"), PAUSE).metadata_only();
    let exists = cached(
        |_: ApiObject| Some(()),
        |maps| ClusterUpdate::Pause(maps.contains_key(PAUSE)),
    );
    watches.spawn(WorkloadSource::Pause, pause, exists);
}

fn pod_update(change: WatchChange<ApiPod>) -> Option<ClusterUpdate> {
    Some(ClusterUpdate::Workloads(match change {
        WatchChange::Listed(pods) => WorkloadUpdate::Listed(
            WorkloadSource::Pods,
            pods.into_iter().map(Into::into).collect(),
        ),
        WatchChange::Applied(pod) => WorkloadUpdate::Changed(pod.into()),
        WatchChange::Deleted(pod) => WorkloadUpdate::Deleted(pod.into()),
    }))
}

/// The labels are kept when the Node is deleted, or `nodeSelector` policies would stop applying.
fn node_update(change: WatchChange<ApiObject>) -> Option<ClusterUpdate> {
    let node = match change {
        WatchChange::Listed(mut nodes) => nodes.pop()?,
        WatchChange::Applied(node) => node,
        WatchChange::Deleted(_) => return None,
    };
    Some(ClusterUpdate::NodeLabels(node.metadata.labels))
}
