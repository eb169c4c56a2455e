//! `attach` guards a process that is already running.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    probe::{Descendant, Outcome, Plan, Probe, Request},
    support::{
        Case, Finished, Launch, MIB, NOBODY, Setup,
        events::{self, assert_has},
        host,
        policy::{self, PAGEMAP, ZERO},
        skip, wait_until,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(it_guards_descendants_and_orphans_and_nobody_else),
        Case::new(a_guarded_process_is_left_as_it_is),
        Case::new(a_dry_run_can_be_followed_by_the_real_one),
        Case::new(the_hook_hears_and_no_pipe_is_held_open),
        Case::new(what_another_run_traces_is_not_left_to_it),
        Case::new(ending_the_watcher_ends_the_watch),
        Case::new(what_cannot_be_watched_is_refused),
    ]
}

fn attach(setup: &Setup, pid: u32, flags: &[&str]) -> Finished {
    setup
        .command("attach")
        .args(flags)
        .arg(pid.to_string())
        .finish()
}

fn runs_around(setup: &Setup, pid: u32) -> Vec<Value> {
    let mut status = setup.command("status");
    let finished = status
        .args(["--output", "json", "--pid", &pid.to_string()])
        .finish();
    let answer: Value = serde_json::from_str(&finished.stdout).unwrap_or_default();
    answer["workload"]["execs"]
        .as_array()
        .cloned()
        .unwrap_or_default()
}

fn watcher_of(setup: &Setup, pid: u32) -> u32 {
    events::only(&runs_around(setup, pid))["watcher"]
        .as_u64()
        .unwrap() as u32
}

fn it_guards_descendants_and_orphans_and_nobody_else() {
    let (setup, parent) = (Setup::new(), Probe::unguarded());
    let (target, sibling) = (parent.child(), parent.child());
    let mut earlier = target.child();
    let flags = ["--events", &setup.event_file(), "--task", "t-1"];
    assert_eq!(attach(&setup, target.pid, &flags).succeeds().warnings(), "");
    let (watcher, mut later) = (watcher_of(&setup, target.pid), target.child());

    let rows = events::parse(
        &setup
            .command("ps")
            .args(["--output", "json"])
            .finish()
            .stdout,
    );
    let rows = events::with(&rows, json!({"watcher": watcher}));
    assert_has(
        events::only(&rows),
        json!({"pid": target.pid, "guarded": true, "engine": "watch"}),
    );
    target.assert_capped(PAGEMAP, MIB);
    let mut recent = setup.command("events");
    recent.args(["--recent", "--run", rows[0]["run"].as_str().unwrap()]);
    recent.finish().succeeds().says("pagemap");
    drop(target);
    for orphan in [&mut earlier, &mut later] {
        orphan.continue_in(Descendant::Daemon);
        orphan.assert_capped(PAGEMAP, MIB);
        assert_eq!(watcher_of(&setup, orphan.pid), watcher);
    }
    for stranger in [&parent, &sibling] {
        stranger.must(Request::ReadFile(PAGEMAP.into(), Plan::up_to(256 * MIB)));
        assert!(runs_around(&setup, stranger.pid).is_empty());
    }

    drop((earlier, later, parent, sibling));
    wait_until("the watcher to end", || !host::is_running(watcher));
    assert_eq!(
        events::count(&events::with(&setup.events(), json!({"task": "t-1"}))),
        3
    );
}

fn a_guarded_process_is_left_as_it_is() {
    let setup = Setup::new();
    let (attached, started) = (Probe::unguarded(), Probe::under(setup.exec_alone(&[])));
    attach(&setup, attached.pid, &[]).succeeds();
    for pid in [attached.pid, started.pid] {
        let before = runs_around(&setup, pid);
        assert_eq!(attach(&setup, pid, &[]).succeeds().stderr, "");
        attach(&setup, pid, &["--policy", &setup.policy_file()])
            .succeeds()
            .says("no effect");
        assert_eq!((before.len(), &runs_around(&setup, pid)), (1, &before));
    }
}

fn a_dry_run_can_be_followed_by_the_real_one() {
    let (setup, target) = (Setup::new(), Probe::unguarded());
    attach(
        &setup,
        target.pid,
        &["--audit", "--events", &setup.event_file()],
    )
    .succeeds();
    target.must(Request::ReadFile(PAGEMAP.into(), Plan::up_to(512 * MIB)));
    setup.await_event(json!({"rule": "pagemap", "enforced": false}));

    attach(&setup, target.pid, &[]).succeeds();
    assert_has(
        &runs_around(&setup, target.pid)[0],
        json!({"enforced": ["default"]}),
    );
    target.assert_capped(PAGEMAP, MIB);
}

fn the_hook_hears_and_no_pipe_is_held_open() {
    let script = r#"said=$($0 attach $$ 2>&1); head -c 64G /proc/self/pagemap >/dev/null
        echo '{"hook_event_name": "PostToolUse"}' | $0 hook"#;
    let finished = host::shell(script).arg(host::readguard()).finish();
    finished
        .succeeds()
        .says("File too large")
        .says("Rule `pagemap`");
}

fn what_another_run_traces_is_not_left_to_it() {
    if !host::kernel_is_at_least(5, 14) {
        skip("the seccomp engine needs Linux 5.14");
    }
    let (setup, target) = (Setup::new(), Probe::unguarded());
    let (mut inner, mut exec) = (target.child(), Command::new(host::readguard()));
    exec.args([
        "exec",
        "--engine",
        "seccomp",
        "--policy",
        &setup.policy_file(),
        "--tag",
        &setup.tag,
        "--",
    ]);
    setup.set_rules(json!([policy::deny("other", policy::DENIED)]));
    inner.continue_under(exec);
    attach(&setup, target.pid, &["--events", &setup.event_file()]).succeeds();
    inner.exec(&host::shell(
        "exec head -c 64G /proc/self/pagemap >/dev/null",
    ));
    setup.await_event(json!({"rule": "pagemap", "killed": true}));
}

fn ending_the_watcher_ends_the_watch() {
    let (setup, target) = (Setup::new(), Probe::unguarded());
    attach(
        &setup,
        target.pid,
        &["--policy", &setup.policy_file(), "--tag", &setup.tag],
    )
    .succeeds();
    let (watcher, zero) = (watcher_of(&setup, target.pid), target.open(ZERO));
    target.assert_stopped(zero, Plan::STREAM, Outcome::capped(MIB));

    host::shell(&format!("kill {watcher}")).finish().succeeds();
    wait_until("the watcher to end", || !host::is_running(watcher));
    assert!(runs_around(&setup, target.pid).is_empty());
    assert_eq!(target.read(zero, Plan::STREAM), Outcome::STREAMED);
}

fn what_cannot_be_watched_is_refused() {
    let (setup, target) = (Setup::new(), Probe::unguarded());
    attach(&setup, i32::MAX as u32, &[]).fails(1, "status.no-such-process");
    let missing = attach(
        &setup,
        target.pid,
        &["--policy", &setup.scratch.path("missing")],
    );
    missing.fails(1, "policy.unreadable");
    if host::is_root() {
        let mut attach = setup.command("attach");
        let anothers = Probe::as_user(NOBODY).finish_as(attach.arg(target.pid.to_string()));
        anothers.fails(1, "attach.out-of-reach");
    }
    assert!(runs_around(&setup, target.pid).is_empty());
}
