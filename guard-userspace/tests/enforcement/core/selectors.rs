//! Who is guarded: tags, cgroups, executables, and all their descendants.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use serde_json::{Value, json};

use crate::{
    probe::{Descendant, FLAG, Outcome, Plan, Probe, Request},
    support::{
        Case, Cgroup, Launch, MIB, NOBODY, Role, Setup, Shared,
        events::assert_has,
        host,
        policy::{self, DENIED, ZERO},
        scratch,
    },
};

pub fn cases() -> Vec<Case> {
    use Descendant::*;
    let descendants = [
        Thread,
        LastThread,
        Fork,
        Exec,
        ExecFromThread,
        Session,
        Daemon,
        Namespaces,
        UserNamespace,
    ];
    Case::each(a_tag_passes_to, descendants)
        .chain([
            Case::new(a_cgroup_selects_old_and_new_members),
            Case::new(an_executable_selects_old_and_new_processes),
            Case::new(a_variable_selects_old_and_new_processes),
            Case::new(a_user_and_a_unit_select_old_and_new_processes),
        ])
        .collect()
}

#[track_caller]
fn is_guarded(probe: &Probe) -> bool {
    let outcome = probe.sample(DENIED);
    assert!(
        [Outcome::DENIED, Outcome::SAMPLED].contains(&outcome),
        "{outcome:?}"
    );
    outcome == Outcome::DENIED
}

fn selecting(workloads: Value, exclude: Value) -> String {
    policy::document(
        "selected",
        json!({"workloads": workloads, "exclude": exclude, "rules": policy::rules()}),
    )
}

fn a_tag_passes_to(descendant: Descendant) {
    let guard = Shared::guard();
    let (mut tagged, mut untagged) = (guard.probe_in(Role::Enforced), Probe::unguarded());
    tagged.continue_in(descendant);
    untagged.continue_in(descendant);
    assert!(is_guarded(&tagged));
    assert!(!is_guarded(&untagged));
    guard.await_event(json!({"task": tagged.task}));
}

fn a_cgroup_selects_old_and_new_members() {
    let top = format!("/{}", scratch::unique());
    let make = |path: &str| Cgroup::new(&format!("{top}{path}"));
    let (_top, old, beside) = (make(""), make("/agent-old.service"), make("/other.service"));
    let old_below = make("/agent-old.service/below");
    let (existing, existing_below) = (old.probe(), old_below.probe());
    let (denied, zero) = (existing.open(DENIED), existing.open(ZERO));
    assert_eq!(existing.read(denied, Plan::SAMPLE), Outcome::SAMPLED);

    let setup = Setup::new();
    setup.set_policy(&selecting(
        json!([{"cgroup": format!("{top}/agent-*.service")}]),
        json!([{"cgroup": format!("{top}/agent-new.service/profiler")}, {"tag": setup.tag}]),
    ));
    let guard = setup.start(&[]);
    assert!(is_guarded(&existing) && is_guarded(&existing_below));
    assert_eq!(
        existing.read(denied, Plan::SAMPLE),
        Outcome::DENIED,
        "opened before the guard started"
    );
    assert_eq!(existing.read(zero, Plan::STREAM), Outcome::capped(MIB));
    let event = guard.await_event(json!({"pid": existing.pid}));
    assert_has(
        &event,
        json!({"cgroup": format!("{top}/agent-old.service")}),
    );

    let new = make("/agent-new.service");
    let (new_below, excluded) = (
        make("/agent-new.service/below"),
        make("/agent-new.service/profiler"),
    );
    let mover = Probe::unguarded();
    let is_reported_guarded = || {
        guard
            .command("status")
            .args(["--pid", &mover.pid.to_string()])
            .finish()
            .status
            .success()
    };
    for (cgroup, selected) in [
        (&beside, false),
        (&new, true),
        (&excluded, false),
        (&new_below, true),
    ] {
        cgroup.admit(&mover);
        assert_eq!(
            (is_guarded(&mover), is_reported_guarded()),
            (selected, selected)
        );
    }
    let mut child = mover.child();
    child.continue_in(Descendant::Namespaces);
    assert!(is_guarded(&child));

    guard.await_reload(|| {
        guard.set_policy(&selecting(
            json!([{"cgroup": format!("{top}/other.service")}]),
            json!([]),
        ))
    });
    assert!(!is_guarded(&existing), "a reload takes a selection back");
    assert!(is_guarded(&beside.probe()));
}

