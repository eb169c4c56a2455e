//! Everything that a guard writes to the cluster. None of it holds up enforcement.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use hyper::StatusCode;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};
use tracing::{debug, info, warn};

use super::{
    api::{Api, ListQuery, MAX_RETRY_DELAY},
    error,
    names::{LAST_VALID, NODES, POLICIES, UNLOADED, namespaced},
    objects::ApiNode,
};
use crate::{
    kubernetes::{ClusterRequest, GuardPod, PodWarning, policies::StatusPatch},
    workloads::{model::PodRef, source::Backoff},
};

/// A copy of a longer spec in the status could take the object past etcd's size limit.
const MAX_KEPT_SPEC_BYTES: usize = 256 << 10;
/// The longest that a guard waits for another to write a status first.
const MAX_STATUS_DELAY: Duration = Duration::from_secs(2);
/// In this much time, the number of guards whose delay is over grows by a factor of e.
const STATUS_DELAY_SCALE: Duration = Duration::from_millis(200);

/// The channel is unbounded, but warnings are rate-limited, and all else is merged as it arrives.
pub fn start(
    api: Api,
    identity: GuardPod,
    relist: watch::Sender<()>,
) -> mpsc::UnboundedSender<ClusterRequest> {
    let (sender, mut requests) = mpsc::unbounded_channel();
    let (patches, unloaded) = (watch::Sender::default(), watch::Sender::default());
    tokio::spawn(keep_statuses_written(api.clone(), patches.subscribe()));
    tokio::spawn(annotate(api.clone(), identity.pod, unloaded.subscribe()));
    tokio::spawn(async move {
        while let Some(request) = requests.recv().await {
            let (api, node) = (api.clone(), identity.node.clone());
            match request {
                ClusterRequest::Warning(warning) => {
                    _ = tokio::spawn(post_event(api, node, warning))
                }
                ClusterRequest::RemoveTaint(key) => _ = tokio::spawn(remove_taint(api, node, key)),
                ClusterRequest::UnknownPod => relist.send_replace(()),
                ClusterRequest::StatusPatches(pending) => _ = patches.send_replace(pending),
                ClusterRequest::Unloaded(state) => _ = unloaded.send_replace(state),
            }
        }
    });
    sender
}

fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

/// Tries until it works, and logs only the first failure.
async fn retry<F: Future<Output = anyhow::Result<()>>>(task: &str, mut attempt: impl FnMut() -> F) {
    let (mut backoff, mut logged) = (Backoff::up_to(MAX_RETRY_DELAY), false);
    while let Err(error) = attempt().await {
        if !logged && !error::has_status(&error, StatusCode::CONFLICT) {
            warn!("cannot {task}: {}; retrying", error::cause(&error));
            logged = true;
        }
        error::wait_retry_after(&error).await;
        backoff.wait().await;
    }
}

async fn post_event(api: Api, node: String, warning: PodWarning) {
    let (namespace, name, time) = (&warning.pod.namespace, &warning.pod.name, now());
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": "readguard-"},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": warning.pod.uid},
        "type": "Warning",
        "reason": warning.reason,
        "message": warning.message,
        "source": {"component": "readguard", "host": node},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    });
    if let Err(error) = api.create(&namespaced(namespace, "events"), &event).await {
        let cause = error::cause(&error);
        warn!("cannot post an Event on {namespace}/{name}: {cause}");
    }
}

async fn annotate(api: Api, pod: PodRef, mut unloaded: watch::Receiver<bool>) {
    let pods = namespaced(&pod.namespace, "pods");
    while unloaded.changed().await.is_ok() {
        retry("annotate the guard's pod", || async {
            let value = unloaded.borrow().then_some("true");
            let patch = json!({"metadata": {"annotations": {UNLOADED: value}}});
            // It goes through `status`, since the right to patch pods would let a node change any guard's image.
            api.merge_status(&pods, &pod.name, &patch).await
        })
        .await;
    }
}

async fn remove_taint(api: Api, node: String, key: String) {
    retry("remove the start-up taint", || async {
        let found = api.find(ListQuery::named(NODES, &node)).await?;
        let ApiNode { metadata, spec, .. } = found.context("the node is not registered")?;
        let kept = Vec::from_iter(spec.taints.iter().filter(|taint| taint["key"] != key));
        if kept.len() < spec.taints.len() {
            let patch = json!({
                "metadata": {"resourceVersion": metadata.resource_version},
                "spec": {"taints": kept},
            });
            api.merge(NODES, &node, &patch).await?;
            info!("removed the taint {key} from {node}");
        }
        Ok(())
    })
    .await;
}

/// Every guard wants to write the same status. Short delays are exponentially rare, so however many
/// guards there are, the first write usually reaches the others before their delays end.
fn status_delay(draw: f64) -> Duration {
    MAX_STATUS_DELAY.saturating_sub(STATUS_DELAY_SCALE.mul_f64(-draw.max(f64::MIN_POSITIVE).ln()))
}

async fn keep_statuses_written(api: Api, mut patches: watch::Receiver<Vec<StatusPatch>>) {
    while patches
        .wait_for(|pending| !pending.is_empty())
        .await
        .is_ok()
    {
        sleep(status_delay(fastrand::f64())).await;
        retry("write a ReadPolicy's status", || {
            write_statuses(&api, &patches)
        })
        .await;
        if patches.changed().await.is_err() {
            return;
        }
    }
}

async fn write_statuses(
    api: &Api,
    patches: &watch::Receiver<Vec<StatusPatch>>,
) -> anyhow::Result<()> {
    let names = Vec::from_iter(patches.borrow().iter().map(|it| it.name.clone()));
    for name in names {
        // Look again each time: another guard may have got there first.
        let pending = (patches.borrow().iter().find(|it| it.name == name)).map(patch_body);
        let Some(patch) = pending else { continue };
        match api.merge_status(POLICIES, &name, &patch).await {
            Err(error) if error::has_status(&error, StatusCode::CONFLICT) => {
                debug!("{name} changed meanwhile")
            }
            outcome => outcome?,
        }
    }
    Ok(())
}

fn patch_body(wanted: &StatusPatch) -> Value {
    let (status, reason) = match wanted.problem {
        None => ("True", "Accepted"),
        Some(_) => ("False", "Invalid"),
    };
    let mut patch = json!({
        "metadata": {"resourceVersion": wanted.resource_version},
        "status": {"observedGeneration": wanted.generation, "conditions": [{
            "type": "Valid",
            "status": status,
            "reason": reason,
            "message": wanted.problem.as_deref().unwrap_or_default(),
            "observedGeneration": wanted.generation,
            "lastTransitionTime": wanted.since.clone().unwrap_or_else(now),
        }]},
    });
    if let Some(spec) = &wanted.valid_spec {
        patch["status"][LAST_VALID] = (spec.len() <= MAX_KEPT_SPEC_BYTES)
            .then_some(spec.as_str())
            .into();
    }
    patch
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_5000_guards_about_two_write() {
        let mut random = fastrand::Rng::with_seed(4);
        let writers = |_| {
            let delays: Vec<_> = (0..5000).map(|_| status_delay(random.f64())).collect();
            let seen = *delays.iter().min().unwrap() + Duration::from_millis(100);
            delays.iter().filter(|&&delay| delay < seen).count()
        };
        assert!((100..250).contains(&(0..100).map(writers).sum::<usize>()));
        assert_eq!(
            [status_delay(0.0), status_delay(1.0)],
            [Duration::ZERO, MAX_STATUS_DELAY]
        );
    }
}
