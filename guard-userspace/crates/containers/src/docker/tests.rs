use guard_mock::engine::Engine;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use super::*;
use crate::workloads::{link::QUEUE, model::WorkloadKind};

fn container(name: &str, status: &str, labels: Value) -> Value {
    json!({
        "Id": format!("id-{name}"),
        "Name": name,
        "State": {"Status": status},
        "Config": {"Image": "python:3.12", "Labels": labels},
        "HostConfig": {"Runtime": "runsc"},
    })
}

struct Host {
    engine: Engine,
    folder: TempDir,
    updates: mpsc::Receiver<Update>,
}

impl Host {
    /// The watcher starts first, as it does at boot.
    fn new() -> Self {
        let (folder, (sender, updates)) = (tempdir().unwrap(), mpsc::channel(QUEUE));
        start(
            &format!("unix://{}/socket", folder.path().display()),
            &sender,
        )
        .unwrap();
        Self {
            engine: Engine::default(),
            folder,
            updates,
        }
    }

    async fn with(containers: Vec<Value>) -> (Self, Vec<Workload>) {
        let mut host = Self::new();
        assert_eq!(host.next().await, Update::Up(WorkloadSource::Docker, false));
        host.engine.restart(containers);
        host.engine
            .listen(&host.folder.path().join("socket"))
            .unwrap();
        let listed = host.listed().await;
        (host, listed)
    }

    async fn next(&mut self) -> Update {
        tokio::time::timeout(Duration::from_secs(60), self.updates.recv())
            .await
            .unwrap()
            .unwrap()
    }

    async fn listed(&mut self) -> Vec<Workload> {
        let Update::Listed(WorkloadSource::Docker, mut listed) = self.next().await else {
            panic!("no list");
        };
        assert_eq!(self.next().await, Update::Up(WorkloadSource::Docker, true));
        listed.sort_by_key(|container| container.name.clone());
        listed
    }

    async fn changed(&mut self) -> Workload {
        match self.next().await {
            Update::Changed(container) => container,
            other => panic!("{other:?}"),
        }
    }
}

#[tokio::test]
async fn the_list_has_stopped_containers_and_the_image_as_it_was_named() {
    let compose =
        json!({"com.docker.compose.project": "demo", "com.docker.compose.service": "agent"});
    let containers = vec![
        container("a", "running", compose),
        container("b", "exited", json!({})),
    ];
    let (_host, listed) = Host::with(containers).await;
    let seen: Vec<_> = listed
        .iter()
        .map(|one| (&*one.name, &*one.owner, one.running))
        .collect();
    assert_eq!(seen, [("a", "demo/agent", true), ("b", "b", false)]);
    assert_eq!(
        listed[0].kind,
        WorkloadKind::Container {
            image: "python:3.12".into()
        }
    );
}

#[tokio::test]
async fn podmans_own_states_and_runtimes_are_understood() {
    let podmans = |name, status| {
        let mut container = container(name, status, Value::Null);
        container["State"]["Health"] = json!({"Status": "reset"});
        container["HostConfig"]["Runtime"] = "oci".into();
        container["OCIRuntime"] = "krun".into();
        container
    };
    let (_host, listed) = Host::with(vec![podmans("a", "stopped"), podmans("b", "stopping")]).await;
    let seen = listed
        .iter()
        .map(|one| (one.running, one.runtime.as_deref()));
    assert_eq!(
        seen.collect::<Vec<_>>(),
        [(false, Some("krun")), (true, Some("krun"))]
    );
}

#[tokio::test]
async fn a_container_is_registered_by_its_create_event_alone() {
    for (die, destroy) in [("die", "destroy"), ("died", "remove")] {
        let (mut host, _) = Host::with(vec![]).await;
        let mut agent = container(
            "a",
            "created",
            json!({"readguard.dev/tag": "agent", "name": "ubi"}),
        );
        host.engine.announce("create", &agent);
        let created = host.changed().await;
        assert_eq!(
            (&*created.name, &*created.owner, created.runtime),
            ("a", "agent", None)
        );
        let inspected = host.changed().await;
        assert_eq!(
            (&*inspected.labels["name"], inspected.runtime.as_deref()),
            ("ubi", Some("runsc"))
        );

        for action in ["exec_start: sh", "start", die] {
            host.engine.announce(action, &agent);
        }
        assert!(host.changed().await.running && !host.changed().await.running);
        agent["Name"] = "b".into();
        host.engine.announce("rename", &agent);
        assert_eq!(host.changed().await.name, "b");
        host.engine.announce(destroy, &agent);
        assert!(matches!(host.next().await, Update::Departed(gone) if gone.id == "id-a"));
    }
}

#[tokio::test]
async fn an_engine_restart_ends_in_a_new_list() {
    let (mut host, _) = Host::with(vec![container("old", "running", json!({}))]).await;
    host.engine
        .announce("die", &container("old", "exited", json!({})));
    host.changed().await;
    host.engine
        .restart(vec![container("new", "running", json!({}))]);
    assert_eq!(host.next().await, Update::Up(WorkloadSource::Docker, false));
    assert_eq!(host.listed().await[0].name, "new");
}

#[test]
fn an_engine_elsewhere_is_refused() {
    let failure = start("tcp://engine.invalid:2375", &mpsc::channel::<Update>(1).0).unwrap_err();
    assert_eq!(failure.code, "docker.not-local");
}
