//! Upgrades from earlier releases: their pinned state, event logs, policies and clients.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
    thread,
    time::Instant,
};

use serde_json::json;

use crate::{
    probe::{Outcome, Plan, Probe},
    support::{
        Case, Guard, Launch, MIB, ReadLoop, Setup,
        events::assert_has,
        host, kernel,
        policy::{DENIED, URANDOM, ZERO},
        wait_until,
    },
};

const PERSIST: &[&str] = &["--persist"];

#[derive(Clone, Copy, Debug)]
enum Release {
    /// It has this build's pinned format and control protocol.
    Last,
    /// It pins format 1. Its control protocol is no longer served.
    Format1,
}

pub fn cases() -> Vec<Case> {
    let releases = [Release::Last, Release::Format1];
    Case::each(nothing_gets_through, releases)
        .chain(Case::each(a_pause_survives, releases))
        .chain(Case::each(an_upgrade_can_be_killed_at_any_point, releases))
        .chain(Case::each(its_event_log_and_policies_are_read, releases))
        .chain([Case::new(each_release_serves_the_others_clients)])
        .map(Case::guest_only)
        .collect()
}

impl Release {
    /// Where xtask built it. The release's `policies` directory is beside it.
    fn built(self) -> PathBuf {
        let path = env::var_os(match self {
            Self::Last => "READGUARD_RELEASED",
            Self::Format1 => "READGUARD_RELEASED_FORMAT_1",
        });
        path.expect("run `cargo xtask test --upgrade`").into()
    }

    fn binary(self) -> &'static Path {
        static COPIES: [OnceLock<PathBuf>; 2] = [const { OnceLock::new() }; 2];
        COPIES[self as usize].get_or_init(|| host::stage(&self.built(), &format!("{self:?}")))
    }

    /// This release's `readguard SUBCOMMAND`.
    fn command(self, setup: &Setup, subcommand: &str) -> Command {
        let mut command = Command::new(self.binary());
        command.args([subcommand, "--state-dir", &setup.scratch.path("state")]);
        command
    }

    fn probe(self, setup: &Setup) -> Probe {
        let mut exec = self.command(setup, "exec");
        exec.args(["--tag", &setup.tag, "--"]);
        Probe::under(exec)
    }
}

fn nothing_gets_through(release: Release) {
    let before = kernel::all();
    let mut guard = Guard::start_from(release.binary(), PERSIST);
    let (reader, read_loop) = (
        release.probe(&guard),
        ReadLoop::start(&guard, release.probe(&guard)),
    );
    let (zero, quarter) = (reader.open(ZERO), Plan::up_to(MIB / 4));
    assert_eq!(reader.read(zero, quarter), Outcome::done(MIB / 4));
    read_loop.await_more_attempts();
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
    // A rollback takes over too if the format is the same. Otherwise it leaves the pins in force.
    match release {
        Release::Last => {
            guard.restart(release.binary(), PERSIST);
            guard.stop();
        }
        Release::Format1 => {
            let mut rollback = Command::new(release.binary());
            rollback.args(guard.run(PERSIST).get_args());
            rollback.finish().fails(1, "persist.unknown-version");
        }
    }
    assert_eq!(reader.sample(DENIED), Outcome::DENIED);
    guard.restart(host::readguard(), PERSIST);
    read_loop.assert_nothing_got_through();

    drop((reader, born_meanwhile));
    wait_until("the carried slots to come back", || {
        let tables = &guard.status()["tables"];
        tables["threads"]["used"] == 0 && tables["files"]["used"] == 0
    });
    drop(guard);
    kernel::await_return_to(&before);
}

fn a_pause_survives(release: Release) {
    let mut guard = Guard::start_from(release.binary(), PERSIST);
    let reader = release.probe(&guard);
    release.command(&guard, "pause").finish().succeeds();
    guard.kill();
    guard.restart(host::readguard(), PERSIST);
    assert_has(&guard.status(), json!({"paused": true}));
    assert_eq!(reader.sample(DENIED), Outcome::SAMPLED);
    guard.command("resume").finish().succeeds();
    assert_eq!(reader.sample(DENIED), Outcome::DENIED);
}

fn an_upgrade_can_be_killed_at_any_point(release: Release) {
    const STEPS: u32 = 12;
    let before = kernel::all();
    let started = Instant::now();
    drop(Guard::start(&[]));
    let start_up = started.elapsed();

    let mut guard = Guard::start_from(release.binary(), PERSIST);
    let (reader, read_loop) = (
        release.probe(&guard),
        ReadLoop::start(&guard, release.probe(&guard)),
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
    read_loop.assert_nothing_got_through();
    drop(guard);
    kernel::await_return_to(&before);
}

fn its_event_log_and_policies_are_read(release: Release) {
    let mut guard = Guard::start_from(release.binary(), &[]);
    let reader = release.probe(&guard);
    reader.assert_denied(DENIED);
    reader.assert_capped(ZERO, MIB);
    guard.await_event(json!({"rule": "zero"}));
    guard.stop();

    let run = |binary: &Path, words: &[&str]| Command::new(binary).args(words).finish().succeeds();
    let (current, log) = (host::readguard(), guard.event_file());
    let report = run(current, &["report", "--output", "json", &log]);
    assert_has(&report.json(), json!({"events": 2, "skippedLines": 0}));
    report.says(DENIED).says(ZERO);

    // Its built-in sets as a user would have saved them, and the policies that it shipped.
    let saved = run(release.binary(), &["rules"]).stdout;
    run(
        current,
        &["check", &guard.scratch.write("saved.yaml", saved)],
    );
    for dir in ["policies", "policies/examples"] {
        let dir = release.built().with_file_name(dir);
        run(current, &["check", dir.to_str().unwrap()]);
    }
}

fn each_release_serves_the_others_clients() {
    let release = Release::Last;
    for binary in [release.binary(), host::readguard()] {
        let guard = Guard::start_from(binary, &[]);
        for reader in [release.probe(&guard), guard.probe()] {
            assert_eq!(reader.sample(DENIED), Outcome::DENIED);
            for mut status in [release.command(&guard, "status"), guard.command("status")] {
                status
                    .args(["--pid", &reader.pid.to_string()])
                    .finish()
                    .succeeds();
            }
            for (switch, outcome) in [("pause", Outcome::SAMPLED), ("resume", Outcome::DENIED)] {
                release.command(&guard, switch).finish().succeeds();
                assert_eq!(reader.sample(DENIED), outcome);
            }
            reader.finish().succeeds().says("rule `denied`");
        }
        for mut events in [release.command(&guard, "events"), guard.command("events")] {
            events
                .arg("--recent")
                .finish()
                .succeeds()
                .says("rule `denied`");
        }
    }
}
