//! `allow`, `deny` and `cap`, and which rule decides.

use serde_json::json;

use crate::{
    probe::{Outcome, Plan, Probe, Request},
    support::{
        Case, MIB, Role, STEP_TIMEOUT, Shared,
        events::{assert_after, assert_has},
        host,
        policy::{DENIED, PAGEMAP, ZERO},
        wait_until,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(deny_fails_and_is_reported),
        Case::new(cap_delivers_its_limit_and_keeps_failing),
        Case::new(an_untagged_reader_is_untouched_at_the_same_moment),
        Case::new(write_only_opens_and_listings_are_untouched).exact(),
        Case::new(the_first_matching_rule_decides),
        Case::new(the_strictest_policy_wins),
    ]
}

fn deny_fails_and_is_reported() {
    let guard = Shared::guard();
    let reader = guard.probe_in(Role::Enforced);
    assert_eq!(Probe::unguarded().sample(DENIED), Outcome::SAMPLED);
    reader.assert_denied(DENIED);
    assert_eq!(reader.try_open(DENIED) == Outcome::DENIED, host::is_exact());

    let event = guard.await_event(json!({"task": reader.task}));
    let expected = json!({
        "action": "deny", "enforced": true, "policy": "enforced", "rule": "denied", "path": DENIED,
        "pid": reader.pid, "uid": rustix::process::getuid().as_raw(), "comm": "probe", "exe": host::probe(), "count": 1,
        "workload": guard.tag_of(Role::Enforced), "limit": null, "limitKind": null,
    });
    assert_has(&event, expected);
    let time = humantime::parse_rfc3339(event["time"].as_str().unwrap()).unwrap();
    let age = time.elapsed().unwrap_or_else(|early| early.duration());
    assert!(age < STEP_TIMEOUT, "{event}");
}

fn cap_delivers_its_limit_and_keeps_failing() {
    let guard = Shared::guard();
    let reader = guard.probe_in(Role::Enforced);
    assert_eq!(Probe::unguarded().stream(ZERO), Outcome::STREAMED);

    let zero = reader.open(ZERO);
    reader.assert_stopped(zero, Plan::STREAM, Outcome::capped(MIB));
    assert_eq!(reader.read(zero, Plan::SAMPLE), Outcome::capped(0));
    reader.must(Request::SeekTo(zero, 0));
    assert_eq!(reader.read(zero, Plan::SAMPLE), Outcome::capped(0));
    // A new open has a new budget.
    reader.assert_capped(ZERO, MIB);

    let expected = json!({
        "action": "cap", "enforced": true, "rule": "zero", "path": ZERO,
        "limit": MIB, "limitKind": "maxBytes", "count": 1,
    });
    let event = guard.await_event(json!({"task": reader.task}));
    assert_has(&event, expected);
    assert_after(&event, MIB);
}

fn an_untagged_reader_is_untouched_at_the_same_moment() {
    let guard = Shared::guard();
    let (tagged, untagged) = (guard.probe_in(Role::Enforced), Probe::unguarded());
    let zero = tagged.open(ZERO);
    tagged.assert_stopped(zero, Plan::STREAM, Outcome::capped(MIB));

    tagged.must(Request::StartReadLoop(DENIED.into(), zero));
    let before = tagged.must(Request::CountAttempts);
    wait_until("refusals to overlap with the reads", || {
        assert_eq!(untagged.sample(DENIED), Outcome::SAMPLED);
        assert_eq!(untagged.stream(ZERO), Outcome::STREAMED);
        tagged.must(Request::CountAttempts) > before + 100
    });
    tagged.must(Request::StopReadLoop);
    guard.assert_no_event_from(&untagged);
}

fn write_only_opens_and_listings_are_untouched() {
    let guard = Shared::guard();
    let (reader, lister) = (
        guard.probe_in(Role::Enforced),
        guard.probe_in(Role::Patterns),
    );
    reader.must(Request::Open("/dev/full".into(), libc::O_WRONLY));
    reader.must(Request::Open("/dev/full".into(), libc::O_PATH));
    assert!(lister.must(Request::List("/proc/sys/kernel".into())) > 10);
    guard.assert_no_event_from(&reader);
    guard.assert_no_event_from(&lister);

    assert_eq!(
        reader.ask(Request::Open("/dev/full".into(), libc::O_RDWR)),
        Outcome::DENIED
    );
}

fn the_first_matching_rule_decides() {
    let guard = Shared::guard();
    let (reader, control) = (guard.probe_in(Role::Patterns), Probe::unguarded());
    let byte = |probe: &Probe, path| probe.read_file(path, Plan::once(1));
    let denied = [
        "/proc/sys/kernel/osrelease",
        "/proc/sys/kernel/random/boot_id",
        "/proc/self/statm",
        "/sys/devices/system/cpu/online",
    ];
    for path in denied {
        assert_eq!(byte(&control, path), Outcome::done(1), "{path}");
        reader.assert_denied(path);
    }
    let allowed = [
        "/proc/sys/kernel/ostype",
        "/proc/self/stat",
        "/proc/self/status",
        "/sys/devices/system/cpu/possible",
    ];
    for path in allowed {
        assert_eq!(byte(&reader, path), Outcome::done(1), "{path}");
    }

    let anothers = format!("/proc/{}/pagemap", control.pid);
    assert_eq!(
        reader.stream(PAGEMAP),
        Outcome::STREAMED,
        "its own rule lifts the included one"
    );
    assert_eq!(
        reader.stream("/proc/thread-self/pagemap"),
        Outcome::STREAMED
    );
    // The rule for `/proc/self` covers no other process's file.
    reader.assert_capped(&anothers, MIB);
}

fn the_strictest_policy_wins() {
    let guard = Shared::guard();
    let (reader, control) = (guard.probe_in(Role::Layered), Probe::unguarded());
    assert_eq!(control.sample(DENIED), Outcome::SAMPLED);
    assert_eq!(control.stream(ZERO), Outcome::STREAMED);

    reader.assert_denied(DENIED);
    reader.assert_capped(ZERO, MIB);
    for rule in ["denied", "zero"] {
        let event = guard.await_event(json!({"task": reader.task, "rule": rule, "enforced": true}));
        assert_has(&event, json!({"policy": "severe"}));
    }
}
