//! What `ps`, `status --pid`, `explain` and `events` tell an operator.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    probe::{FLAG, Probe},
    support::{
        Case, Finished, Launch, MIB, NOBODY, Role, Setup, Shared,
        events::{self, assert_has},
        host, metrics,
        policy::{self, DENIED, PAGEMAP},
        wait_until,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(ps_offers_to_restart_an_agent_under_exec),
        Case::new(ps_offers_the_policy_to_a_running_guard).needs_guard(),
        Case::new(status_knows_a_stand_alone_run),
        Case::new(status_tells_gone_from_unselected).needs_guard(),
        Case::new(explain_answers_for_a_process),
        Case::new(events_are_filtered).needs_guard(),
        Case::dangerous(a_misspelt_selector_shows_in_the_metrics).needs_guard(),
    ]
}

fn ask(setup: &Setup, subcommand: &str, args: &[&str]) -> Finished {
    setup
        .command(subcommand)
        .args(["--output", "json"])
        .args(args)
        .finish()
}

/// The rows of `ps` for a process.
fn rows(setup: &Setup, pid: u32) -> Vec<Value> {
    let printed = ask(setup, "ps", &[]).succeeds().stdout;
    let rows = printed
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    rows.filter(|row| row["pid"] == pid).collect()
}

fn ps_offers_to_restart_an_agent_under_exec() {
    let setup = Setup::new();
    let claude = setup.scratch.link("claude", host::probe());
    let bare = Probe::from_binary(&claude);
    let row = events::only(&rows(&setup, bare.pid)).clone();
    assert_has(
        &row,
        json!({"guarded": false, "agent": "claude", "restarts": true}),
    );
    assert!(
        rows(&setup, bare.child().pid).is_empty(),
        "one row for each agent"
    );

    let mut offered = host::shell(row["guardWith"].as_str().unwrap());
    offered.env("READGUARD_ENGINE", host::engine().name());
    let restarted = Probe::launch(&mut offered, None);
    restarted.assert_capped(PAGEMAP, MIB);
    assert_has(
        events::only(&rows(&setup, restarted.pid)),
        json!({"guarded": true, "enforced": ["default"], "comm": "claude"}),
    );
    setup
        .command("ps")
        .finish()
        .says("UNGUARDED")
        .says(" guarded ")
        .says(FLAG);
}

fn ps_offers_the_policy_to_a_running_guard() {
    let setup = Setup::new();
    let mut run = setup.command("run");
    let process = run
        .args(["--policy", &setup.scratch.path("policies")])
        .start();
    let guard = crate::support::Guard::when_ready(setup, process);
    let guarded = Probe::under(guard.exec(&["--task", "t-1"]));
    let bare = Probe::from_binary(guard.scratch.link("codex", host::probe()));
    assert_has(
        events::only(&rows(&guard, guarded.pid)),
        json!({"guarded": true, "engine": "guard", "task": "t-1", "processes": 1}),
    );
    let row = events::only(&rows(&guard, bare.pid)).clone();
    assert_has(
        &row,
        json!({"guarded": false, "agent": "codex", "restarts": false}),
    );

    host::shell(row["guardWith"].as_str().unwrap())
        .finish()
        .succeeds();
    wait_until("the agent to be guarded", || {
        rows(&guard, bare.pid)[0]["guarded"] == true
    });
    assert_eq!(bare.stream(PAGEMAP).errno, Some(libc::EFBIG));

    let stranger = Probe::as_user(NOBODY).finish_as(&guard.command("ps"));
    stranger.succeeds().says("Nothing is guarded");
}

fn status_knows_a_stand_alone_run() {
    let setup = Setup::new();
    let status = |pid: u32| ask(&setup, "status", &["--pid", &pid.to_string()]);
    let mut inside = Probe::under(setup.exec_alone(&[]));
    for pid in [inside.pid, inside.child().pid, inside.process().pid] {
        let workload = status(pid).succeeds().json()["workload"].take();
        assert_eq!(workload["enforced"].as_array().unwrap().len(), 1);
    }
    status(Probe::unguarded().pid).fails(1, "guard.not-running");
    status(i32::MAX as u32).fails(1, "status.no-such-process");

    if host::is_root() {
        let mut apart = Command::new(host::program("unshare"));
        apart.arg("--net").args(setup.exec_alone(&[]).words());
        status(Probe::under(apart).pid).fails(1, "status.cannot-tell");
    }
    let audited = Probe::under(setup.exec_alone(&["--audit"]));
    assert_eq!(
        status(audited.pid).exits(1).json()["workload"]["enforced"],
        json!([])
    );
}

