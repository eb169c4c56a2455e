//! Pods, containers and policies for tests.

#![allow(clippy::unwrap_used, reason = "only tests call these")]

use guard_policy::model::Policy;

use super::{
    WorkloadSelectors,
    model::{PodContainer, PodDetails, Workload, WorkloadKind},
};

pub fn uid(number: u32) -> String {
    format!("0f3a6c1e-77b2-4d09-a8c5-{number:012x}")
}

pub fn pod(number: u32, namespace: &str, labels: &[(&str, &str)]) -> Workload {
    Workload {
        id: uid(number),
        owner: format!("{namespace}/sandbox"),
        kind: WorkloadKind::Pod(PodDetails {
            namespace: namespace.into(),
            config_hash: None,
            containers: vec![PodContainer {
                name: "main".into(),
                key: None,
            }],
        }),
        ..container(number, labels)
    }
}

pub fn container(number: u32, labels: &[(&str, &str)]) -> Workload {
    Workload {
        id: format!("9f2c{number:060x}"),
        name: format!("sandbox-{number}"),
        labels: (labels.iter())
            .map(|&(key, value)| (key.into(), value.into()))
            .collect(),
        owner: "demo/sandbox".into(),
        runtime: None,
        running: true,
        kind: WorkloadKind::Container {
            image: "python:3.12".into(),
        },
    }
}

pub fn policy(name: &str, spec: &str) -> Policy {
    let text = format!(
        "{{apiVersion: readguard.dev/v1alpha1, kind: ReadPolicy, metadata: {{name: {name}}}, \
         spec: {{include: [baseline], {spec}}}}}"
    );
    guard_policy::parse("test", &text)
        .unwrap()
        .policies
        .remove(0)
}

/// Policies `p1`, `p2` and so on, at those indexes.
pub fn selectors(specs: &[&str]) -> WorkloadSelectors {
    let named = |(index, spec): (u32, &&str)| policy(&format!("p{index}"), spec);
    let policies: Vec<_> = (1..).zip(specs).map(named).collect();
    WorkloadSelectors::new((1..).zip(&policies))
}
