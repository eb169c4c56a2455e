//! `kill`, `quiet`, and `mode: audit` on one rule.

use serde_json::json;

use crate::{
    probe::{Outcome, Probe},
    support::{
        Case, KIB, Launch, MIB, Role, Shared,
        events::{self, assert_has},
        policy::{FULL, URANDOM, ZERO},
        scratch,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(kill_ends_the_reader_and_nobody_else),
        Case::new(quiet_refuses_with_no_event),
        Case::new(an_audited_rule_hides_no_other).exact(),
    ]
}

fn kill_ends_the_reader_and_nobody_else() {
    let guard = Shared::guard();
    for (path, rule) in [(FULL, "fatal"), (URANDOM, "fatal-cap")] {
        let script = format!("head -c 8G {path} >/dev/null; echo status $?");
        let run = |role, task: &str| {
            let mut exec = guard.logged_in(role, &["--task", task]);
            exec.args(["sh", "-c", &script]).finish().succeeds()
        };
        run(Role::Enforced, "control").says("status 1\n");
        let task = scratch::unique();
        run(Role::RuleOptions, &task).says("status 137");
        let event = guard.await_event(json!({"task": task}));
        assert_has(&event, json!({"rule": rule, "killed": true}));
    }
}

fn quiet_refuses_with_no_event() {
    let guard = Shared::guard();
    let reader = guard.probe_in(Role::RuleOptions);
    assert_eq!(Probe::unguarded().sample("/proc/uptime"), Outcome::SAMPLED);
    reader.assert_denied("/proc/uptime");
    guard.assert_no_event_from(&reader);
}

fn an_audited_rule_hides_no_other() {
    let guard = Shared::guard();
    let reader = guard.probe_in(Role::RuleOptions);
    reader.assert_capped(ZERO, MIB);
    let log = guard.settled(json!({"task": reader.task, "action": "cap"}));
    for (rule, enforced, limit) in [("trial", false, 64 * KIB), ("zero", true, MIB)] {
        let found = events::with(&log, json!({"rule": rule}));
        let expected = json!({"enforced": enforced, "limit": limit, "killed": null});
        assert_has(events::only(&found), expected);
    }
}
