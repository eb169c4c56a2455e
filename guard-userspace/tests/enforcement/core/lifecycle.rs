//! Starting, reloading, pausing and stopping a guard.

use std::{env, fs};

use rustix::process::Signal;
use serde_json::json;

use crate::{
    probe::{Confinement, Outcome, Plan, Probe, Request},
    support::{
        Case, Guard, Launch, MIB, Role, Setup, Shared,
        events::{self, assert_has},
        kernel,
        policy::{self, DENIED, ZERO, cap, deny},
        wait_for, wait_until,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(ready_means_that_the_self_test_passed),
        Case::new(a_second_guard_is_refused),
        Case::new(a_bad_policy_is_refused_before_anything_is_loaded),
        Case::new(a_killed_guard_leaves_nothing_behind),
        Case::new(reloads_change_the_rules_and_keep_the_budgets),
        Case::new(pause_turns_everything_into_audit),
        Case::new(a_pause_ends_by_itself),
        Case::new(a_guard_starts_on_a_dir_of_comments),
    ]
}

fn ready_means_that_the_self_test_passed() {
    // With an ordinary file mounted over one that the self-test reads, the LSM hooks attach but
    // refuse nothing.
    for (tried, content, code) in [
        (ZERO, vec![0; 1 << 20], "host.not-counted"),
        (
            "/proc/self/limits",
            fs::read("/proc/self/limits").unwrap(),
            "host.not-enforced",
        ),
    ] {
        let (setup, host) = (Setup::new(), Probe::unguarded());
        host.must(Request::Bind {
            from: setup.scratch.write("ordinary", content),
            on: tried.into(),
        });
        let refused = host.finish_as(&setup.run(&[])).fails(3, code);
        assert!(!refused.stderr.contains("ready"), "{refused:?}");
    }

    let guard = Shared::guard();
    let status = guard.status();
    assert_has(
        &status,
        json!({"verified": true, "paused": false, "persistent": false}),
    );
    match env::var("READGUARD_EXPECT_MECHANISM") {
        Ok(expected) => assert_eq!(status["mechanism"], expected),
        Err(_) => assert!(status["mechanism"] == "lsm" || status["mechanism"] == "fmod_ret"),
    }
}

fn a_second_guard_is_refused() {
    let guard = Shared::guard();
    guard.run(&[]).finish().fails(1, "guard.running");
    assert_eq!(
        guard.probe_in(Role::Enforced).sample(DENIED),
        Outcome::DENIED
    );
}

fn a_bad_policy_is_refused_before_anything_is_loaded() {
    let setup = Setup::new();
    // Without bpf(2), a guard that went to the kernel first would blame the host.
    let run = || {
        let probe = Probe::unguarded();
        probe.must(Request::Confine(Confinement::DisableCall(libc::SYS_bpf)));
        probe.finish_as(&setup.run(&[]))
    };
    run().fails(3, "host.");

    let bad_policies = [
        policy::for_tag(&setup.tag, json!([cap("zero", ZERO, "maxBytes", "0")])),
        policy::for_tag(
            &setup.tag,
            json!([cap("zero", ZERO, "maxSequential", "1MiB")]),
        ),
        policy::for_tag(&setup.tag, json!([deny("passwd", "/etc/passwd")])),
        policy::for_tag(&setup.tag, policy::rules()).repeat(2),
        policy::document("nobody", json!({"rules": policy::rules()})),
    ];
    for text in bad_policies {
        setup.set_policy(&text);
        run().fails(1, "policy.").says("policy.yaml");
    }
}

fn a_killed_guard_leaves_nothing_behind() {
    let mut guard = Guard::start(&["--output", "json"]);
    let reader = guard.probe();
    assert_eq!(reader.sample(DENIED), Outcome::DENIED);
    let printed = wait_for("an event on stdout", || {
        events::parse(&guard.process.stdout()).pop()
    });
    assert_eq!(printed, guard.await_event(json!({"pid": reader.pid})));

    let loaded = guard.kernel_objects();
    guard.kill();
    kernel::await_removal(&loaded);
    assert_eq!(reader.sample(DENIED), Outcome::SAMPLED);
    guard
        .command("status")
        .finish()
        .fails(1, "guard.not-running");
}

