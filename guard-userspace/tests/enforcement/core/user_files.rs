//! A stand-alone run takes its user's own policies, and adds to their history.

use std::{fs, os::unix::fs::MetadataExt, process::Command};

use serde_json::{Value, json};

use crate::{
    probe::{Outcome, Probe},
    support::{
        Case, Launch, MIB, Mount, Setup,
        events::{self, assert_has},
        policy::{self, FULL, PAGEMAP, ZERO},
        wait_until,
    },
};

const MINE: &str = "config/readguard/policies/mine.yaml";
const HISTORY: &str = "state-home/readguard/events.jsonl";
const ACCIDENT: &str = "cd \"$0\" && head -c 8G /proc/self/pagemap >/dev/null; echo ran";

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(the_history_says_what_was_stopped_and_where),
        Case::new(a_home_that_cannot_be_written_costs_only_the_history),
        Case::dangerous(a_full_or_read_only_home_is_named_and_loses_nothing),
        Case::new(changes_are_followed_and_a_mistake_changes_nothing),
        Case::new(a_broken_policy_leaves_the_built_in_one),
        Case::new(a_policy_for_another_tag_or_program_lifts_nothing),
        Case::new(the_exception_that_explain_prints_works),
        Case::new(a_policy_that_only_allows_is_not_shown_as_guarding),
    ]
}

fn at_home(setup: &Setup, mut command: Command) -> Command {
    command
        .env("XDG_CONFIG_HOME", setup.scratch.path("config"))
        .env("XDG_STATE_HOME", setup.scratch.path("state-home"))
        .env_remove("READGUARD_HISTORY");
    command
}

fn exec(setup: &Setup) -> Command {
    at_home(setup, setup.exec_as("agent", &[]))
}

fn write_mine(setup: &Setup, text: &str) {
    fs::create_dir_all(setup.scratch.path("config/readguard/policies")).unwrap();
    setup.scratch.write(MINE, text);
}

/// The run around a process, as `status` shows it.
fn run_of(setup: &Setup, probe: &Probe) -> Value {
    let mut status = setup.command("status");
    status.args(["--output=json", "--pid", &probe.pid.to_string()]);
    status.finish().json()["workload"]["execs"][0].take()
}

fn the_history_says_what_was_stopped_and_where() {
    let setup = Setup::new();
    let project = setup.scratch.make_dir("project");
    exec(&setup).arg("true").finish().succeeds();
    assert!(fs::metadata(setup.scratch.path("state-home")).is_err());

    let mut command = exec(&setup);
    command
        .args(["sh", "-c", ACCIDENT, &project])
        .current_dir(&project);
    command
        .finish()
        .succeeds()
        .says("readguard explain /proc/self/pagemap");
    assert_eq!(
        fs::metadata(setup.scratch.path(HISTORY)).unwrap().mode() & 0o777,
        0o600
    );
    let expected = json!({"cwd": project, "rule": "pagemap"});
    let mut recent = at_home(&setup, setup.command("events"));
    let printed = recent
        .args(["--since=7d", "--output=json"])
        .finish()
        .succeeds()
        .stdout;
    assert_has(events::only(&events::parse(&printed)), expected.clone());
    let mut report = at_home(&setup, Command::new(command.get_program()));
    let report = report
        .args(["report", "--since=7d", "--output=json"])
        .finish()
        .json();
    assert_has(events::only(report["rows"].as_array().unwrap()), expected);

    let before = setup.scratch.read(HISTORY);
    let mut logged = at_home(
        &setup,
        setup.exec_as("agent", &["--events", &setup.event_file()]),
    );
    logged
        .args(["sh", "-c", ACCIDENT, &project])
        .finish()
        .succeeds();
    assert_eq!(
        (setup.events().len(), setup.scratch.read(HISTORY)),
        (1, before)
    );
}

fn a_home_that_cannot_be_written_costs_only_the_history() {
    let setup = Setup::new();
    setup.scratch.write("state-home", "a file is in the way");
    let finished = exec(&setup)
        .args(["sh", "-c", ACCIDENT, "/"])
        .finish()
        .succeeds();
    let finished = finished
        .says("File too large")
        .says("history is not being kept");
    assert_eq!(finished.stdout, "ran\n");
}

fn a_full_or_read_only_home_is_named_and_loses_nothing() {
    let setup = Setup::new();
    let home = setup.scratch.make_dir("home");
    let mount = Mount::tmpfs(&home, c"size=64k");
    setup.scratch.make_dir("home/.claude");
    let settings = "{\"model\": \"mine\"}";
    fs::write(setup.scratch.path("home/.claude/settings.json"), settings).unwrap();
    let in_home = |command: &mut Command| {
        let command = command.env("HOME", &home).env_remove("CLAUDE_CONFIG_DIR");
        let command = command.env_remove("XDG_STATE_HOME");
        command.env_remove("READGUARD_HISTORY").finish()
    };
    let assert_costs_nothing = |cause: &str| {
        let enable = in_home(setup.command("enable").arg("claude"));
        enable.exits(1).says(cause).says("nothing was changed");
        assert_eq!(setup.scratch.read("home/.claude/settings.json"), settings);
        let run = in_home(
            setup
                .exec_as("agent", &[])
                .args(["sh", "-c", ACCIDENT, "/"]),
        );
        let run = run.succeeds().says("File too large");
        run.says("history is not being kept").says(cause);
    };

    let ballast = setup.scratch.path("home/ballast");
    fs::write(&ballast, vec![1; 1 << 20]).unwrap_err();
    assert_costs_nothing("No space left");
    fs::remove_file(ballast).unwrap();
    mount.make_read_only();
    assert_costs_nothing("Read-only file system");
}

