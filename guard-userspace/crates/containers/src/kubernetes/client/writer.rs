//! Everything that a guard writes to the cluster. None of it holds up enforcement.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};
use tracing::{debug, info, warn};

use super::{
    LAST_VALID, NODES, POLICIES, UNLOADED,
    api::Api,
    namespaced,
    objects::Node,
    refusal,
    watch::{LONGEST_RETRY, Query},
};
use crate::{
    kubernetes::{GuardPod, Notice, Report, policies::Verdict},
    workloads::{link::Backoff, model::PodRef},
};

const CONFLICT: u16 = 409;
/// With its copy, a longer spec could take the object past etcd's limit.
const MAX_KEPT_SPEC_BYTES: usize = 256 << 10;
/// The longest that a verdict waits for another guard to write it.
const TURN: Duration = Duration::from_secs(2);
/// In this much time, the number of guards whose turn has come grows e-fold.
const TURN_SPREAD: Duration = Duration::from_millis(200);

/// The channel is unbounded, but notices are rate-limited and all else is merged on arrival.
pub fn start(
    api: Api,
    identity: GuardPod,
    hurry: watch::Sender<()>,
) -> mpsc::UnboundedSender<Report> {
    let (sender, mut requests) = mpsc::unbounded_channel();
    let (verdicts, unloaded) = (watch::Sender::default(), watch::Sender::default());
    tokio::spawn(report(api.clone(), verdicts.subscribe()));
    tokio::spawn(annotate(api.clone(), identity.pod, unloaded.subscribe()));
    tokio::spawn(async move {
        while let Some(request) = requests.recv().await {
            let (api, node) = (api.clone(), identity.node.clone());
            match request {
                Report::Warning(notice) => _ = tokio::spawn(post(api, node, notice)),
                Report::RemoveTaint(key) => _ = tokio::spawn(remove_taint(api, node, key)),
                Report::UnknownPod => hurry.send_replace(()),
                Report::Verdicts(pending) => _ = verdicts.send_replace(pending),
                Report::Unloaded(state) => _ = unloaded.send_replace(state),
            }
        }
    });
    sender
}

fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

/// Tries until it works, and logs only the first failure.
async fn persist<F: Future<Output = anyhow::Result<()>>>(
    task: &str,
    mut attempt: impl FnMut() -> F,
) {
    let (mut backoff, mut logged) = (Backoff::up_to(LONGEST_RETRY), false);
    while let Err(error) = attempt().await {
        if !logged && refusal::status_of(&error) != Some(CONFLICT) {
            warn!(
                "cannot {task}: {}; retrying",
                guard_text::printable(&refusal::explain(&error))
            );
            logged = true;
        }
        refusal::heed(&error).await;
        backoff.wait().await;
    }
}

async fn post(api: Api, node: String, notice: Notice) {
    let (
        PodRef {
            namespace,
            name,
            uid,
        },
        time,
    ) = (&notice.pod, now());
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": "readguard-"},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid},
        "type": "Warning",
        "reason": notice.reason,
        "message": notice.message,
        "source": {"component": "readguard", "host": node},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    });
    if let Err(error) = api.create(&namespaced(namespace, "events"), &event).await {
        let cause = refusal::explain(&error);
        warn!(
            "cannot post an Event on {namespace}/{name}: {}",
            guard_text::printable(&cause)
        );
    }
}

async fn annotate(api: Api, pod: PodRef, mut unloaded: watch::Receiver<bool>) {
    let pods = namespaced(&pod.namespace, "pods");
    while unloaded.changed().await.is_ok() {
        persist("annotate the guard's pod", || async {
            let value = unloaded.borrow().then_some("true");
            let patch = json!({"metadata": {"annotations": {UNLOADED: value}}});
            // The right to patch a pod itself would let one node change another's image.
            api.merge_status(&pods, &pod.name, &patch).await
        })
        .await;
    }
}

async fn remove_taint(api: Api, node: String, key: String) {
    persist("remove the start-up taint", || async {
        let (mut nodes, _) = api.list::<Node>(&Query::named(NODES, &node)).await?;
        let Node { metadata, spec } = nodes.pop().context("the node is not registered")?;
        let kept: Vec<&Value> = spec
            .taints
            .iter()
            .filter(|taint| taint["key"] != key)
            .collect();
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

/// Few guards draw an early turn, however many there are, so the first one's
/// write usually reaches the others before theirs comes.
fn turn(draw: f64) -> Duration {
    TURN.saturating_sub(TURN_SPREAD.mul_f64(-draw.max(f64::MIN_POSITIVE).ln()))
}

async fn report(api: Api, mut verdicts: watch::Receiver<Vec<Verdict>>) {
    while verdicts
        .wait_for(|pending| !pending.is_empty())
        .await
        .is_ok()
    {
        sleep(turn(fastrand::f64())).await;
        persist("write a ReadPolicy's status", || {
            write_verdicts(&api, &verdicts)
        })
        .await;
        if verdicts.changed().await.is_err() {
            return;
        }
    }
}

async fn write_verdicts(api: &Api, verdicts: &watch::Receiver<Vec<Verdict>>) -> anyhow::Result<()> {
    let names: Vec<_> = verdicts
        .borrow()
        .iter()
        .map(|verdict| verdict.name.clone())
        .collect();
    for name in names {
        // Look again each time: another guard may have got there first.
        let pending = verdicts
            .borrow()
            .iter()
            .find(|verdict| verdict.name == name)
            .map(status);
        let Some(patch) = pending else { continue };
        match api.merge_status(POLICIES, &name, &patch).await {
            Err(error) if refusal::status_of(&error) == Some(CONFLICT) => {
                debug!("{name} changed meanwhile")
            }
            outcome => outcome?,
        }
    }
    Ok(())
}

fn status(verdict: &Verdict) -> Value {
    let (status, reason) = match verdict.problem {
        None => ("True", "Accepted"),
        Some(_) => ("False", "Invalid"),
    };
    let mut patch = json!({
        "metadata": {"resourceVersion": verdict.resource_version},
        "status": {"observedGeneration": verdict.generation, "conditions": [{
            "type": "Valid",
            "status": status,
            "reason": reason,
            "message": verdict.problem.as_deref().unwrap_or_default(),
            "observedGeneration": verdict.generation,
            "lastTransitionTime": verdict.since.clone().unwrap_or_else(now),
        }]},
    });
    if let Some(spec) = &verdict.valid_spec {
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
            let turns: Vec<_> = (0..5000).map(|_| turn(random.f64())).collect();
            let seen = *turns.iter().min().unwrap() + Duration::from_millis(100);
            turns.iter().filter(|&&turn| turn < seen).count()
        };
        assert!((100..250).contains(&(0..100).map(writers).sum::<usize>()));
        assert_eq!([turn(0.0), turn(1.0)], [Duration::ZERO, TURN]);
    }
}
