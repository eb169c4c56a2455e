//! Tests the client against a mock API server.

use std::time::Duration;

use guard_mock::MockApiServer;
use serde_json::{Value, json};
use tokio::{
    sync::watch::Sender,
    time::{sleep, timeout},
};

use super::{names::UNLOADED, *};
use crate::{
    kubernetes::{DaemonSetState, PodWarning, messages::Switches, policies::StatusPatch},
    workloads::{model::PodRef, source::QUEUE_LENGTH},
};

const TIMEOUT: Duration = Duration::from_secs(60);

fn pod(name: &str, node: &str, phase: &str) -> Value {
    json!({
        "metadata": {"name": name, "namespace": "guards", "uid": name, "labels": {"app": "guard"}},
        "spec": {"nodeName": node},
        "status": {"phase": phase},
    })
}

fn identity() -> GuardPod {
    GuardPod {
        node: "n1".into(),
        pod: PodRef {
            namespace: "guards".into(),
            name: "own".into(),
            uid: "own".into(),
        },
    }
}

fn api(cluster: &MockApiServer) -> Api {
    Api::new(kube::Config::new(cluster.url().parse().unwrap())).unwrap()
}

struct UpdateStream(mpsc::Receiver<ClusterUpdate>, Sender<()>);

impl UpdateStream {
    fn of(cluster: &MockApiServer) -> Self {
        Self::watching(cluster, |watches| watch_all(watches, &identity()))
    }

    fn watching(cluster: &MockApiServer, start: impl FnOnce(&Watches)) -> Self {
        let (sender, receiver) = mpsc::channel(QUEUE_LENGTH);
        let watches = Watches::new(api(cluster), &sender);
        start(&watches);
        Self(receiver, watches.relist)
    }

    async fn synced(cluster: &MockApiServer) -> Self {
        let mut updates = Self::of(cluster);
        for _ in WorkloadSource::KUBERNETES {
            updates
                .until(|update| {
                    matches!(
                        update,
                        ClusterUpdate::Workloads(WorkloadUpdate::Up(_, true))
                    )
                    .then_some(())
                })
                .await;
        }
        updates
    }

    async fn next(&mut self) -> ClusterUpdate {
        timeout(TIMEOUT, self.0.recv()).await.unwrap().unwrap()
    }

    async fn until<T>(&mut self, mut wanted: impl FnMut(ClusterUpdate) -> Option<T>) -> T {
        loop {
            if let Some(found) = wanted(self.next().await) {
                return found;
            }
        }
    }

    async fn listed(&mut self) -> Vec<String> {
        self.until(|update| match update {
            ClusterUpdate::Workloads(WorkloadUpdate::Listed(WorkloadSource::Pods, pods)) => {
                Some(pods.into_iter().map(|pod| pod.name).collect())
            }
            _ => None,
        })
        .await
    }
}

async fn eventually(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(TIMEOUT, wait).await.unwrap();
}

#[tokio::test]
async fn the_list_has_every_page_of_this_nodes_live_pods() {
    let cluster = MockApiServer::start().unwrap();
    (0..600).for_each(|number| cluster.put("pods", pod(&format!("p{number}"), "n1", "Pending")));
    cluster.put("pods", pod("elsewhere", "n2", "Running"));
    cluster.put("pods", pod("done", "n1", "Succeeded"));
    let names = UpdateStream::of(&cluster).listed().await;
    assert_eq!(names.len(), 600);
    assert!(names.iter().all(|name| name.starts_with('p')));
}

#[tokio::test]
async fn pages_shrink_until_they_fit() {
    let cluster = MockApiServer::start().unwrap();
    for number in 0..20 {
        let mut pod = pod(&format!("p{number}"), "n1", "Running");
        pod["metadata"]["annotations"] = json!({"bulk": "x".repeat(450 << 10)});
        cluster.put("pods", pod);
    }
    assert_eq!(UpdateStream::of(&cluster).listed().await.len(), 20);

    let mut giant = pod("giant", "n1", "Running");
    giant["metadata"]["annotations"] = json!({"bulk": "x".repeat(9 << 20)});
    cluster.put("nodes", giant);
    let error = api(&cluster)
        .list::<ApiObject>(&ListQuery::all(NODES))
        .await
        .err()
        .unwrap();
    assert!(error.to_string().contains("too large"), "{error}");
}