fn status_tells_gone_from_unselected() {
    let guard = Shared::guard();
    let status = |pid: u32| {
        guard
            .command("status")
            .args(["--pid", &pid.to_string()])
            .finish()
    };
    status(Probe::unguarded().pid)
        .exits(1)
        .says("no policy selects it\n");
    status(i32::MAX as u32).exits(1).says("no such process");
    let mut inside = guard.probe_in(Role::Enforced);
    status(inside.process().pid)
        .succeeds()
        .says("guarded by enforced");
}

fn explain_answers_for_a_process() {
    let guard = Shared::guard();
    let explain = |probe: &Probe, path: &str| {
        ask(&guard, "explain", &["--pid", &probe.pid.to_string(), path])
            .succeeds()
            .json()
    };
    let (patterns, audited) = (
        guard.probe_in(Role::Patterns),
        guard.probe_in(Role::Audited),
    );
    assert_has(
        &explain(&audited, DENIED),
        json!({"action": "deny", "policy": "audited", "enforced": false, "also": null}),
    );
    assert_has(
        &explain(&patterns, DENIED),
        json!({"action": "allow", "rule": null}),
    );
    for own in [PAGEMAP, &format!("/proc/{}/pagemap", patterns.pid)] {
        assert_has(&explain(&patterns, own), json!({"rule": "own-pagemap"}));
    }
    let another = explain(&patterns, &format!("/proc/{}/pagemap", audited.pid));
    assert_has(
        &another,
        json!({"action": "cap", "rule": "pagemap", "set": "baseline"}),
    );
    assert_eq!(
        explain(&Probe::unguarded(), DENIED)["notes"][0],
        "no policy selects that process"
    );

    // With no `--pid`, `explain` uses the guard's policies, or those of the `exec` around it.
    let mut plain = guard.command("explain");
    plain.args(["--output", "json", DENIED]);
    let mut wrapped = guard.exec_in(Role::Enforced, &[]);
    let asker = if guard.running().is_some() {
        &mut plain
    } else {
        wrapped.args(plain.words())
    };
    assert_has(
        &asker.finish().succeeds().json(),
        json!({"action": "deny", "enforced": true}),
    );
}

fn events_are_filtered() {
    let guard = Shared::guard();
    let (mut outer, other) = (
        guard.probe_in(Role::Enforced),
        guard.probe_in(Role::Enforced),
    );
    let refuse = |probe: &Probe, task: &str| {
        probe.assert_denied(DENIED);
        guard.await_event(json!({"task": task}))["run"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let (task, nested_task) = (outer.task.clone(), format!("{}-nested", outer.task));
    let run = refuse(&outer, &task);
    refuse(&other, &other.task);
    outer.continue_under(guard.exec_in(Role::Enforced, &["--task", &nested_task]));
    refuse(&outer, &nested_task);

    let tasks = |filter: &[&str]| -> Value {
        let found = events::parse(&ask(&guard, "events", filter).succeeds().stdout);
        found
            .into_iter()
            .map(|mut event| event["task"].take())
            .collect()
    };
    assert_eq!(
        tasks(&["--recent", "--run", &run]),
        json!([task, nested_task])
    );
    assert_eq!(
        tasks(&["--since", "10m", "--task", &other.task]),
        json!([other.task])
    );
    assert_eq!(tasks(&["--since", "0s"]), json!([]));
}

fn a_misspelt_selector_shows_in_the_metrics() {
    let setup = Setup::new();
    let selecting = |name| {
        policy::document(
            name,
            json!({"workloads": [{"executable": name}], "include": ["baseline"]}),
        )
    };
    setup.set_policy(&(selecting("agent") + &selecting("agnet")));
    let guard = setup.start(&["--metrics", metrics::ADDRESS]);
    let agent = guard.scratch.link("agent", host::probe());
    let agents = [(); 2].map(|()| Probe::launch(Command::new(&agent).arg(FLAG), None));
    let _child = agents[0].child();
    let selected = |name| {
        metrics::metric(&format!(
            r#"selected_workloads{{policy="{name}",mode="enforce"}}"#
        ))
    };
    assert_eq!((selected("agent"), selected("agnet")), (Some(2), Some(0)));
}
