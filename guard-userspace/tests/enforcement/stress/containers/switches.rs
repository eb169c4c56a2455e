//! Pausing and unloading a cluster, and nodes that cannot enforce.

use std::{os::unix::process::CommandExt, process::Command};

use serde_json::json;

use super::node::{Node, agent, await_outcome, cgroup};
use crate::{
    probe::Outcome,
    support::{
        Case, Finished, Launch, NOBODY, host, kernel,
        metrics::{await_metric, get, metric},
        policy::DENIED,
        wait_until,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::dangerous(the_cluster_undoes_its_own_pause_and_no_other),
        Case::dangerous(the_uninstall_hook_leaves_nothing_in_the_kernel),
        Case::dangerous(a_node_that_cannot_enforce_stays_up_and_stays_tainted),
    ]
}

fn uninstall(node: &Node) -> Finished {
    let mut hook = node.in_pod(Command::new(host::readguard()));
    hook.args([
        "uninstall-hook",
        "--timeout",
        "45s",
        "--selector",
        "app=readguard",
    ])
    .finish()
}

fn taint(node: &Node) {
    let taints = json!([{"key": "starting", "effect": "NoSchedule"}]);
    node.cluster.put(
        "nodes",
        json!({"metadata": {"name": "n1"}, "spec": {"taints": taints}}),
    );
}

fn is_tainted(node: &Node) -> bool {
    node.cluster.all("nodes")[0]["spec"]["taints"] != json!([])
}

fn the_cluster_undoes_its_own_pause_and_no_other() {
    let (mut node, cgroup) = (Node::new(), cgroup(1));
    let probe = cgroup.probe();
    node.cluster.put("pods", agent(1));
    node.start(&["--persist"]);
    node.set_control(json!({"paused": "true"}));
    await_outcome(&probe, Outcome::SAMPLED);
    await_metric("paused", 1);
    node.await_cluster_event("ReadAudited");

    node.guard().signal(rustix::process::Signal::KILL);
    node.guard().wait();
    node.set_control(json!({}));
    node.start(&["--persist"]);
    assert_eq!(probe.sample(DENIED), Outcome::DENIED);

    node.setup.command("pause").finish().succeeds();
    node.set_control(json!({"paused": "true"}));
    node.start(&["--persist"]);
    node.set_control(json!({}));
    node.start(&["--persist"]);
    assert_eq!(probe.sample(DENIED), Outcome::SAMPLED);
}

fn the_uninstall_hook_leaves_nothing_in_the_kernel() {
    let (before, mut node, cgroup) = (kernel::all(), Node::new(), cgroup(1));
    let probe = cgroup.probe();
    node.cluster.put("pods", agent(1));
    taint(&node);
    node.start(&["--persist", "--remove-taint", "starting"]);
    assert_eq!(probe.sample(DENIED), Outcome::DENIED);
    wait_until("the taint to go", || !is_tainted(&node));

    uninstall(&node).succeeds();
    assert_eq!(probe.sample(DENIED), Outcome::SAMPLED);
    kernel::await_return_to(&before);
    assert_eq!(
        ["/healthz", "/readyz"].map(|path| get(path).unwrap().0),
        [200, 503]
    );

    // Helm deletes the ConfigMap while the pods still run. The outage shows that the guard saw it.
    node.cluster.delete("configmaps", "readguard-control");
    let (cluster, control_up) = (node.cluster.clone(), r#"source_up{source="control"}"#);
    let outage = cluster.outage();
    await_metric(control_up, 0);
    drop(outage);
    await_metric(control_up, 1);

    // The uninstall is cancelled: the guard exits, for the kubelet to start it again.
    node.set_control(json!({}));
    node.guard().wait().succeeds();
    node.start(&["--persist"]);
    assert_eq!(probe.sample(DENIED), Outcome::DENIED);
    let annotations = || node.cluster.all("pods")[0]["metadata"]["annotations"].clone();
    wait_until("the annotation to go", || annotations() == json!({}));
}

fn a_node_that_cannot_enforce_stays_up_and_stays_tainted() {
    let mut node = Node::new();
    taint(&node);
    std::os::unix::fs::chown(node.setup.scratch.dir(), Some(NOBODY), None).unwrap();
    let unprivileged = |flags| {
        let mut run = node.run(flags);
        run.uid(NOBODY).gid(NOBODY);
        run
    };
    unprivileged(&[]).finish().fails(3, "host.");
    node.launch(unprivileged(&["--stay-up", "--remove-taint", "starting"]));

    assert_eq!(
        node.await_cluster_event("CannotEnforce")["involvedObject"]["name"],
        "p0"
    );
    assert_eq!(
        ["/healthz", "/readyz"].map(|path| get(path).unwrap().0),
        [200, 503]
    );
    assert_eq!(metric(r#"enforcing{mechanism="none"}"#), Some(0));
    uninstall(&node).succeeds();
    assert!(is_tainted(&node));
}
