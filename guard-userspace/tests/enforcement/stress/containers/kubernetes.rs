//! Which pods are guarded, through changes, outages and churn.

use serde_json::{Value, json};

use super::node::{Node, agent, await_outcome, cgroup, pod, read_policy, uid};
use crate::{
    probe::{Outcome, Probe},
    support::{
        Case, Launch, MIB, events, host,
        metrics::{await_metric, get, metric},
        policy::{self, DENIED},
        wait_for, wait_until,
    },
};

const SELECTED: &str = r#"selected_workloads{policy="agents",mode="enforce"}"#;
const SELECTIONS: &str = r#"table_used{table="selections"}"#;

pub fn cases() -> Vec<Case> {
    vec![
        Case::dangerous(a_labelled_pod_is_guarded_and_named_everywhere),
        Case::dangerous(a_pod_that_cannot_be_guarded_is_reported),
        Case::dangerous(a_restart_without_the_api_server_leaves_no_gap),
        Case::dangerous(an_unknown_pod_is_held_until_it_is_known),
        Case::dangerous(five_hundred_pods_and_10_000_more_leave_no_trace),
    ]
}

fn status_of(node: &Node, pod: &str) -> crate::support::Finished {
    node.setup.command("status").args(["--pod", pod]).finish()
}

fn a_labelled_pod_is_guarded_and_named_everywhere() {
    let mut node = Node::new();
    node.cluster.put("pods", agent(1));
    node.cluster.put("pods", pod(2, json!({})));
    let cgroups = [0, 1, 2].map(cgroup);
    let [own, labelled, plain] = cgroups.each_ref().map(|cgroup| cgroup.probe());
    node.start(&[]);
    let outcomes = [&own, &labelled, &plain].map(|probe| probe.sample(DENIED));
    assert_eq!(
        outcomes,
        [Outcome::SAMPLED, Outcome::DENIED, Outcome::SAMPLED]
    );

    let event = wait_for("an event", || node.setup.events().pop());
    let named = json!({"namespace": "agents", "name": "p1", "uid": uid(1)});
    events::assert_has(
        &event,
        json!({"pod": named, "node": "n1", "workload": "agents/p1"}),
    );
    assert_eq!(
        node.await_cluster_event("ReadRefused")["involvedObject"]["name"],
        "p1"
    );
    let series =
        r#"namespace="agents",policy="agents",rule="denied",action="deny",enforced="true""#;
    await_metric(&format!("refusals_total{{{series}}}"), 1);
    assert_eq!(metric(SELECTED), Some(1));
    status_of(&node, "agents/p1").succeeds();
    status_of(&node, "agents/p2").exits(1);
    status_of(&node, "agents/p9").exits(1);

    let tagged = json!({"metadata": {"name": "agents", "labels": {"readguard.dev/tag": "agent"}}});
    node.cluster.put("namespaces", tagged);
    await_outcome(&plain, Outcome::DENIED);

    // The pods' cgroups are still there, as after a deletion by force.
    node.cluster.delete("pods", "p1");
    await_metric(SELECTED, 1);
    assert_eq!(labelled.sample(DENIED), Outcome::DENIED);
    node.cluster.delete("readpolicies", "agents");
    await_outcome(&plain, Outcome::SAMPLED);
}

fn a_pod_that_cannot_be_guarded_is_reported() {
    let (mut node, mut sandboxed) = (Node::new(), agent(1));
    sandboxed["spec"]["runtimeClassName"] = "gvisor".into();
    node.cluster.put("pods", sandboxed);
    node.cluster.put("pods", agent(2));
    let cgroup = cgroup(1);
    let _sentry = cgroup.probe();
    node.start(&[]);
    await_metric("unguardable_workloads", 2);
    assert_eq!(metric(SELECTED), Some(0));
    node.await_cluster_event("NotGuarded");
    status_of(&node, "agents/p1").exits(1).says("gvisor");
    status_of(&node, "agents/p2").exits(1).says("cgroup");
}

