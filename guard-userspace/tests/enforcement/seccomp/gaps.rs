//! What the engine cannot see is counted, and left to a watcher.

use std::process::Command;

use serde_json::json;

use crate::{
    probe::{Confinement, Outcome, Plan, Probe, Request, Way},
    support::{
        Case, Launch, MIB, NOBODY, Setup,
        events::{self, assert_has},
        host,
        policy::{DENIED, ZERO},
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(a_process_that_cannot_be_inspected),
        Case::new(a_file_that_is_moved_out_of_the_window),
        Case::new(a_full_window),
        Case::new(a_limit_that_is_lowered_beneath_the_window),
        Case::new(aio),
        Case::new(a_refused_io_uring_or_listener_is_reported_once),
    ]
}

pub const LONG: Plan = Plan::STREAM.endless();

#[track_caller]
pub fn assert_capped_late(outcome: Outcome) {
    assert!(
        outcome.errno == Some(libc::EFBIG) && outcome.amount >= MIB,
        "{outcome:?}"
    );
}

/// Ends the run, whose log and stderr must report this many unseen calls.
#[track_caller]
fn assert_unseen(setup: &Setup, probe: Probe, reason: &str, calls: u64) {
    let pid = probe.pid;
    probe
        .finish()
        .succeeds()
        .says(&format!("could not watch {calls} of"));
    let lines = events::with(&setup.events(), json!({"action": "unseen"}));
    assert_has(
        &lines[0],
        json!({"reason": reason, "pid": pid, "comm": "probe", "calls": 1, "count": null}),
    );
    assert_eq!(
        lines
            .iter()
            .filter_map(|line| line["calls"].as_u64())
            .sum::<u64>(),
        calls,
        "{lines:?}"
    );
    let report = Command::new(host::readguard())
        .args(["report", "--output", "json", &setup.event_file()])
        .finish();
    assert_has(
        &report.succeeds().json(),
        json!({"unseen": calls, "skippedLines": 0}),
    );
}

fn a_process_that_cannot_be_inspected() {
    let setup = Setup::new();
    // Root may inspect any process.
    let mut probe = Probe::unguarded();
    if host::is_root() {
        std::os::unix::fs::chown(setup.scratch.dir(), Some(NOBODY), None).unwrap();
        probe.must(Request::SetUser(NOBODY));
    }
    probe.continue_under(setup.exec_alone(&[]));
    assert_eq!(probe.sample(DENIED), Outcome::DENIED);
    probe.must(Request::Confine(Confinement::NotDumpable));
    for _ in 0..3 {
        assert_eq!(probe.sample(DENIED), Outcome::SAMPLED);
    }
    assert_unseen(&setup, probe, "unreadable", 3);
}

fn a_file_that_is_moved_out_of_the_window() {
    let setup = Setup::new();
    let probe = Probe::under(setup.exec_alone(&[]));
    probe.must(Request::DuplicateTo(probe.open("/proc/uptime"), 76));
    probe.must(Request::DuplicateTo(probe.open(ZERO), 77));
    assert_capped_late(probe.read(77, LONG));
    assert_unseen(&setup, probe, "moved", 1);
}

fn a_full_window() {
    let setup = Setup::new();
    let probe = Probe::under(setup.exec_alone(&[]));
    // The counts are exact only while the watcher has no file. On arm64, its interrupt can cut a
    // read short.
    let mut files: Vec<_> = (0..64).map(|_| probe.open(ZERO)).collect();
    assert_eq!(probe.read(files[63], Plan::STREAM), Outcome::capped(MIB));
    files.extend([probe.open(ZERO), probe.open(ZERO)]);
    assert!(files.iter().all(|&file| file < libc::FD_SETSIZE as i32));
    assert_capped_late(probe.read(files[64], LONG));
    for index in [64, 65, 7] {
        probe.must(Request::Close(files[index]));
    }
    assert_eq!(probe.stream(ZERO), Outcome::capped(MIB));
    assert_unseen(&setup, probe, "noRoom", 2);
}

fn a_limit_that_is_lowered_beneath_the_window() {
    let (setup, mut probe) = (Setup::new(), Probe::unguarded());
    probe.must(Request::Confine(Confinement::LimitFiles(64)));
    probe.continue_under(setup.exec_alone(&[]));
    assert_eq!(
        probe.stream(ZERO),
        Outcome::capped(MIB),
        "the window starts out beneath the limit"
    );
    assert!(probe.open(ZERO) < 60, "a shell needs room above it");
    probe.must(Request::Confine(Confinement::LimitFiles(16)));
    assert_capped_late(probe.read_file(ZERO, LONG));
    assert_unseen(&setup, probe, "noRoom", 1);
}

fn aio() {
    let setup = Setup::new();
    let probe = Probe::under(setup.exec_alone(&[]));
    assert_eq!(
        probe.read_file(ZERO, Plan::STREAM.by(Way::Aio)),
        Outcome::STREAMED
    );
    assert_unseen(&setup, probe, "aio", 1);
}

fn a_refused_io_uring_or_listener_is_reported_once() {
    let setup = Setup::new();
    let probe = Probe::under(setup.exec_alone(&[]));
    for _ in 0..3 {
        let ring = probe.read_file(ZERO, Plan::STREAM.by(Way::IoUring));
        assert_eq!(ring, Outcome::stopped(0, libc::ENOSYS));
        let listener = probe.ask(Request::Confine(Confinement::Listener));
        assert_eq!(listener, Outcome::stopped(0, libc::EBUSY));
    }
    let mut hook = host::shell(r#"echo '{"hook_event_name": "PostToolUse"}' | $0 hook"#);
    let told = probe.finish_as(hook.arg(host::readguard()));
    told.says("was refused io_uring")
        .says("was refused a seccomp listener");
    let reasons: Vec<_> = setup
        .events()
        .iter()
        .map(|it| it["reason"].clone())
        .collect();
    assert_eq!(reasons, ["ioUring", "listener"]);
    let mut report = Command::new(host::readguard());
    report.args([
        "report",
        "--suggest",
        "--policy",
        &setup.policy_file(),
        &setup.event_file(),
    ]);
    report.finish().succeeds();
}