fn reloads_change_the_rules_and_keep_the_budgets() {
    let guard = Guard::start(&[]);
    let reader = guard.probe();
    let (zero, uptime) = (reader.open(ZERO), reader.open("/proc/uptime"));
    assert_eq!(reader.read(zero, Plan::STREAM), Outcome::capped(MIB));

    guard.await_reload(|| guard.process.signal(Signal::HUP));
    assert_eq!(reader.read(zero, Plan::STREAM), Outcome::capped(0));

    let raised = json!([
        deny("uptime", "/proc/uptime"),
        cap("zero", ZERO, "maxBytes", "1.5MiB")
    ]);
    guard.await_reload(|| guard.set_rules(raised));
    assert_eq!(reader.read(zero, Plan::STREAM), Outcome::capped(MIB / 2));
    assert_eq!(reader.read(uptime, Plan::SAMPLE), Outcome::DENIED);
    assert_eq!(reader.sample(DENIED), Outcome::SAMPLED);

    guard.set_rules(json!([cap("zero", ZERO, "maxBytes", "1M")]));
    let error = wait_for("the error to show", || {
        guard.status().get("reloadError").cloned()
    });
    assert_has(&error, json!({"code": "policy.invalid-size"}));
    assert_eq!(
        reader.sample("/proc/uptime"),
        Outcome::DENIED,
        "the old policy stays"
    );

    guard.await_reload(|| guard.set_rules(json!([deny("denied", DENIED)])));
    assert_has(&guard.status(), json!({"reloadError": null}));
    assert_eq!(
        reader.read(zero, Plan::STREAM),
        Outcome::STREAMED,
        "its rule has gone"
    );
    assert_eq!(reader.sample(DENIED), Outcome::DENIED);
}

fn pause_turns_everything_into_audit() {
    let mut guard = Guard::start(&[]);
    let reader = guard.probe();
    let zero = reader.open(ZERO);
    assert_eq!(reader.read(zero, Plan::STREAM), Outcome::capped(MIB));

    guard.command("pause").finish().succeeds();
    assert_eq!(reader.read(zero, Plan::STREAM), Outcome::STREAMED);
    assert_eq!(reader.sample(DENIED), Outcome::SAMPLED);
    assert_has(
        &guard.await_event(json!({"rule": "denied"})),
        json!({"enforced": false}),
    );
    assert_has(&guard.status(), json!({"paused": true}));
    guard
        .command("status")
        .args(["--pid", &reader.pid.to_string()])
        .finish()
        .exits(1);

    guard.command("resume").finish().succeeds();
    assert_eq!(reader.read(zero, Plan::SAMPLE), Outcome::capped(0));
    assert_eq!(reader.sample(DENIED), Outcome::DENIED);

    let loaded = guard.kernel_objects();
    guard.stop();
    kernel::await_removal(&loaded);
}

fn a_pause_ends_by_itself() {
    let mut guard = Guard::start(&["--persist"]);
    let reader = guard.probe();
    let pause = |guard: &Guard, length| {
        guard
            .command("pause")
            .args(["--for", length])
            .finish()
            .succeeds()
    };
    pause(&guard, "1h");
    assert_eq!(reader.sample(DENIED), Outcome::SAMPLED);
    assert!(guard.await_event(json!({"action": "pause"}))["until"].is_string());
    assert!(guard.status()["pausedUntil"].is_string());
    pause(&guard, "2s");
    guard.await_event(json!({"action": "resume"}));
    guard.await_log("resumed");
    assert_eq!(reader.sample(DENIED), Outcome::DENIED);

    guard.kill();
    pause(&guard, "1h");
    assert_eq!(reader.sample(DENIED), Outcome::SAMPLED);
    pause(&guard, "1s");
    wait_until("the pause to end", || {
        reader.sample(DENIED) == Outcome::DENIED
    });
}

fn a_guard_starts_on_a_dir_of_comments() {
    let setup = Setup::new();
    setup.set_policy("# kind: ReadPolicy\n");
    let process = setup
        .command("run")
        .args(["--policy", &setup.scratch.path("policies")])
        .start();
    let guard = Guard::when_ready(setup, process);
    guard.await_log("the built-in one stands in");
    let reader = Probe::under(guard.exec_as("agent", &[]));
    assert_eq!(reader.stream(policy::PAGEMAP).errno, Some(libc::EFBIG));
}
