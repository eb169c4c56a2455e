//! When its socket, pins or files are deleted or broken, a guard restores them or reports it.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{PermissionsExt, chown},
        net::UnixStream,
    },
};

use rustix::process::Signal;
use serde_json::json;

use crate::{
    probe::{Outcome, Probe},
    support::{
        Case, Guard, Launch, Mount, NOBODY, Setup,
        events::{self, assert_has},
        host, kernel,
        metrics::{self, get, metric},
        policy::{DENIED, deny},
        wait_until,
    },
};

const PINS: &str = "/sys/fs/bpf/readguard";
const METRICS: [&str; 2] = ["--metrics", metrics::ADDRESS];

#[derive(Clone, Copy, Debug)]
enum Deleted {
    Socket,
    Dir,
}

pub fn cases() -> Vec<Case> {
    Case::each(the_state_is_put_back, [Deleted::Socket, Deleted::Dir])
        .chain([
            Case::new(an_events_file_that_is_taken_away_is_made_anew),
            Case::new(idle_connections_fail_no_reload),
            Case::dangerous(deleted_pins_are_put_back),
            Case::dangerous(a_dead_guards_hooks_are_described_as_they_are),
            Case::dangerous(a_dir_that_others_can_write_is_reported),
            Case::dangerous(pins_that_cannot_be_put_back_are_reported),
            Case::dangerous(a_socket_that_cannot_be_put_back_is_reported),
            Case::dangerous(a_full_events_disk_is_reported),
            Case::dangerous(a_failed_self_test_is_reported),
        ])
        .collect()
}

#[track_caller]
fn assert_pause_works(guard: &Guard, reader: &Probe) {
    guard.command("pause").finish().succeeds();
    assert_eq!(reader.sample(DENIED), Outcome::SAMPLED);
    guard.command("resume").finish().succeeds();
    assert_eq!(reader.sample(DENIED), Outcome::DENIED);
}

