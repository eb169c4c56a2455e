//! Tests the Docker source against a mock server.

use guard_mock::MockDocker;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use super::*;
use crate::workloads::{model::WorkloadKind, source::QUEUE_LENGTH};

fn container(name: &str, status: &str, labels: Value) -> Value {
    json!({
        "Id": format!("id-{name}"),
        "Name": name,
        "State": {"Status": status},
        "Config": {"Image": "python:3.12", "Labels": labels},
        "HostConfig": {"Runtime": "runsc"},
    })
}

struct DockerFixture {
    docker: MockDocker,
    dir: TempDir,
    updates: mpsc::Receiver<WorkloadUpdate>,
}

impl DockerFixture {
    /// The source starts before the server, as it may at boot.
    fn new() -> Self {
        let (dir, (sender, updates)) = (tempdir().unwrap(), mpsc::channel(QUEUE_LENGTH));
        start(&format!("unix://{}/socket", dir.path().display()), &sender).unwrap();
        Self {
            docker: MockDocker::default(),
            dir,
            updates,
        }
    }

    async fn with(containers: Vec<Value>) -> (Self, Vec<Workload>) {
        let mut host = Self::new();
        assert_eq!(
            host.next().await,
            WorkloadUpdate::Up(WorkloadSource::Docker, false)
        );
        host.docker.restart(containers);
        host.docker.listen(&host.dir.path().join("socket")).unwrap();
        let listed = host.listed().await;
        (host, listed)
    }

    async fn next(&mut self) -> WorkloadUpdate {
        tokio::time::timeout(Duration::from_secs(60), self.updates.recv())
            .await
            .unwrap()
            .unwrap()
    }

    async fn listed(&mut self) -> Vec<Workload> {
        let WorkloadUpdate::Listed(WorkloadSource::Docker, mut listed) = self.next().await else {
            panic!("no list");
        };
        assert_eq!(
            self.next().await,
            WorkloadUpdate::Up(WorkloadSource::Docker, true)
        );
        listed.sort_by_key(|container| container.name.clone());
        listed
    }

    async fn changed(&mut self) -> Workload {
        match self.next().await {
            WorkloadUpdate::Changed(container) => container,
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
    let (_host, listed) = DockerFixture::with(containers).await;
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
    let (_host, listed) =
        DockerFixture::with(vec![podmans("a", "stopped"), podmans("b", "stopping")]).await;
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
        let (mut host, _) = DockerFixture::with(vec![]).await;
        let mut agent = container(
            "a",
            "created",
            json!({"readguard.dev/tag": "agent", "name": "ubi"}),
        );
        host.docker.emit("create", &agent);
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
            host.docker.emit(action, &agent);
        }
        assert!(host.changed().await.running && !host.changed().await.running);
        agent["Name"] = "b".into();
        host.docker.emit("rename", &agent);
        assert_eq!(host.changed().await.name, "b");
        host.docker.emit(destroy, &agent);
        assert!(matches!(host.next().await, WorkloadUpdate::Deleted(gone) if gone.id == "id-a"));
    }
}

#[tokio::test]
async fn a_restart_of_docker_ends_in_a_new_list() {
    let (mut host, _) = DockerFixture::with(vec![container("old", "running", json!({}))]).await;
    host.docker
        .emit("die", &container("old", "exited", json!({})));
    host.changed().await;
    host.docker
        .restart(vec![container("new", "running", json!({}))]);
    assert_eq!(
        host.next().await,
        WorkloadUpdate::Up(WorkloadSource::Docker, false)
    );
    assert_eq!(host.listed().await[0].name, "new");
}

#[test]
fn a_remote_docker_is_refused() {
    let failure = start(
        "tcp://engine.invalid:2375",
        &mpsc::channel::<WorkloadUpdate>(1).0,
    )
    .unwrap_err();
    assert_eq!(failure.code, "docker.not-local");
}