#[tokio::test]
async fn a_server_that_sheds_load_is_left_alone_for_as_long_as_it_asks() {
    let cluster = MockApiServer::start().unwrap();
    for (asked, waited) in [(7, 7), (86_400, 60)] {
        cluster.refuse_once(429, asked);
        let error = api(&cluster)
            .list::<ApiObject>(&ListQuery::all(NODES))
            .await
            .err()
            .unwrap();
        assert_eq!(error::cause(&error), "HTTP 429: Not now.");
        tokio::time::pause();
        let start = tokio::time::Instant::now();
        error::wait_retry_after(&error).await;
        assert_eq!(start.elapsed().as_secs(), waited);
        tokio::time::resume();
    }
}

#[tokio::test]
async fn a_daemon_set_counts_as_deleted_only_if_the_server_says_so() {
    let cluster = MockApiServer::start().unwrap();
    let api = api(&cluster);
    let own = identity();
    let look = || daemon_set::look_up(&api, &own, "readguard");
    cluster.put("daemonsets", json!({"metadata": {"name": "other"}}));
    assert_eq!(look().await, DaemonSetState::Gone);
    for (status, expected) in [
        (403, DaemonSetState::Forbidden),
        (404, DaemonSetState::Unknown),
        (503, DaemonSetState::Unknown),
    ] {
        cluster.refuse_once(status, 0);
        assert_eq!(look().await, expected);
    }
    let then = Some("2026-01-01T00:00:00Z");
    for (daemon_set, namespace, expected) in [
        (None, None, DaemonSetState::Stays),
        (then, None, DaemonSetState::Gone),
        (None, then, DaemonSetState::Gone),
    ] {
        let object =
            |name, deleted| json!({"metadata": {"name": name, "deletionTimestamp": deleted}});
        cluster.put("daemonsets", object("readguard", daemon_set));
        cluster.put("namespaces", object("guards", namespace));
        assert_eq!(look().await, expected);
    }

    let spec = json!({"template": {"spec": {"nodeSelector": {"pool": "agents"}}}});
    cluster.put(
        "daemonsets",
        json!({"metadata": {"name": "readguard"}, "spec": spec}),
    );
    cluster.put("namespaces", json!({"metadata": {"name": "guards"}}));
    for (pool, expected) in [
        ("agents", DaemonSetState::Stays),
        ("web", DaemonSetState::Gone),
    ] {
        cluster.put(
            "nodes",
            json!({"metadata": {"name": "n1", "labels": {"pool": pool}}}),
        );
        assert_eq!(look().await, expected);
    }
}

#[tokio::test]
async fn only_a_refusal_by_role_hides_the_pause() {
    for (status, is_hidden) in [(403, true), (429, false), (503, false)] {
        let cluster = MockApiServer::start().unwrap();
        cluster.put("configmaps", json!({"metadata": {"name": PAUSE}}));
        cluster.refuse_once(status, 0);
        let mut updates = UpdateStream::watching(&cluster, |it| watch_pause(it, "guards"));
        let is_about_it = |it: &ClusterUpdate| !matches!(it, ClusterUpdate::Workloads(_));
        let first = updates.until(|it| Some(it).filter(is_about_it)).await;
        let expected = [ClusterUpdate::Pause(true), ClusterUpdate::PauseHidden];
        assert_eq!(first, expected[usize::from(is_hidden)]);
    }
}

#[tokio::test]
async fn an_unknown_pod_ends_any_wait() {
    let cluster = MockApiServer::start().unwrap();
    let mut updates = UpdateStream::synced(&cluster).await;
    // The watch is up, and has heard nothing. Then the server asks to be left alone.
    cluster.refuse_once(429, 86_400);
    updates.1.send_replace(());
    let is_down = |it| (it == WorkloadUpdate::Up(WorkloadSource::Pods, false).into()).then_some(());
    updates.until(is_down).await;
    cluster.put("pods", pod("new", "n1", "Pending"));
    updates.1.send_replace(());
    let listed = timeout(TIMEOUT / 2, updates.listed()).await;
    assert_eq!(listed.unwrap(), ["new"]);
}