fn changes_are_followed_and_a_mistake_changes_nothing() {
    let setup = Setup::new();
    let probe = Probe::under(exec(&setup));
    let await_policy = |name: &str| {
        wait_until("the reload", || {
            run_of(&setup, &probe)["enforced"] == json!([name])
        })
    };
    assert_eq!(probe.stream(ZERO), Outcome::STREAMED);

    let rules = json!({"rules": [policy::cap("zero", ZERO, "maxBytes", "1MiB")]});
    write_mine(&setup, &policy::document("mine", rules));
    await_policy("mine");
    probe.assert_capped(ZERO, MIB);
    assert_eq!(probe.stream(PAGEMAP), Outcome::STREAMED);

    write_mine(&setup, "spec: [");
    wait_until("the refusal", || {
        run_of(&setup, &probe)["problems"]
            .to_string()
            .contains("mine.yaml:")
    });
    probe.assert_capped(ZERO, MIB);

    let dir = setup.scratch.path("config/readguard");
    fs::remove_dir_all(&dir).unwrap();
    std::os::unix::fs::symlink("readguard", &dir).unwrap();
    wait_until("the unreadable directory", || {
        run_of(&setup, &probe)["problems"][0]["code"] == "policy.unreadable"
    });
    fs::remove_file(dir).unwrap();
    await_policy("default");
    assert_eq!(run_of(&setup, &probe)["problems"], Value::Null);
    assert_eq!(probe.stream(ZERO), Outcome::STREAMED);
    probe.assert_capped(PAGEMAP, MIB);
    probe.finish().says("the earlier ones stay in force");
}

fn a_broken_policy_leaves_the_built_in_one() {
    let setup = Setup::new();
    write_mine(
        &setup,
        &policy::document(
            "mine",
            json!({"rules": [policy::deny("a", FULL)], "oops": 1}),
        ),
    );
    let finished = exec(&setup)
        .args(["sh", "-c", ACCIDENT, "/"])
        .finish()
        .succeeds();
    finished
        .says("mine.yaml:")
        .says("oops")
        .says("File too large");
}

fn a_policy_for_another_tag_or_program_lifts_nothing() {
    let setup = Setup::new();
    for selector in [json!({"tag": "ci"}), json!({"executable": "gdb"})] {
        let allow = json!({"name": "allow", "paths": [PAGEMAP], "action": "allow"});
        let spec = json!({"workloads": [selector], "rules": [allow], "include": ["baseline"]});
        write_mine(&setup, &policy::document("mine", spec));
        let finished = exec(&setup).args(["sh", "-c", ACCIDENT, "/"]).finish();
        let finished = finished.says("of policy `default`");
        let is_warned = finished.stderr.contains("policy `mine` is not used");
        assert_eq!(is_warned, selector["tag"].is_null(), "{finished:?}");
        let mut explain = at_home(&setup, setup.command("explain"));
        let explained = explain.arg(PAGEMAP).finish().succeeds();
        explained.says("pagemap: cap").says("`tag: agent`");
    }
}

fn the_exception_that_explain_prints_works() {
    let setup = Setup::new();
    let explain = |path| {
        at_home(&setup, setup.command("explain"))
            .arg(path)
            .finish()
            .succeeds()
            .stdout
    };
    let advice = explain(PAGEMAP);
    let (lead, policy) = advice.split_once(":\n\n").unwrap();
    assert!(lead.contains(&setup.scratch.path(MINE)), "{advice}");
    write_mine(&setup, policy);
    let probe = Probe::under(exec(&setup));
    assert_eq!(probe.stream(PAGEMAP), Outcome::STREAMED);

    // A second policy could not loosen the first, so the next rule goes in the same file.
    assert!(!explain(PAGEMAP).contains("To allow it"));
    assert!(explain(ZERO).contains(&format!("`mine`, at {}:", setup.scratch.path(MINE))));
}

fn a_policy_that_only_allows_is_not_shown_as_guarding() {
    let setup = Setup::new();
    let rules = json!({"rules": [{"name": "a", "paths": [ZERO], "action": "allow"}]});
    write_mine(&setup, &policy::document("mine", rules));
    let probe = Probe::under(exec(&setup));
    let mut status = setup.command("status");
    status
        .args(["--pid", &probe.pid.to_string()])
        .finish()
        .exits(1)
        .says("NOT guarded");
    let rows = events::parse(&setup.command("ps").arg("--output=json").finish().stdout);
    assert_has(
        events::only(&events::with(&rows, json!({"pid": probe.pid}))),
        json!({"state": "unguarded"}),
    );
    probe.finish().says("policy.refuses-nothing");
}
