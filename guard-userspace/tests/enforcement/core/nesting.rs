//! A stand-alone `exec` beneath another.

use serde_json::json;

use crate::{
    probe::{Descendant, Outcome, Plan, Probe},
    support::{
        Case, KIB, Launch, MIB, Setup,
        events::{self, assert_has},
        host::{self, Engine},
        policy::{self, DENIED, FULL, URANDOM, ZERO},
    },
};

const UPTIME: &str = "/proc/uptime";

/// Not for eBPF, where each stand-alone `exec` gets events only for its own policies.
pub fn cases() -> Vec<Case> {
    let cases = [
        Case::new(both_policies_hold_and_both_runs_hear),
        Case::new(an_inner_audit_loosens_nothing),
        Case::new(an_inner_timeout_spares_the_outer_run),
    ];
    cases
        .map(|it| it.only_for(&[Engine::Seccomp, Engine::Watch]))
        .into()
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
    nested.continue_in(Descendant::Daemon);
    nested.assert_denied(UPTIME);
    nested.assert_denied(DENIED);
    nested.assert_capped(ZERO, 64 * KIB);
    nested.assert_capped(URANDOM, MIB);
    assert_eq!(parent.sample(UPTIME), Outcome::SAMPLED);
    parent.assert_denied(FULL);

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
    assert_eq!(nested.read_file(UPTIME, Plan::SAMPLE), Outcome::SAMPLED);
    nested.assert_denied(DENIED);
    nested.assert_capped(ZERO, MIB);
    nested.finish().succeeds();
    // An engine that acts late may find both limits passed at once.
    if host::is_exact() {
        let totals = events::with(&inner.events(), json!({"action": "total"}));
        assert_has(events::only(&totals), json!({"rule": "less", "bytes": MIB}));
    }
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
