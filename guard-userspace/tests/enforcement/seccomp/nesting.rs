//! An `exec` beneath another joins its supervisor.

use serde_json::json;

use crate::{
    probe::{Descent, Outcome, Probe},
    support::{
        Case, KIB, Launch, MIB, Setup,
        events::{self, assert_has},
        policy::{self, DENIED, URANDOM, ZERO},
    },
};

const UPTIME: &str = "/proc/uptime";

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(both_policies_hold_and_both_runs_hear),
        Case::new(an_inner_audit_loosens_nothing),
        Case::new(an_inner_timeout_spares_the_outer_run),
        Case::new(an_exclusion_that_cannot_be_kept_is_refused),
    ]
}

fn inner_setup() -> Setup {
    let inner = Setup::new();
    inner.set_rules(json!([
        policy::deny("uptime", UPTIME),
        policy::cap("less", ZERO, "maxBytes", "64KiB")
    ]));
    inner
}

fn both_policies_hold_and_both_runs_hear() {
    let (outer, inner) = (Setup::new(), inner_setup());
    let parent = Probe::under(outer.exec_alone(&[]));
    let mut nested = parent.child();
    nested.continue_under(inner.exec_alone(&["--task", "inner"]));
    nested.descend(Descent::Daemon);
    assert_eq!(
        [nested.sample(UPTIME), nested.sample(DENIED)],
        [Outcome::DENIED; 2]
    );
    assert_eq!(
        [nested.stream(ZERO), nested.stream(URANDOM)],
        [Outcome::capped(64 * KIB), Outcome::capped(MIB)]
    );
    assert_eq!(parent.sample(UPTIME), Outcome::SAMPLED);
    assert_eq!(parent.sample("/dev/full"), Outcome::DENIED);

    for rule in ["uptime", "denied", "less", "urandom"] {
        assert_has(
            &inner.await_event(json!({"rule": rule})),
            json!({"task": "inner", "pid": nested.pid}),
        );
        outer.await_event(json!({"rule": rule}));
    }
    outer.await_event(json!({"rule": "full"}));
    assert_eq!(
        [&outer, &inner].map(|run| events::count(&run.events())),
        [5, 4]
    );
}

fn an_inner_audit_loosens_nothing() {
    let (outer, inner) = (Setup::new(), inner_setup());
    let mut nested = Probe::under(outer.exec_alone(&[]));
    nested.continue_under(inner.exec_alone(&["--audit"]));
    assert_eq!(
        [nested.sample(UPTIME), nested.sample(DENIED)],
        [Outcome::SAMPLED, Outcome::DENIED]
    );
    assert_eq!(nested.stream(ZERO), Outcome::capped(MIB));
    nested.finish().succeeds();
    assert_has(
        events::only(&events::with(&inner.events(), json!({"action": "total"}))),
        json!({"rule": "less", "bytes": MIB}),
    );
}

fn an_inner_timeout_spares_the_outer_run() {
    let (outer, inner) = (Setup::new(), inner_setup());
    let mut exec = outer.exec_alone(&[]);
    exec.args([
        "sh",
        "-c",
        &format!(r#""$@" sleep 60; echo $?; cat {UPTIME} >/dev/null"#),
        "sh",
    ]);
    let finished = exec
        .args(inner.exec_alone(&["--timeout", "100ms"]).words())
        .finish();
    assert_eq!(finished.succeeds().stdout, "124\n");
}

fn an_exclusion_that_cannot_be_kept_is_refused() {
    let (outer, inner) = (Setup::new(), Setup::new());
    inner.set_policy(&policy::document(
        "picky",
        json!({"exclude": [{"executable": "cat"}], "rules": policy::rules()}),
    ));
    let finished = outer
        .exec_alone(&[])
        .args(inner.exec_alone(&[]).words())
        .args(["echo", "ran"])
        .finish();
    assert_eq!(finished.fails(125, "exec.cannot-nest").stdout, "");
}
