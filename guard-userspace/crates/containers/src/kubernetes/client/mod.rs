//! Follows this node's part of a cluster, and reports back to it.
//!
//! Each guard stands alone: there is no controller, lease or leader.

mod api;
mod objects;
mod owner;
mod placement;
mod pod;
mod refusal;
#[cfg(test)]
mod tests;
mod uninstall;
mod watch;
mod writer;

use std::sync::Arc;

use guard_error::Failure;
use tokio::sync::{
    mpsc,
    watch::{Receiver, Sender},
};

use self::{
    api::Api,
    objects::{ConfigMap, Named, ReadPolicy, RuntimeClass},
    pod::Pod,
    watch::{Change, Query, follow, mirror},
};
pub use self::{owner::look_up_owner, uninstall::unload_everywhere};
use super::{GuardPod, Report, Update};
use crate::workloads::{Update as News, WorkloadSource, link::Link, model::TAG_LABEL};

const CONTROL: &str = "readguard-control";
const PAUSE: &str = "readguard-pause";
/// On a guard's own pod, once nothing of it is left in the kernel.
const UNLOADED: &str = "readguard.dev/unloaded";
/// In a ReadPolicy's status: what a guard that starts during a bad edit puts in force.
const LAST_VALID: &str = "lastValidSpec";
const POLICIES: &str = "/apis/readguard.dev/v1alpha1/readpolicies";
const NODES: &str = "/api/v1/nodes";
/// Finished pods pile up on a node, and a list would carry each one whole.
const NOT_ENDED: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// Starts the watches, and returns the way to write to the cluster.
pub async fn start(
    identity: &GuardPod,
    updates: &mpsc::Sender<Update>,
) -> Result<mpsc::UnboundedSender<Report>, Failure> {
    let api = Api::infer().await?;
    let hurry = watch_all(&api, identity, updates);
    Ok(writer::start(api, identity.clone(), hurry))
}

fn namespaced(namespace: &str, resource: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/{resource}")
}

/// Returns the way to hurry the watches.
fn watch_all(api: &Api, identity: &GuardPod, updates: &mpsc::Sender<Update>) -> Sender<()> {
    let hurry = Sender::default();
    let link = |source| (Link::new(source, updates), hurry.subscribe());

    let pods =
        Query::all("/api/v1/pods").fields(format!("spec.nodeName={},{NOT_ENDED}", identity.node));
    tokio::spawn(follow(
        api.clone(),
        pods,
        link(WorkloadSource::Pods),
        pod_update,
    ));

    let namespaces = Query::all("/api/v1/namespaces")
        .labels(TAG_LABEL)
        .metadata_only();
    let tags = mirror(
        |namespace: Named| namespace.metadata.labels.get(TAG_LABEL).cloned(),
        |tags| News::NamespaceTags(tags.clone()).into(),
    );
    tokio::spawn(follow(
        api.clone(),
        namespaces,
        link(WorkloadSource::Namespaces),
        tags,
    ));

    // Labels outlive a Node that is deleted, or `nodeSelector` policies would lapse.
    let node = Query::named(NODES, &identity.node).metadata_only();
    let labels = |change: Change<Named>| match change {
        Change::Listed(mut nodes) => Some(Update::NodeLabels(nodes.pop()?.metadata.labels)),
        Change::Applied(node) => Some(Update::NodeLabels(node.metadata.labels)),
        Change::Deleted(_) => None,
    };
    tokio::spawn(follow(
        api.clone(),
        node,
        link(WorkloadSource::Node),
        labels,
    ));

    let policies = mirror(
        |policy: ReadPolicy| Some(Arc::new(policy.into())),
        |policies| Update::Policies(policies.values().cloned().collect()),
    );
    tokio::spawn(follow(
        api.clone(),
        Query::all(POLICIES),
        link(WorkloadSource::Policies),
        policies,
    ));

    let classes = Query::all("/apis/node.k8s.io/v1/runtimeclasses");
    let handlers = mirror(
        |class: RuntimeClass| Some(class.handler),
        |handlers| News::RuntimeHandlers(handlers.clone()).into(),
    );
    tokio::spawn(follow(
        api.clone(),
        classes,
        link(WorkloadSource::RuntimeClasses),
        handlers,
    ));

    let control = Query::named(&namespaced(&identity.pod.namespace, "configmaps"), CONTROL);
    let switches = mirror(
        |map: ConfigMap| Some(map.control()),
        |maps| Update::Switches(maps.get(CONTROL).copied()),
    );
    tokio::spawn(follow(
        api.clone(),
        control,
        link(WorkloadSource::Control),
        switches,
    ));

    let pause = link(WorkloadSource::Pause);
    tokio::spawn(watch_pause(api.clone(), &identity.pod.namespace, pause));
    hurry
}

fn watch_pause(
    api: Api,
    namespace: &str,
    link: (Link<Update>, Receiver<()>),
) -> impl Future<Output = ()> + use<> {
    let query = Query::named(&namespaced(namespace, "configmaps"), PAUSE).metadata_only();
    let exists = mirror(
        |_: Named| Some(()),
        |maps| Update::Pause(maps.contains_key(PAUSE)),
    );
    follow(api, query, link, exists)
}

fn pod_update(change: Change<Pod>) -> Option<Update> {
    Some(Update::Workloads(match change {
        Change::Listed(pods) => News::Listed(
            WorkloadSource::Pods,
            pods.into_iter().map(Into::into).collect(),
        ),
        Change::Applied(pod) => News::Changed(pod.into()),
        Change::Deleted(pod) => News::Departed(pod.into()),
    }))
}
