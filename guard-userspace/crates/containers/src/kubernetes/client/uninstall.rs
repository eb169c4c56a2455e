//! Helm's uninstall hook: asks every guard to unload its eBPF programs, and waits until each has.

use std::time::Duration;

use guard_error::Failure;
use hyper::StatusCode;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::{
    api::{Api, ListQuery},
    error,
    names::{CONTROL, namespaced},
    pod::ApiPod,
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const CLEAN_UP: &str = "apply the clean-up manifest, or run `readguard unload` on those nodes";

/// `selector` picks the guards' pods in `namespace`.
pub async fn unload_everywhere(
    namespace: &str,
    selector: &str,
    limit: Duration,
) -> Result<(), Failure> {
    unload(&Api::infer().await?, namespace, selector, limit).await
}

pub(super) async fn unload(
    api: &Api,
    namespace: &str,
    selector: &str,
    limit: Duration,
) -> Result<(), Failure> {
    let guards = ListQuery::all(&namespaced(namespace, "pods")).labels(selector);
    let mut failure = unreachable("it did not answer");
    let wait = async {
        let mut asked = false;
        loop {
            match poll(api, namespace, &guards, &mut asked).await {
                // Even a pod that is not running counts: its predecessor's programs may be pinned.
                Ok(pods) if pods.iter().all(has_unloaded) => return pods.len(),
                Ok(pods) => {
                    let nodes = nodes(pods.iter().filter(|pod| !has_unloaded(pod)));
                    let cause = format_args!("the guards on these nodes did not answer: {nodes}");
                    failure = Failure::new("kubernetes.unload-timeout", cause, CLEAN_UP);
                }
                Err(error) => {
                    failure = unreachable(&error::cause(&error));
                    error::wait_retry_after(&error).await;
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    let Ok(count) = timeout(limit, wait).await else {
        return Err(failure);
    };
    info!("all {count} guards have unloaded");
    Ok(())
}

async fn poll(
    api: &Api,
    namespace: &str,
    guards: &ListQuery,
    asked: &mut bool,
) -> anyhow::Result<Vec<ApiPod>> {
    if !*asked {
        let maps = namespaced(namespace, "configmaps");
        let control = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": CONTROL},
            "data": {"unload": "true"},
        });
        match api.merge(&maps, CONTROL, &control).await {
            Err(error) if error::has_status(&error, StatusCode::NOT_FOUND) => {
                api.create(&maps, &control).await?
            }
            outcome => outcome?,
        }
        *asked = true;
    }
    Ok(api.list(guards).await?.0)
}

fn has_unloaded(pod: &ApiPod) -> bool {
    pod.metadata.annotations.unloaded.as_deref() == Some("true")
}

/// A pod that has no node yet goes by its own name.
fn nodes<'a>(pods: impl IntoIterator<Item = &'a ApiPod>) -> String {
    let name = |pod: &'a ApiPod| match pod.spec.node_name.as_str() {
        "" => pod.metadata.name.as_str(),
        node => node,
    };
    let mut names: Vec<_> = pods.into_iter().map(name).collect();
    names.sort_unstable();
    names.join(", ")
}

fn unreachable(cause: &str) -> Failure {
    Failure::new(
        "kubernetes.unreachable",
        format_args!("cannot ask the guards to unload through the API server: {cause}"),
        "check the Job's service account and roles, or apply the clean-up manifest",
    )
}
