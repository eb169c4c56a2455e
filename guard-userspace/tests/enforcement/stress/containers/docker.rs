//! Which containers are guarded, as the engine comes and goes.

use std::path::Path;

use guard_mock::MockDocker;
use serde_json::{Value, json};

use crate::{
    probe::Outcome,
    support::{Case, Cgroup, Guard, Launch, Setup, policy::DENIED, wait_until},
};

pub fn cases() -> Vec<Case> {
    vec![Case::dangerous(
        a_labelled_container_is_guarded_across_engine_restarts,
    )]
}

fn id(number: u32) -> String {
    format!("{number:064x}")
}

fn container(number: u32, tag: &str) -> Value {
    json!({
        "Id": id(number),
        "Name": format!("c{number}"),
        "State": {"Status": "running"},
        "Config": {"Image": "python", "Labels": {"readguard.dev/tag": tag}},
    })
}

fn a_labelled_container_is_guarded_across_engine_restarts() {
    let (setup, engine) = (Setup::new(), MockDocker::default());
    let socket = setup.scratch.path("docker.sock");
    // As at boot, where the engine waits for the guard.
    let process = setup
        .run(&["--docker"])
        .env("DOCKER_HOST", format!("unix://{socket}"))
        .start();
    let guard = Guard::when_ready(setup, process);
    assert_eq!(guard.probe().sample(DENIED), Outcome::DENIED);

    let cgroups = [1, 2, 3].map(|number| Cgroup::new(&format!("/docker-{}.scope", id(number))));
    let [labelled, plain, later] = cgroups.each_ref().map(Cgroup::probe);
    engine.restart(vec![container(2, "other")]);
    engine.listen(Path::new(&socket)).unwrap();
    engine.emit("create", &container(1, &guard.tag));
    wait_until("a denial", || labelled.sample(DENIED) == Outcome::DENIED);
    assert_eq!(plain.sample(DENIED), Outcome::SAMPLED);
    guard.await_event(json!({"container": {"id": id(1), "name": "c1"}, "workload": guard.tag}));
    let status = |name| guard.command("status").args(["--container", name]).finish();
    status("c1").succeeds().says("memory limit");
    status("c2").exits(1);

    engine.restart(vec![container(1, &guard.tag), container(3, &guard.tag)]);
    wait_until("a denial after the restart", || {
        assert_eq!(labelled.sample(DENIED), Outcome::DENIED);
        later.sample(DENIED) == Outcome::DENIED
    });
}