fn an_executable_selects_old_and_new_processes() {
    let setup = Setup::new();
    let [by_name, by_path, script, excluded] = [(); 4].map(|()| scratch::unique());
    let named = setup.scratch.link(&by_name, host::probe());
    let exempt = setup.scratch.link(&excluded, host::probe());
    let copy = setup.scratch.path(&by_path);
    fs::copy(host::probe(), &copy).unwrap();
    setup.scratch.make_dir("elsewhere");
    let namesake = setup
        .scratch
        .link(&format!("elsewhere/{by_path}"), host::probe());
    let launcher = setup.scratch.write(
        &script,
        format!("#!/bin/sh\n{} \"$@\"\n", host::probe().display()),
    );
    fs::set_permissions(&launcher, Permissions::from_mode(0o755)).unwrap();
    setup.set_policy(&selecting(
        json!([{"executable": by_name}, {"executable": copy}, {"executable": script}]),
        json!([{"executable": excluded}]),
    ));

    let binaries = [&named, &copy, &launcher];
    let existing = binaries.map(Probe::from_binary);
    let existing_child = existing[0].child();
    assert!(!existing.iter().any(is_guarded));

    let _guard = setup.start(&[]);
    assert_eq!(
        existing.each_ref().map(is_guarded),
        [true; 3],
        "already running"
    );
    assert!(is_guarded(&existing_child));
    for binary in binaries {
        let mut started_later = Probe::from_binary(binary);
        assert!(is_guarded(&started_later), "{binary}");
        started_later.continue_in(Descendant::Daemon);
        started_later.continue_in(Descendant::Exec);
        assert!(is_guarded(&started_later), "a descendant of {binary}");
    }
    assert!(
        !is_guarded(&Probe::unguarded()),
        "the same file, under another name"
    );
    assert!(
        !is_guarded(&Probe::from_binary(namesake)),
        "the same name, at another path"
    );

    let mut leaver = Probe::from_binary(&named);
    leaver.exec(Command::new(exempt).arg(FLAG));
    leaver.await_start();
    assert!(!is_guarded(&leaver), "`exclude` takes it out again");
}

fn a_variable_selects_old_and_new_processes() {
    let setup = Setup::new();
    setup.set_policy(&selecting(
        json!([{"env": "TEST_ANY"}, {"env": "TEST_ONE=yes"}]),
        json!([{"env": "TEST_SPARED"}]),
    ));
    let with = |variables: &[(&str, &str)]| {
        let mut command = Command::new(host::probe());
        Probe::launch(command.arg(FLAG).envs(variables.iter().copied()), None)
    };
    let cases: [(&[_], _); 7] = [
        (&[("TEST_ANY", "")], true),
        (&[("TEST_ONE", "yes")], true),
        (&[("TEST_ONE", "yes!")], false),
        (&[("TEST_ANYTHING", "1")], false),
        (&[("OTHER", "TEST_ANY=1")], false),
        (&[("TEST_ANY", "1"), ("TEST_SPARED", "1")], false),
        (
            &[
                ("LONG", &"x".repeat(100_000)),
                ("TEST_ANY", &"x".repeat(999)),
            ],
            true,
        ),
    ];
    let existing = cases.map(|(variables, _)| with(variables));
    let guard = setup.start(&[]);
    for ((variables, is_selected), existing) in cases.into_iter().zip(&existing) {
        let outcomes = [existing, &with(variables)].map(is_guarded);
        assert_eq!(outcomes, [is_selected; 2], "{}", variables[0].0);
    }

    let agent = with(&[("TEST_ANY", "1")]);
    let mut command = agent.child();
    command.exec(
        Command::new("env")
            .args(["-i", "TEST_ONE=yes"])
            .arg(host::probe())
            .arg(FLAG),
    );
    command.await_start();
    let [first, second] = [&agent, &command].map(|probe| {
        assert!(is_guarded(probe));
        guard.await_event(json!({"pid": probe.pid}))["run"].take()
    });
    assert_eq!(first, second, "a further variable starts no run");

    let read = |shell: &mut Command| shell.args(std::iter::repeat_n("TEST_ANY=1", 5000)).finish();
    let script = format!("true <{DENIED}");
    read(&mut host::shell(&script)).succeeds();
    read(host::shell(&script).env("TEST_ANY", "1")).says("Permission denied");
}

fn a_user_and_a_unit_select_old_and_new_processes() {
    let (setup, unit) = (Setup::new(), scratch::unique());
    let slice = format!("/{unit}.slice");
    let make = |path: &str| Cgroup::new(&format!("{slice}{path}"));
    let (_slice, service, other) = (
        make(""),
        make(&format!("/{unit}@1.service")),
        make("/other.service"),
    );
    let users = json!([{"user": NOBODY}, {"user": "no-such-user"}, {"unit": format!("{unit}@")}]);
    setup.set_policy(&selecting(users, json!([])));
    let all = || {
        [
            Probe::as_user(NOBODY),
            service.probe(),
            Probe::as_user(NOBODY - 1),
            other.probe(),
        ]
    };

    let existing = all();
    let guard = setup.start(&[]);
    for probes in [existing, all()] {
        assert_eq!(
            probes.each_ref().map(is_guarded),
            [true, true, false, false]
        );
        assert_eq!(probes[0].stream(ZERO), Outcome::capped(MIB));
    }
    guard.await_event(json!({"workload": NOBODY.to_string()}));
    guard.await_log("policy.unknown-user");

    let root = Probe::unguarded();
    assert!(!is_guarded(&root));
    root.must(Request::SetUser(NOBODY));
    assert!(is_guarded(&root), "with no `exec`");
}