#[tokio::test]
async fn a_pod_is_sent_before_it_runs_and_deleted_when_it_ends() {
    let cluster = MockApiServer::start().unwrap();
    let mut updates = UpdateStream::synced(&cluster).await;
    for (node, phase) in [
        ("", "Pending"),
        ("n1", "Pending"),
        ("n1", "Running"),
        ("n1", "Failed"),
    ] {
        cluster.put("pods", pod("a", node, phase));
    }
    assert!(
        matches!(updates.next().await, ClusterUpdate::Workloads(WorkloadUpdate::Changed(pod)) if !pod.running)
    );
    assert!(
        matches!(updates.next().await, ClusterUpdate::Workloads(WorkloadUpdate::Changed(pod)) if pod.running)
    );
    assert!(
        matches!(updates.next().await, ClusterUpdate::Workloads(WorkloadUpdate::Deleted(pod)) if pod.name == "a")
    );
}

#[tokio::test]
async fn labels_switches_and_policies_arrive_live() {
    let cluster = MockApiServer::start().unwrap();
    let mut updates = UpdateStream::synced(&cluster).await;
    let map = |key: &str, value: &str| [(key.to_owned(), value.to_owned())].into();

    cluster.put(
        "namespaces",
        json!({"metadata": {"name": "a", "labels": {TAG_LABEL: "agent"}}}),
    );
    assert_eq!(
        updates.next().await,
        WorkloadUpdate::NamespaceTags(map("a", "agent")).into()
    );
    cluster.put("namespaces", json!({"metadata": {"name": "a"}}));
    assert_eq!(
        updates.next().await,
        WorkloadUpdate::NamespaceTags([].into()).into()
    );

    for name in ["n2", "n1"] {
        cluster.put(
            "nodes",
            json!({"metadata": {"name": name, "labels": {"host": name}}}),
        );
    }
    assert_eq!(
        updates.next().await,
        ClusterUpdate::NodeLabels(map("host", "n1"))
    );

    cluster.put(
        "runtimeclasses",
        json!({"metadata": {"name": "safe"}, "handler": "runsc"}),
    );
    assert_eq!(
        updates.next().await,
        WorkloadUpdate::RuntimeHandlers(map("safe", "runsc")).into()
    );

    cluster.put(
        "configmaps",
        json!({"metadata": {"name": CONTROL}, "data": {"paused": "true", "unload": "false"}}),
    );
    assert_eq!(
        updates.next().await,
        ClusterUpdate::Switches(Some(Switches {
            paused: true,
            unload: false
        }))
    );
    cluster.delete("configmaps", CONTROL);
    assert_eq!(updates.next().await, ClusterUpdate::Switches(None));
    cluster.put("configmaps", json!({"metadata": {"name": PAUSE}}));
    assert_eq!(updates.next().await, ClusterUpdate::Pause(true));
    cluster.delete("configmaps", PAUSE);
    assert_eq!(updates.next().await, ClusterUpdate::Pause(false));

    cluster.put(
        "readpolicies",
        json!({"metadata": {"name": "odd"}, "spec": 7, "status": []}),
    );
    assert!(matches!(updates.next().await, ClusterUpdate::Policies(all) if all[0].spec == "7"));
}

#[tokio::test]
async fn an_outage_removes_nothing_and_ends_in_a_new_list() {
    let cluster = MockApiServer::start().unwrap();
    cluster.put("pods", pod("old", "n1", "Running"));
    let mut updates = UpdateStream::synced(&cluster).await;
    let outage = cluster.outage();
    updates
        .until(|update| match update {
            ClusterUpdate::Workloads(WorkloadUpdate::Up(source, false)) => {
                (source == WorkloadSource::Pods).then_some(())
            }
            other => panic!("{other:?} during the outage"),
        })
        .await;
    cluster.delete("pods", "old");
    cluster.put("pods", pod("new", "n1", "Running"));
    drop(outage);
    assert_eq!(updates.listed().await, ["new"]);
}

