//! From the last release to this one: its pins, its clients and its guard.

use std::{process::Command, thread, time::Instant};

use serde_json::json;

use crate::{
    probe::{Outcome, Plan, Probe},
    support::{
        Case, Guard, Hammer, Launch, MIB, Setup,
        events::assert_has,
        host, kernel,
        policy::{DENIED, URANDOM, ZERO},
        wait_until,
    },
};

const PERSIST: &[&str] = &["--persist"];

pub fn cases() -> Vec<Case> {
    vec![
        Case::dangerous(nothing_gets_through_and_there_is_no_way_back),
        Case::dangerous(a_pause_survives),
        Case::dangerous(an_upgrade_can_be_killed_at_any_point),
        Case::dangerous(each_release_serves_the_others_clients),
    ]
}

/// `readguard SUBCOMMAND` of the last release.
fn released(setup: &Setup, subcommand: &str) -> Command {
    let mut command = Command::new(host::released());
    command.args([subcommand, "--state-dir", &setup.scratch.path("state")]);
    command
}

fn released_probe(setup: &Setup) -> Probe {
    let mut exec = released(setup, "exec");
    exec.args(["--tag", &setup.tag, "--"]);
    Probe::under(exec)
}

fn nothing_gets_through_and_there_is_no_way_back() {
    let before = kernel::all();
    let mut guard = Guard::start_from(host::released(), PERSIST);
    let (reader, hammer) = (
        released_probe(&guard),
        Hammer::start(&guard, released_probe(&guard)),
    );
    let (zero, quarter) = (reader.open(ZERO), Plan::up_to(MIB / 4));
    assert_eq!(reader.read(zero, quarter), Outcome::done(MIB / 4));
    hammer.await_more_attempts();
    let old = guard.status();
    guard.stop();
    assert_eq!(reader.read(zero, quarter), Outcome::done(MIB / 4));
    let born_meanwhile = reader.child();
    assert_eq!(born_meanwhile.sample("/dev/full"), Outcome::DENIED);

    guard.restart(host::readguard(), PERSIST);
    assert_eq!(
        reader.read(zero, Plan::STREAM),
        Outcome::capped(MIB / 2),
        "each byte counts once"
    );
    assert_eq!(born_meanwhile.child().stream(URANDOM), Outcome::capped(MIB));
    assert_eq!(Probe::unguarded().sample(DENIED), Outcome::SAMPLED);
    guard.await_event(json!({"pid": born_meanwhile.pid, "rule": "full", "workload": guard.tag}));
    let new = guard.status();
    for counter in ["/generation", "/counters/refused"] {
        let [old, new] = [&old, &new].map(|status| status.pointer(counter).unwrap().as_u64());
        assert!(new > old, "{counter}: {old:?}, then {new:?}");
    }

    guard.stop();
    let mut going_back = Command::new(host::released());
    going_back
        .args(guard.run(PERSIST).get_args())
        .finish()
        .fails(1, "persist.unknown-version");
    assert_eq!(reader.sample(DENIED), Outcome::DENIED);
    guard.restart(host::readguard(), PERSIST);
    hammer.assert_nothing_got_through();

    drop((reader, born_meanwhile));
    wait_until("the carried slots to come back", || {
        let tables = &guard.status()["tables"];
        tables["threads"]["used"] == 0 && tables["files"]["used"] == 0
    });
    drop(guard);
    kernel::await_return_to(&before);
}

fn a_pause_survives() {
    let mut guard = Guard::start_from(host::released(), PERSIST);
    let reader = released_probe(&guard);
    released(&guard, "pause").finish().succeeds();
    guard.kill();
    guard.restart(host::readguard(), PERSIST);
    assert_has(&guard.status(), json!({"paused": true}));
    assert_eq!(reader.sample(DENIED), Outcome::SAMPLED);
    guard.command("resume").finish().succeeds();
    assert_eq!(reader.sample(DENIED), Outcome::DENIED);
}

fn an_upgrade_can_be_killed_at_any_point() {
    const STEPS: u32 = 12;
    let before = kernel::all();
    let started = Instant::now();
    drop(Guard::start(&[]));
    let start_up = started.elapsed();

    let mut guard = Guard::start_from(host::released(), PERSIST);
    let (reader, hammer) = (
        released_probe(&guard),
        Hammer::start(&guard, released_probe(&guard)),
    );
    let zero = reader.open(ZERO);
    guard.kill();
    for step in 1..=STEPS {
        guard.process = guard.run(PERSIST).start();
        thread::sleep(2 * start_up * step / STEPS);
        assert_eq!(
            reader.read(zero, Plan::up_to(MIB / 16)),
            Outcome::done(MIB / 16)
        );
        guard.kill();
    }
    guard.restart(host::readguard(), PERSIST);
    assert_eq!(reader.read(zero, Plan::STREAM), Outcome::capped(MIB / 4));
    hammer.assert_nothing_got_through();
    drop(guard);
    kernel::await_return_to(&before);
}

fn each_release_serves_the_others_clients() {
    for binary in [host::released(), host::readguard()] {
        let guard = Guard::start_from(binary, &[]);
        for reader in [released_probe(&guard), guard.probe()] {
            assert_eq!(reader.sample(DENIED), Outcome::DENIED);
            for mut status in [released(&guard, "status"), guard.command("status")] {
                status
                    .args(["--pid", &reader.pid.to_string()])
                    .finish()
                    .succeeds();
            }
            for (switch, outcome) in [("pause", Outcome::SAMPLED), ("resume", Outcome::DENIED)] {
                released(&guard, switch).finish().succeeds();
                assert_eq!(reader.sample(DENIED), outcome);
            }
            reader.finish().succeeds().says("rule `denied`");
        }
        for mut events in [released(&guard, "events"), guard.command("events")] {
            events
                .arg("--recent")
                .finish()
                .succeeds()
                .says("rule `denied`");
        }
    }
}