fn a_restart_without_the_api_server_leaves_no_gap() {
    let (mut node, cgroup) = (Node::new(), cgroup(1));
    let (cluster, probe) = (node.cluster.clone(), cgroup.probe());
    let valid = || cluster.all("readpolicies")[0]["status"]["conditions"][0]["status"].clone();
    cluster.put("pods", agent(1));
    node.start(&["--persist"]);
    wait_until("the policy to be called valid", || valid() == "True");
    let mut edited = read_policy(2, json!([policy::deny("typo", "/etc/passwd")]));
    edited["status"] = cluster.all("readpolicies")[0]["status"].clone();
    cluster.put("readpolicies", edited);
    wait_until("the policy to be called invalid", || valid() == "False");

    let outage = cluster.outage();
    node.launch(node.run(&["--persist"]));
    await_metric(r#"source_up{source="pods"}"#, 0);
    assert_eq!(get("/readyz").unwrap().0, 503);
    assert_eq!(probe.sample(DENIED), Outcome::DENIED);
    let mut status = node.setup.command("status");
    status
        .args(["--pid", &probe.pid.to_string()])
        .finish()
        .succeeds()
        .says("guarded by agents");
    node.setup
        .await_event(json!({"pid": probe.pid, "policy": "agents", "rule": "denied"}));
    let tagged = Probe::under(node.setup.exec_as("agent", &[]));
    assert_eq!(tagged.sample(DENIED), Outcome::DENIED);
    drop(outage);
    wait_until("the guard to be ready", || {
        assert_eq!(probe.sample(DENIED), Outcome::DENIED);
        get("/readyz").unwrap().0 == 200
    });
    assert_eq!(probe.sample(DENIED), Outcome::DENIED);
    assert_eq!(metric("policy_errors"), Some(1));
}

fn an_unknown_pod_is_held_until_it_is_known() {
    let mut node = Node::new();
    node.start(&["--hold-unknown", "5m"]);
    let cgroup = cgroup(1);
    let probe = cgroup.probe();
    assert_eq!(probe.stream(policy::PAGEMAP), Outcome::capped(MIB));
    await_metric("holds_total", 1);
    node.cluster.put("pods", pod(1, json!({})));
    wait_until("the hold to end", || {
        probe.stream(policy::PAGEMAP) == Outcome::STREAMED
    });
}

/// About 4 KiB, most of which the guard has no use for.
fn full_size(number: u32) -> Value {
    let mut pod = agent(number);
    let env = (0..20).map(|at| json!({"name": format!("SETTING_{at}"), "value": "v".repeat(60)}));
    pod["spec"]["containers"][0]["env"] = env.collect();
    pod["metadata"]["annotations"] = json!({"last-applied-configuration": "x".repeat(2000)});
    (0..6).for_each(|at| {
        pod["metadata"]["labels"][format!("example.com/label-{at}")] = "value".into()
    });
    pod
}

fn five_hundred_pods_and_10_000_more_leave_no_trace() {
    const RESIDENT: u32 = 500;
    let mut node = Node::new();
    let _cgroups: Vec<_> = (1..=RESIDENT).map(cgroup).collect();
    (1..=RESIDENT).for_each(|number| node.cluster.put("pods", full_size(number)));
    node.start(&[]);
    assert_eq!(metric(SELECTED), Some(RESIDENT.into()));
    let before = metric(SELECTIONS).unwrap();
    assert!(before >= RESIDENT.into());

    for round in 1..=100 {
        for number in 1000 + round * 100..1100 + round * 100 {
            node.cluster.put("pods", agent(number));
            node.cluster.delete("pods", &format!("p{number}"));
        }
        // The watch is in order, so this pod shows that the guard has seen all before it.
        let (last, cgroup) = (RESIDENT + round, cgroup(RESIDENT + round));
        node.cluster.put("pods", agent(last));
        await_outcome(&cgroup.probe(), Outcome::DENIED);
        node.cluster.delete("pods", &format!("p{last}"));
    }
    await_metric(SELECTIONS, before);
    assert_eq!(metric(SELECTED), Some(RESIDENT.into()));
    let pid = node.guard().pid;
    let (now, peak) = (host::resident_bytes(pid), host::peak_resident_bytes(pid));
    print!(
        "[{} MiB resident, {} MiB at the peak] ",
        now / MIB,
        peak / MIB
    );
    assert!(peak < 40 * MIB);
}
