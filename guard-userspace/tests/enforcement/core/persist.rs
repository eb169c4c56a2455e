//! With `--persist`, enforcement outlives the guard.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::{
    probe::{Outcome, Plan, Probe},
    support::{
        Case, Guard, Launch, MIB, Setup,
        events::{self, assert_has},
        host, kernel,
        policy::{DENIED, ZERO},
        wait_until,
    },
};

const PERSIST: &[&str] = &["--persist"];

pub fn cases() -> Vec<Case> {
    vec![
        Case::dangerous(tags_and_budgets_survive_until_unload),
        Case::dangerous(pause_needs_no_guard_and_spares_other_state_dirs),
        Case::dangerous(counts_add_up_and_a_run_hears_on_after_a_kill),
        Case::dangerous(a_bpffs_that_would_vanish_is_refused),
    ]
}

fn tags_and_budgets_survive_until_unload() {
    let before = kernel::all();
    let mut guard = Guard::start(PERSIST);
    assert_has(&guard.status(), json!({"persistent": true}));
    let reader = guard.probe();
    let (zero, quarter) = (reader.open(ZERO), Plan::up_to(MIB / 4));
    assert_eq!(reader.read(zero, quarter), Outcome::done(MIB / 4));

    guard.kill();
    assert_eq!(reader.read(zero, quarter), Outcome::done(MIB / 4));
    let born_meanwhile = reader.child();
    assert_eq!(born_meanwhile.sample(DENIED), Outcome::DENIED);
    assert_eq!(Probe::unguarded().sample(DENIED), Outcome::SAMPLED);

    let upgraded = guard.scratch.dir().join("readguard");
    fs::hard_link(host::readguard(), &upgraded).unwrap();
    guard.restart(&upgraded, PERSIST);
    assert_eq!(
        reader.read(zero, Plan::STREAM),
        Outcome::capped(MIB / 2),
        "each byte counts once"
    );
    assert_eq!(born_meanwhile.sample(DENIED), Outcome::DENIED);
    let while_away = guard.await_event(json!({"pid": born_meanwhile.pid}));
    assert_has(
        &while_away,
        json!({"rule": "denied", "workload": guard.tag}),
    );

    guard.stop();
    assert_eq!(reader.sample(DENIED), Outcome::DENIED);
    guard.command("unload").finish().succeeds();
    kernel::await_return_to(&before);
    assert_eq!(reader.sample(DENIED), Outcome::SAMPLED);
}

fn pause_needs_no_guard_and_spares_other_state_dirs() {
    let (mut guard, mut neighbour) = (Guard::start(PERSIST), Guard::start(PERSIST));
    let (reader, neighbours_reader) = (guard.probe(), neighbour.probe());
    let zero = reader.open(ZERO);
    assert_eq!(reader.read(zero, Plan::STREAM), Outcome::capped(MIB));
    guard.kill();
    neighbour.kill();

    guard.command("pause").finish().succeeds();
    assert_eq!(reader.read(zero, Plan::STREAM), Outcome::STREAMED);
    assert_eq!(neighbours_reader.sample(DENIED), Outcome::DENIED);

    guard.restart(host::readguard(), PERSIST);
    assert_has(&guard.status(), json!({"paused": true}));
    assert_eq!(reader.sample(DENIED), Outcome::SAMPLED);
    guard.kill();
    guard.command("resume").finish().succeeds();
    assert_eq!(reader.read(zero, Plan::SAMPLE), Outcome::capped(0));

    guard.command("unload").finish().succeeds();
    assert_eq!(neighbours_reader.sample(DENIED), Outcome::DENIED);
}

fn counts_add_up_and_a_run_hears_on_after_a_kill() {
    let mut guard = Guard::start(PERSIST);
    let reader = Probe::under(guard.exec(&["--events", &guard.scratch.path("own")]));
    let refuse =
        |times| (0..times).for_each(|_| assert_eq!(reader.sample(DENIED), Outcome::DENIED));
    let total = |log: String| -> u64 {
        events::parse(&log)
            .iter()
            .filter_map(|it| it["count"].as_u64())
            .sum()
    };
    // Each process's first refusal is sent to the guard. It logs the first at once, and folds the
    // rest into a line that it has not written when it is killed.
    for _ in 0..5 {
        assert_eq!(reader.child().sample(DENIED), Outcome::DENIED);
    }
    refuse(20);
    guard.kill();
    refuse(10);
    guard.restart(host::readguard(), PERSIST);
    let later = reader.child();
    assert_eq!(later.sample(DENIED), Outcome::DENIED);
    wait_until("the counts to add up", || {
        total(guard.scratch.read("events.jsonl")) == 36
    });
    // The killed guard's unwritten events are counted as lost, and belong to no run.
    wait_until("the run to hear of the next refusal", || {
        let own = events::parse(&guard.scratch.read("own"));
        own.iter().any(|it| it["pid"] == later.pid)
    });

    guard.process.signal(Signal::STOP);
    let refused = guard.exec(&[]).arg("true").finish();
    guard.process.signal(Signal::CONT);
    refused.exits(125).says("is stopped");
}

fn a_bpffs_that_would_vanish_is_refused() {
    let (before, container) = (kernel::all(), Probe::unguarded());
    container.mount("bpf", "/sys/fs/bpf");
    container
        .finish_as(&Setup::new().run(PERSIST))
        .fails(1, "persist.volatile-bpffs");
    kernel::await_return_to(&before);
}