fn problem_metric(code: &str) -> Option<u64> {
    metric(&format!(r#"problem{{code="{code}"}}"#))
}

#[track_caller]
fn assert_reported(guard: &Guard, code: &str) {
    wait_until(code, || guard.status()["problems"][0]["code"] == code);
    guard.command("status").finish().says(code);
    guard.await_log(code);
    assert_eq!(problem_metric(code), Some(1));
}

#[track_caller]
fn await_recovery(guard: &Guard, code: &str) {
    guard.await_log(&format!("[{code}] has passed"));
    assert_has(&guard.status(), json!({"problems": null}));
    assert_eq!(problem_metric(code), None);
}

fn the_state_is_put_back(deleted: Deleted) {
    let guard = Guard::start(&[]);
    let (reader, socket) = (guard.probe(), guard.scratch.path("state/control.sock"));

    // The guard is stopped, so that `pause` runs before the repair.
    guard.process.signal(Signal::STOP);
    match deleted {
        Deleted::Socket => fs::remove_file(&socket).unwrap(),
        Deleted::Dir => fs::remove_dir_all(guard.scratch.path("state")).unwrap(),
    }
    guard.command("pause").finish().succeeds();
    assert_eq!(reader.sample(DENIED), Outcome::SAMPLED);
    guard.process.signal(Signal::CONT);

    guard.await_log("put back");
    assert_has(&guard.status(), json!({"paused": true, "problems": null}));
    guard.run(&[]).finish().fails(1, "guard.running");
    assert_pause_works(&guard, &reader);
    assert_eq!(guard.probe().sample(DENIED), Outcome::DENIED);
}

fn an_events_file_that_is_taken_away_is_made_anew() {
    let guard = Guard::start(&[]);
    let (log, moved) = (guard.event_file(), guard.scratch.path("moved"));
    let refuse = || {
        let reader = guard.probe();
        assert_eq!(reader.sample(DENIED), Outcome::DENIED);
        guard.await_event(json!({"pid": reader.pid}));
        events::only(&guard.events());
    };
    refuse();
    fs::rename(&log, moved).unwrap();
    refuse();
    fs::remove_file(&log).unwrap();
    refuse();
}

fn idle_connections_fail_no_reload() {
    let guard = Guard::start_after("ulimit -n 256", &[]);
    let (reader, socket) = (guard.probe(), guard.scratch.path("state/control.sock"));
    let _idle: Vec<_> = (0..400)
        .map(|_| UnixStream::connect(&socket).unwrap())
        .collect();
    guard.await_reload(|| guard.set_rules(json!([deny("uptime", "/proc/uptime")])));
    assert_eq!(reader.sample("/proc/uptime"), Outcome::DENIED);
    assert!(!guard.process.stderr().contains("refused"));
}

fn deleted_pins_are_put_back() {
    let before = kernel::all();
    let mut guard = Guard::start(&["--persist"]);
    let reader = guard.probe();
    guard.process.signal(Signal::STOP);
    fs::remove_dir_all(PINS).unwrap();
    assert_pause_works(&guard, &reader);
    guard.process.signal(Signal::CONT);

    guard.await_log("put back");
    guard.kill();
    assert_eq!(reader.child().sample(DENIED), Outcome::DENIED);
    assert_pause_works(&guard, &reader);
    guard.restart(host::readguard(), &["--persist"]);
    assert_eq!(reader.sample(DENIED), Outcome::DENIED, "it kept its tag");
    drop(guard);
    kernel::await_return_to(&before);
}

fn a_dead_guards_hooks_are_described_as_they_are() {
    let mut guard = Guard::start(&["--persist"]);
    let reader = guard.probe();
    guard.kill();
    let status = || {
        guard
            .command("status")
            .finish()
            .fails(1, "guard.not-running")
    };
    status().says("stays in force");
    guard.command("pause").finish().succeeds();
    assert!(!status().says("PAUSED").stderr.contains("in force"));
    guard.command("resume").finish().succeeds();

    fs::remove_dir_all(PINS).unwrap();
    wait_until("the hooks to go", || {
        reader.sample(DENIED) == Outcome::SAMPLED
    });
    guard.command("resume").finish().says("no guard is loaded");
    fs::remove_dir_all(guard.scratch.path("state")).unwrap();
    assert!(!status().stderr.contains("force"));
}

fn a_dir_that_others_can_write_is_reported() {
    let mut guard = Guard::start(&METRICS);
    let (dir, marker) = (
        guard.scratch.path("state"),
        guard.scratch.path("state/paused"),
    );
    let set_mode = |mode| fs::set_permissions(&dir, Permissions::from_mode(mode)).unwrap();
    set_mode(0o777);
    guard.await_log("guard.state-dir");
    assert_reported(&guard, "guard.state-dir");
    assert_pause_works(&guard, &guard.probe());
    fs::write(&marker, "").unwrap();
    chown(&marker, Some(NOBODY), None).unwrap();
    set_mode(0o755);
    await_recovery(&guard, "guard.state-dir");

    guard.kill();
    guard.restart(host::readguard(), &[]);
    assert_eq!(
        guard.probe().sample(DENIED),
        Outcome::DENIED,
        "another user's pause"
    );
}

fn pins_that_cannot_be_put_back_are_reported() {
    let guard = Guard::start(&["--persist", METRICS[0], METRICS[1]]);
    let reader = guard.probe();
    let cover = Mount::tmpfs("/sys/fs/bpf", c"");
    assert_reported(&guard, "persist.unpinned");
    assert_has(&guard.status(), json!({"persistent": false}));
    assert_pause_works(&guard, &reader);
    drop(cover);
    await_recovery(&guard, "persist.unpinned");
    assert_has(&guard.status(), json!({"persistent": true}));
}

fn a_socket_that_cannot_be_put_back_is_reported() {
    let guard = Guard::start(&METRICS);
    let reader = guard.probe();
    let cover = Mount::tmpfs(&guard.scratch.path("state"), c"mode=755,nr_inodes=1");
    assert_eq!(problem_metric("guard.unreachable"), Some(1));
    guard.await_log("guard.unreachable");
    guard
        .command("status")
        .finish()
        .fails(1, "guard.not-running")
        .says("still enforces");
    let mut exec = guard.exec_as("agent", &[]);
    exec.arg("true")
        .finish()
        .succeeds()
        .says("or the built-in one");

    guard
        .command("pause")
        .finish()
        .says("it has taken effect, but a restart will undo this");
    assert_eq!(reader.sample(DENIED), Outcome::SAMPLED);
    drop(cover);
    await_recovery(&guard, "guard.unreachable");
}

fn a_full_events_disk_is_reported() {
    let setup = Setup::new();
    let _disk = Mount::tmpfs(&setup.scratch.make_dir("disk"), c"size=64k");
    let (filler, log) = (
        setup.scratch.path("disk/filler"),
        setup.scratch.path("disk/log"),
    );
    fs::write(&filler, vec![0; 64 << 10]).unwrap();
    let process = (setup.command("run").args(METRICS))
        .args(["--policy", &setup.policy_file(), "--events", &log])
        .start();
    let guard = Guard::when_ready(setup, process);
    let reader = guard.probe();
    assert_pause_works(&guard, &reader);

    assert_reported(&guard, "events.cannot-write");
    wait_until("both to be lost", || {
        guard.status()["counters"]["lost"] == 2
    });
    assert_eq!(metric("events_lost_total"), Some(2));
    fs::remove_file(filler).unwrap();
    await_recovery(&guard, "events.cannot-write");
    let written = events::parse(&guard.scratch.read("disk/log"));
    assert_has(
        events::only(&written),
        json!({"action": "lost", "count": 2}),
    );
}

fn a_failed_self_test_is_reported() {
    let guard = Guard::start(&METRICS);
    let reader = guard.probe();
    let status_of_reader = || {
        guard
            .command("status")
            .args(["--pid", &reader.pid.to_string()])
            .finish()
    };
    // Mount an ordinary file over the one that the guard's self-test expects to be denied.
    let cover = Mount::bind(
        &guard.policy_file(),
        &format!("/proc/{}/limits", guard.process.pid),
    );
    assert_reported(&guard, "host.not-enforced");
    assert_has(&guard.status(), json!({"verified": false}));
    assert_eq!(get("/readyz").unwrap().0, 503);
    status_of_reader().exits(1);
    assert_pause_works(&guard, &reader);

    drop(cover);
    wait_until("the guard to be ready", || get("/readyz").unwrap().0 == 200);
    await_recovery(&guard, "host.not-enforced");
    status_of_reader().succeeds();
}