#[tokio::test]
async fn a_status_is_written_only_to_the_version_that_it_is_about() {
    let cluster = MockApiServer::start().unwrap();
    for name in ["changed", "current"] {
        cluster.put("readpolicies", json!({"metadata": {"name": name}}));
    }
    let patch = |name: &str| StatusPatch {
        name: name.into(),
        resource_version: "2".into(),
        generation: 3,
        problem: Some("policy.invalid-size".into()),
        valid_spec: None,
        since: None,
    };
    let requests = writer::start(api(&cluster), identity(), Sender::default());
    requests
        .send(ClusterRequest::StatusPatches(vec![
            patch("changed"),
            patch("current"),
        ]))
        .unwrap();
    let status =
        |index: usize| cluster.all("readpolicies")[index]["status"]["conditions"][0].clone();
    eventually(|| !status(1).is_null()).await;
    assert!(status(0).is_null());
    assert_eq!(
        (&status(1)["status"], &status(1)["observedGeneration"]),
        (&json!("False"), &json!(3))
    );
}

#[tokio::test]
async fn a_guard_posts_events_and_removes_only_its_own_taint() {
    let cluster = MockApiServer::start().unwrap();
    let taints = json!([{"key": "gpu", "effect": "NoSchedule"}, {"key": "starting", "effect": "NoSchedule"}]);
    cluster.put(
        "nodes",
        json!({"metadata": {"name": "n1"}, "spec": {"taints": taints}}),
    );
    let requests = writer::start(api(&cluster), identity(), Sender::default());
    let failure = Failure::new("host.no-btf", "cause", "cure");
    requests
        .send(ClusterRequest::Warning(PodWarning::of_failure(
            identity().pod,
            "CannotEnforce",
            &failure,
        )))
        .unwrap();
    requests
        .send(ClusterRequest::RemoveTaint("starting".into()))
        .unwrap();
    eventually(|| cluster.all("nodes")[0]["spec"]["taints"] == json!([taints[0]])).await;
    eventually(|| !cluster.all("events").is_empty()).await;
    let event = &cluster.all("events")[0];
    assert_eq!(
        [&event["type"], &event["involvedObject"]["uid"]],
        ["Warning", "own"]
    );
    assert_eq!(event["message"], "host.no-btf: cause; cure");
}

#[tokio::test]
async fn the_uninstall_hook_waits_for_every_guard_and_names_the_silent() {
    let cluster = MockApiServer::start().unwrap();
    for (name, node, phase) in [
        ("own", "n1", "Running"),
        ("mute", "n2", "Running"),
        ("new", "n3", "Pending"),
    ] {
        cluster.put("pods", pod(name, node, phase));
    }
    let (api, requests) = (
        api(&cluster),
        writer::start(api(&cluster), identity(), Sender::default()),
    );
    let annotation =
        || cluster.all("pods").pop().unwrap()["metadata"]["annotations"][UNLOADED].clone();
    requests.send(ClusterRequest::Unloaded(true)).unwrap();
    eventually(|| annotation() == "true").await;

    let hook = |limit| uninstall::unload(&api, "guards", "app=guard", limit);
    // On a slow machine, the time may be up before the first answer.
    let mut limit = Duration::from_millis(500);
    let failure = loop {
        let failure = hook(limit).await.unwrap_err();
        if failure.code != "kubernetes.unreachable" || limit > TIMEOUT {
            break failure;
        }
        limit *= 2;
    };
    assert!(failure.cause.ends_with(": n2, n3"), "{failure}");
    assert_eq!(cluster.all("configmaps")[0]["data"]["unload"], "true");

    cluster.delete("pods", "mute");
    cluster.delete("pods", "new");
    assert_eq!(hook(TIMEOUT).await, Ok(()));
    requests.send(ClusterRequest::Unloaded(false)).unwrap();
    eventually(|| annotation().is_null()).await;
}
