//! Finds out whether the guard's own DaemonSet still exists, and still covers this node.

use hyper::StatusCode;
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};
use serde::Deserialize;
use serde_json::Value;

use super::{
    api::{Api, ListQuery},
    error,
    names::{NAMESPACES, NODES},
    objects::{ApiObject, ObjectMeta},
};
use crate::{
    kubernetes::{DaemonSetState, GuardPod},
    workloads::selectors::has_labels,
};

pub async fn look_up_daemon_set(own: &GuardPod, name: &str) -> DaemonSetState {
    match Api::infer().await {
        Ok(api) => look_up(&api, own, name).await,
        Err(_) => DaemonSetState::Unknown,
    }
}

pub(super) async fn look_up(api: &Api, own: &GuardPod, name: &str) -> DaemonSetState {
    let denials = [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN];
    match stays(api, own, name).await {
        Ok(true) => DaemonSetState::Stays,
        Ok(false) => DaemonSetState::Gone,
        Err(error) if denials.iter().any(|&it| error::has_status(&error, it)) => {
            DaemonSetState::Forbidden
        }
        Err(error) => {
            error::wait_retry_after(&error).await;
            DaemonSetState::Unknown
        }
    }
}

async fn stays(api: &Api, own: &GuardPod, name: &str) -> anyhow::Result<bool> {
    let find = |path, name| api.find::<ApiObject>(ListQuery::named(path, name).metadata_only());
    let is_alive = |object: &ObjectMeta| object.deletion_timestamp.is_none();
    let path = format!("/apis/apps/v1/namespaces/{}/daemonsets", own.pod.namespace);
    let found: Option<ApiObject<Value>> = api.find(ListQuery::named(&path, name)).await?;
    let Some(daemon_set) = found.filter(|it| is_alive(&it.metadata)) else {
        return Ok(false);
    };
    // When a namespace is deleted its pods go first, while the DaemonSet is still there.
    let namespace = find(NAMESPACES, &own.pod.namespace).await?;
    Ok(namespace.is_some_and(|it| is_alive(&it.metadata))
        && (find(NODES, &own.node).await?)
            .is_none_or(|node| covers(&daemon_set.spec, &node.metadata)))
}

/// Whether a DaemonSet's pods belong on a node, by its labels and name. Taints come and go, so they
/// are ignored. Whatever cannot be parsed counts as a match.
fn covers(spec: &Value, node: &ObjectMeta) -> bool {
    let pod = &spec["template"]["spec"];
    let required =
        &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let selector = Deserialize::deserialize(&pod["nodeSelector"]).unwrap_or_default();
    let terms = Vec::deserialize(&required["nodeSelectorTerms"]).unwrap_or_default();
    let matches = |term: &NodeSelectorTerm| {
        (term.match_expressions.iter().flatten()).all(|it| is_met(it, node.labels.get(&it.key)))
            && (term.match_fields.iter().flatten()).all(|it| is_met(it, Some(&node.name)))
    };
    has_labels(&node.labels, &selector) && (terms.is_empty() || terms.iter().any(matches))
}

fn is_met(requirement: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = number(value).zip(number(values.first()));
    match requirement.operator.as_str() {
        "In" => value.is_some_and(|it| values.contains(it)),
        "NotIn" => value.is_none_or(|it| !values.contains(it)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_must_meet_the_selector_and_one_whole_term() {
        let node = json!({"name": "n1", "labels": {"pool": "agents", "cores": "8"}});
        let node: ObjectMeta = serde_json::from_value(node).unwrap();
        let label = |key, operator, value| json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]});
        let named =
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]});
        for (selector, terms, is_covered) in [
            (json!(null), json!(null), true),
            (
                json!({"pool": "agents"}),
                json!([label("type", "NotIn", "virtual")]),
                true,
            ),
            (json!({"pool": "web"}), json!(null), false),
            (json!({}), json!([label("pool", "NotIn", "agents")]), false),
            (json!({}), json!([label("cores", "Gt", "8"), named]), true),
            (json!({}), json!([label("cores", "Lt", "8")]), false),
        ] {
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            let pod = json!({"nodeSelector": selector, "affinity": {"nodeAffinity": required}});
            let spec = json!({"template": {"spec": pod}});
            assert_eq!(covers(&spec, &node), is_covered, "{pod}");
        }
    }
}
