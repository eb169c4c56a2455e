//! `exec --policy` honours `exclude`, so that a trial behaves as the running guard would.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use serde_json::{Value, json};

use crate::{
    probe::{Outcome, Probe, Request},
    support::{
        Case, Cgroup, Launch, Scratch, Setup, host,
        policy::{self, DENIED, FULL, READ_DENIED},
        scratch,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(a_program_is_excluded_with_its_descendants),
        Case::new(a_program_that_cannot_run_excludes_nobody),
        Case::dangerous(a_cgroup_is_excluded),
        Case::new(what_one_run_cannot_know_is_warned_of),
    ]
}

fn excluding(selectors: Value) -> Setup {
    let setup = Setup::new();
    setup.set_policy(&policy::document(
        "picky",
        json!({"exclude": selectors, "rules": policy::rules()}),
    ));
    setup
}

fn a_program_is_excluded_with_its_descendants() {
    let (programs, name) = (Scratch::new(), scratch::unique());
    let shell = host::program("sh");
    let [by_name, by_path] = [&*name, "by-path"].map(|name| programs.path(name));
    for script in [&by_name, &by_path] {
        fs::write(script, format!("#!{}\n\"$@\"\n", shell.display())).unwrap();
        fs::set_permissions(script, Permissions::from_mode(0o755)).unwrap();
    }
    let link = programs.link("link", &by_path);
    let setup = excluding(json!([{"executable": name}, {"executable": link}]));

    let bound = if host::is_exact() { "1" } else { "2G" };
    let read = format!("head -c {bound} {FULL} >/dev/null 2>&1; echo $?");
    let script = format!("{read}; {by_name} sh -c '{read}'; {by_path} sh -c '{read}'; {read}");
    let finished = setup
        .exec_alone(&[])
        .args(["sh", "-c", &script])
        .finish()
        .succeeds();
    assert_eq!(
        (&*finished.stdout, &*finished.warnings()),
        ("1\n0\n0\n1\n", "")
    );
}

fn a_program_that_cannot_run_excludes_nobody() {
    let setup = excluding(json!([{"executable": "tool"}]));
    let tool = setup.scratch.write("tool", "#!/bin/sh\n");
    // Root can run a file that has any execute bit set.
    let mode = if host::is_root() { 0o644 } else { 0o655 };
    fs::set_permissions(&tool, Permissions::from_mode(mode)).unwrap();
    let probe = Probe::under(setup.exec_alone(&[]));
    assert_eq!(probe.ask(Request::Exec(vec![tool.into()])), Outcome::DENIED);
    probe.assert_denied(DENIED);
}

fn a_cgroup_is_excluded() {
    let path = format!("/{}", scratch::unique());
    let (cgroup, setup) = (Cgroup::new(&path), excluding(json!([{"cgroup": path}])));
    let parent = Probe::under(setup.exec_alone(&[]));
    let child = parent.child();
    child.assert_denied(DENIED);
    cgroup.admit(&child);
    assert_eq!(child.sample(DENIED), Outcome::SAMPLED);
    parent.assert_denied(DENIED);
}

fn what_one_run_cannot_know_is_warned_of() {
    let setup = excluding(json!([{"pod": {"namespaces": ["trusted"]}}, {"tag": "trusted"}]));
    let finished = setup
        .exec_alone(&[])
        .args(["sh", "-c", READ_DENIED])
        .finish()
        .exits(1);
    finished
        .says("policy.yaml:")
        .says("`exclude` by pod or tag has no effect");
}
