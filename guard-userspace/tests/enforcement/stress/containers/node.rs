//! A guard on a node of a simulated cluster.

use std::process::Command;

use guard_mock::MockApiServer;
use serde_json::{Value, json};

use crate::{
    probe::{Outcome, Probe},
    support::{
        Cgroup, Launch, Process, STEP_TIMEOUT, Setup,
        metrics::{ADDRESS, get},
        policy, poll, wait_for, wait_until,
    },
};

pub struct Node {
    pub cluster: MockApiServer,
    pub setup: Setup,
    guard: Option<Process>,
}

pub fn uid(number: u32) -> String {
    format!("0f3a6c1e-77b2-4d09-a8c5-{number:012x}")
}

/// A running pod. Number 0 is the guard's own.
pub fn pod(number: u32, labels: Value) -> Value {
    json!({
        "metadata": {"name": format!("p{number}"), "namespace": "agents", "uid": uid(number), "labels": labels},
        "spec": {"nodeName": "n1", "containers": [{"name": "main"}]},
        "status": {"phase": "Running"},
    })
}

pub fn agent(number: u32) -> Value {
    pod(number, json!({"readguard.dev/tag": "agent"}))
}

pub fn read_policy(generation: u32, rules: Value) -> Value {
    json!({
        "metadata": {"name": "agents", "uid": "u", "generation": generation},
        "spec": {"workloads": [{"tag": "agent"}], "rules": rules},
    })
}

pub fn cgroup(number: u32) -> Cgroup {
    Cgroup::new(&format!(
        "/kubepods-pod{}.slice",
        uid(number).replace('-', "_")
    ))
}

#[track_caller]
pub fn await_outcome(probe: &Probe, outcome: Outcome) {
    wait_until(&format!("{outcome:?}"), || {
        probe.sample(policy::DENIED) == outcome
    });
}

impl Node {
    /// The cluster has the guard's own pod, and [`policy::rules`] for the tag `agent`.
    pub fn new() -> Self {
        let (cluster, setup) = (MockApiServer::start().unwrap(), Setup::new());
        cluster.put("nodes", json!({"metadata": {"name": "n1"}}));
        cluster.put(
            "pods",
            pod(0, json!({"app": "readguard", "readguard.dev/tag": "agent"})),
        );
        cluster.put("readpolicies", read_policy(1, policy::rules()));
        let config = json!({
            "clusters": [{"name": "mock", "cluster": {"server": cluster.url()}}],
            "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
            "current-context": "mock",
        });
        setup.scratch.write("kubeconfig", config.to_string());
        Self {
            cluster,
            setup,
            guard: None,
        }
    }

    /// Gives `command` the environment of the guard's pod.
    pub fn in_pod(&self, mut command: Command) -> Command {
        command
            .envs([
                ("NODE_NAME", "n1"),
                ("POD_NAMESPACE", "agents"),
                ("POD_NAME", "p0"),
            ])
            .envs([
                ("POD_UID", uid(0)),
                ("KUBECONFIG", self.setup.scratch.path("kubeconfig")),
            ]);
        command
    }

    pub fn run(&self, flags: &[&str]) -> Command {
        let mut run = self.in_pod(self.setup.command("run"));
        run.args([
            "--kubernetes",
            "--metrics",
            ADDRESS,
            "--events",
            &self.setup.event_file(),
        ]);
        run.args(flags);
        run
    }

    /// Kills the guard, if one runs, and starts `run` in its place.
    pub fn launch(&mut self, mut run: Command) {
        self.guard = None;
        self.guard = Some(run.start());
        wait_for("the guard to answer", || get("/healthz"));
    }

    #[track_caller]
    pub fn start(&mut self, flags: &[&str]) {
        self.launch(self.run(flags));
        // Under emulation, a list of 500 pods can take a minute.
        let ready = poll(5 * STEP_TIMEOUT, || {
            get("/readyz").filter(|&(status, _)| status == 200)
        });
        assert!(ready.is_some(), "the guard did not become ready");
    }

    pub fn guard(&mut self) -> &mut Process {
        self.guard.as_mut().unwrap()
    }

    pub fn set_control(&self, data: Value) {
        self.cluster.put(
            "configmaps",
            json!({"metadata": {"name": "readguard-control"}, "data": data}),
        );
    }

    #[track_caller]
    pub fn await_cluster_event(&self, reason: &str) -> Value {
        wait_for(reason, || {
            self.cluster
                .all("events")
                .into_iter()
                .find(|event| event["reason"] == reason)
        })
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(guard) = self.guard.take().filter(|_| std::thread::panicking()) {
            eprintln!("{}", guard.stderr());
        }
        self.setup.command("unload").finish();
    }
}
