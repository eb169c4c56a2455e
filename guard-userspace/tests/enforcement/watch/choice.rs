//! When `auto` picks the watch engine. None of this is done as root, for whom `auto` tries eBPF.

use std::{fs, process::Command};

use serde_json::json;

use crate::{
    probe::{Confinement, Descendant, Probe, Request},
    support::{
        Case, DoctorOutput, Finished, Launch, MIB, Scratch, Setup, events, host,
        policy::{self, DENIED, ZERO},
        skip,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(it_is_the_default_and_says_so_only_if_asked),
        Case::new(a_rule_about_the_first_byte_gets_seccomp),
        Case::new(where_seccomp_is_needed_and_missing_the_rule_is_named),
        Case::new(an_outer_watchers_policy_holds_beneath_an_inner_seccomp),
        Case::new(it_starts_beneath_another_supervisor),
        Case::new(it_needs_no_call_newer_than_linux_3_10),
        Case::new(the_command_never_runs_with_a_foreign_proc),
    ]
}

fn exec(state: &Scratch, flags: &[&str]) -> Command {
    let mut exec = Command::new("env");
    exec.args(["-u", "READGUARD_ENGINE"]).arg(host::readguard());
    exec.args(["exec", "--state-dir", &state.path("")])
        .args(flags)
        .arg("--");
    exec
}

fn as_user(command: &Command) -> Finished {
    Probe::as_ordinary_user().finish_as(command)
}

fn engine_of(mut exec: Command) -> String {
    let state = Scratch::new();
    exec.arg(host::readguard()).args([
        "status",
        "--output",
        "json",
        "--state-dir",
        &state.path(""),
    ]);
    let finished = as_user(&exec).succeeds();
    assert_eq!(finished.stderr, "");
    finished.json()["workload"]["execs"][0]["engine"]
        .as_str()
        .unwrap()
        .to_owned()
}

fn it_is_the_default_and_says_so_only_if_asked() {
    let state = Scratch::new();
    for flags in [
        &[][..],
        &["--audit"],
        &["--engine", ""],
        &["--engine", "watch"],
    ] {
        assert_eq!(engine_of(exec(&state, flags)), "watch");
    }
    let mut asked = Command::new("env");
    asked
        .arg("READGUARD_LOG=info")
        .args(exec(&state, &[]).words());
    as_user(asked.arg("true"))
        .says("using the watch engine, since")
        .says("BPF");
    as_user(exec(&state, &["--engine", "bpf"]).arg("true")).fails(125, "host.no-privilege");
    assert_eq!(
        DoctorOutput::of(Probe::as_ordinary_user()).0["execEngine"],
        "watch"
    );

    fs::write(state.path("lock"), "").unwrap();
    let notice = as_user(exec(&state, &[]).arg("true"))
        .succeeds()
        .says("your own policies or the built-in one");
    assert_eq!(notice.stderr.lines().count(), 1, "{notice:?}");
}

fn policy_file(setup: &Setup, spec: serde_json::Value) -> String {
    setup.set_policy(&policy::document("own", spec));
    setup.policy_file()
}

fn a_rule_about_the_first_byte_gets_seccomp() {
    if !host::kernel_is_at_least(5, 14) {
        skip("the seccomp engine needs Linux 5.14");
    }
    let setup = Setup::new();
    for (spec, engine) in [
        (json!({"rules": [policy::deny("mine", DENIED)]}), "seccomp"),
        (
            json!({"rules": [policy::cap("mine", ZERO, "maxBytes", "1MiB")]}),
            "seccomp",
        ),
        (json!({"include": ["strict"]}), "seccomp"),
        (
            json!({"include": ["baseline"], "rules": [policy::cap("mine", ZERO, "maxBytes", "8GiB")]}),
            "watch",
        ),
    ] {
        let file = policy_file(&setup, spec);
        let mut doctor = Command::new(host::readguard());
        doctor.args([
            "doctor", "--engine", "auto", "--output", "json", "--policy", &file,
        ]);
        assert_eq!(as_user(&doctor).succeeds().json()["execEngine"], engine);
        assert_eq!(
            engine_of(exec(&setup.scratch, &["--policy", &file])),
            engine
        );
        assert_eq!(
            engine_of(exec(&setup.scratch, &["--policy", &file, "--audit"])),
            engine
        );
    }
}

fn where_seccomp_is_needed_and_missing_the_rule_is_named() {
    let setup = Setup::new();
    let file = policy_file(&setup, json!({"rules": [policy::deny("mine", DENIED)]}));
    let without_seccomp = |flags: &[&str]| {
        let probe = Probe::as_ordinary_user();
        probe.must(Request::Confine(Confinement::DisableCall(
            libc::SYS_seccomp,
        )));
        let flags = [&["--policy", &file], flags].concat();
        probe.finish_as(exec(&setup.scratch, &flags).args(["echo", "ran"]))
    };
    let refused = without_seccomp(&[]).fails(125, "host.no-seccomp");
    assert_eq!(
        refused
            .says("rule `mine` of policy `own`")
            .says("--engine watch")
            .stdout,
        ""
    );
    let late = without_seccomp(&["--engine", "watch"]).succeeds();
    late.says("ran").says("only late").says("rule `mine`");
}

fn an_outer_watchers_policy_holds_beneath_an_inner_seccomp() {
    if !host::kernel_is_at_least(5, 14) {
        skip("the seccomp engine needs Linux 5.14");
    }
    let setup = Setup::new();
    let file = policy_file(&setup, json!({"rules": [policy::deny("mine", DENIED)]}));
    let mut both = exec(&setup.scratch, &[]);
    both.args(exec(&setup.scratch, &["--policy", &file]).words());
    let script = format!("cat {DENIED}; head -c 8G /proc/self/pagemap | wc -c");
    let finished = as_user(both.args(["sh", "-c", &script]))
        .says("Permission denied")
        .says("1048576");
    assert_eq!(
        finished.stderr.matches("readguard: ").count(),
        2,
        "{finished:?}"
    );
}

fn it_starts_beneath_another_supervisor() {
    let (state, mut probe) = (Scratch::new(), Probe::as_ordinary_user());
    probe.must(Request::Confine(Confinement::Listener));
    probe.continue_under(exec(&state, &[]));
    probe.assert_capped(policy::PAGEMAP, MIB);
}

fn the_command_never_runs_with_a_foreign_proc() {
    let (setup, mut probe) = (Setup::new(), Probe::unguarded());
    probe.continue_in(Descendant::Namespaces);
    let refused = probe.finish_as(setup.exec_alone(&[]).args(["echo", "ran"]));
    assert_eq!(refused.fails(125, "host.no-proc").stdout, "");
}

fn it_needs_no_call_newer_than_linux_3_10() {
    let (state, probe) = (Scratch::new(), Probe::as_ordinary_user());
    probe.must(Request::Confine(Confinement::DisableCallsFrom(
        libc::SYS_finit_module + 1,
    )));
    let script = r#"head -c 8G /proc/self/pagemap >/dev/null; wc -c </dev/zero >/dev/null
        $0 events --recent --output json; exec sleep 600"#;
    let mut exec = exec(
        &state,
        &["--timeout", if host::is_guest() { "60s" } else { "4s" }],
    );
    let finished = probe
        .finish_as(exec.args(["sh", "-c", script]).arg(host::readguard()))
        .exits(124);
    let rules: Vec<_> = events::parse(&finished.stdout)
        .iter()
        .map(|it| it["rule"].clone())
        .collect();
    assert_eq!(rules, ["pagemap", "endless-devices"], "{finished:?}");
}
