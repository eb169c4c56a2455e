//! Audit mode, and the steps from an audit to an enforced policy.

use std::process::Command;

use serde_json::json;

use crate::{
    probe::{Outcome, Plan, Probe, Request},
    support::{
        Case, Guard, KIB, Launch, MIB, Role, Setup, Shared,
        events::{self, assert_has},
        host,
        policy::{DENIED, PAGEMAP, URANDOM, ZERO},
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(the_flag_refuses_nothing_and_reports_each_open_file_once).needs_guard(),
        Case::new(each_open_file_is_reported_once_and_then_its_total),
        Case::new(an_audit_policy_runs_beside_an_enforcing_one),
        Case::new(exec_audit_affects_its_own_run_only),
        Case::new(a_suggested_policy_passes_the_recorded_work_and_no_more).exact(),
    ]
}

fn the_flag_refuses_nothing_and_reports_each_open_file_once() {
    let mut guard = Guard::start(&["--audit"]);
    let reader = guard.probe();
    for _ in 0..3 {
        assert_eq!(
            reader.read_file(
                DENIED,
                Plan {
                    chunk: 1,
                    ..Plan::SAMPLE
                }
            ),
            Outcome::SAMPLED
        );
    }
    assert_eq!(
        reader.read_file(ZERO, Plan::up_to(5 * MIB)),
        Outcome::done(5 * MIB)
    );
    assert_eq!(
        reader.sample(URANDOM),
        Outcome::SAMPLED,
        "under its cap, so it has no total"
    );
    assert_eq!(Probe::unguarded().stream(ZERO), Outcome::STREAMED);

    let status = guard.status();
    assert_has(&status["policies"][0], json!({"mode": "audit"}));
    assert_has(&status["counters"], json!({"refused": 0, "audited": 4}));

    guard.stop();
    let log = guard.events();
    let count = |action| {
        events::count(&events::with(
            &log,
            json!({"action": action, "enforced": false}),
        ))
    };
    assert_eq!(
        (count("deny"), count("cap"), events::count(&log)),
        (3, 1, 4),
        "{log:?}"
    );
    let totals = events::with(&log, json!({"action": "total"}));
    assert_has(
        events::only(&totals),
        json!({"rule": "zero", "path": ZERO, "bytes": 5 * MIB, "count": null}),
    );
}

fn each_open_file_is_reported_once_and_then_its_total() {
    let guard = Shared::guard();
    let reader = guard.probe_in(Role::Audited);
    let bytewise = Plan {
        chunk: 1,
        ..Plan::SAMPLE
    };
    guard.read_until_reported(&reader, DENIED, bytewise, json!({"action": "deny"}));
    let read = guard.read_until_reported(
        &reader,
        ZERO,
        Plan::up_to(5 * MIB),
        json!({"action": "cap"}),
    );

    let total = guard.await_event(json!({"task": reader.task, "action": "total"}));
    assert_has(&total, json!({"path": ZERO}));
    let counted = total["bytes"].as_u64().unwrap();
    assert!(
        counted == read || !host::is_exact() && (MIB..read + MIB).contains(&counted),
        "{total}"
    );
    let task = reader.task.clone();
    reader.finish().succeeds();
    assert_eq!(events::count(&guard.settled(json!({"task": task}))), 2);
}

fn an_audit_policy_runs_beside_an_enforcing_one() {
    let guard = Shared::guard();
    let reader = guard.probe_in(Role::Layered);
    guard.read_until_reported(
        &reader,
        "/proc/uptime",
        Plan::SAMPLE,
        json!({"rule": "uptime"}),
    );
    // An audited `allow` weakens nothing.
    reader.assert_denied(DENIED);
    reader.assert_capped(ZERO, MIB);

    let event = |policy, rule| {
        guard.await_event(json!({"task": reader.task, "policy": policy, "rule": rule}))
    };
    assert_has(&event("trial", "uptime"), json!({"enforced": false}));
    // An engine that acts late may find both limits passed at once.
    if host::is_exact() {
        assert_has(
            &event("trial", "zero"),
            json!({"enforced": false, "limit": 64 * KIB}),
        );
    }
    assert_has(
        &event("severe", "zero"),
        json!({"enforced": true, "limit": MIB}),
    );
}

fn exec_audit_affects_its_own_run_only() {
    let guard = Shared::guard();
    let audited = Probe::under(guard.logged_in(Role::Enforced, &["--audit"]));
    let enforced = guard.probe_in(Role::Enforced);
    guard.read_until_reported(&audited, DENIED, Plan::SAMPLE, json!({"pid": audited.pid}));
    enforced.assert_denied(DENIED);
    assert_has(
        &guard.await_event(json!({"pid": audited.pid})),
        json!({"enforced": false}),
    );
}

fn a_suggested_policy_passes_the_recorded_work_and_no_more() {
    let work = |probe: &Probe| {
        assert_eq!(probe.sample(DENIED), Outcome::SAMPLED);
        assert_eq!(
            probe.read_file(ZERO, Plan::up_to(3 * MIB)),
            Outcome::done(3 * MIB)
        );
        let pagemap = probe.open(PAGEMAP);
        probe.must(Request::SeekTo(pagemap, 64 * MIB));
        assert_eq!(probe.read(pagemap, Plan::STREAM), Outcome::STREAMED);
    };
    let readguard = |words: &[&str]| {
        Command::new(host::readguard())
            .args(words)
            .finish()
            .succeeds()
    };

    let trial = Setup::new();
    let audited = Probe::under(trial.exec_alone(&["--audit"]));
    work(&audited);
    audited.finish().succeeds();
    readguard(&["report", &trial.event_file()])
        .says("denied")
        .says("zero")
        .says("pagemap");

    let suggestion = readguard(&[
        "report",
        "--suggest",
        "--policy",
        &trial.policy_file(),
        &trial.event_file(),
    ]);
    let amended = Setup {
        tag: trial.tag.clone(),
        ..Setup::new()
    };
    amended.set_policy(&suggestion.stdout);
    readguard(&["check", &amended.policy_file()]);

    let enforced = Probe::under(amended.exec_alone(&[]));
    work(&enforced);
    // The recorded work never read this file, so the suggested policy still denies it.
    enforced.assert_denied("/dev/full");
    enforced.finish().succeeds();
    assert_has(
        events::only(&amended.events()),
        json!({"path": "/dev/full", "enforced": true}),
    );
}
