//! The hook that `enable` installs guards the agent that runs it, and nobody else.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::support::{
    Case, Launch, Setup,
    events::{self, assert_has},
    host, wait_until,
};

/// Stands for an agent, which starts each hook through a shell and reads its answer.
const AGENT: &str = r#"
    readguard=$0 start='attach claude --from user'
    $readguard enable claude >/dev/null
    hook() { answer=$(echo "{\"hook_event_name\":\"$1\"}" | sh -c "$readguard hook $2 || true"); printf '%s\n' "$answer"; }
    accident() { head -c 1G /proc/self/pagemap >/dev/null 2>&1; echo "status $?"; }
    watchers() { $readguard ps --output=json | grep -c "\"pid\":$$,.*\"startedBy\":\"claude\""; }
"#;

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(it_guards_the_agent_once_until_it_is_disabled),
        Case::new(the_person_is_told_of_a_broken_policy),
        Case::new(a_dry_run_stays_one),
        Case::new(an_ancestor_that_is_not_the_agent_is_left_alone),
        Case::new(a_server_outside_the_run_is_pointed_out),
    ]
}

fn as_agent(setup: &Setup, mut shell: Command, script: &str) -> String {
    shell
        .args(["-c", &format!("{AGENT}{script}")])
        .arg(host::readguard())
        .env("HOME", setup.scratch.dir())
        .env("READGUARD_STATE_DIR", setup.scratch.path("state"))
        .env_remove("CLAUDE_CONFIG_DIR")
        .env("XDG_STATE_HOME", setup.scratch.path("state-home"))
        .env("XDG_CONFIG_HOME", setup.scratch.path("config"));
    shell.finish().stdout
}

fn it_guards_the_agent_once_until_it_is_disabled() {
    let script = r#"
        accident
        answers=$(for twin in 1 2; do echo {} | sh -c "$readguard hook $start || true" & done; wait)
        watchers; accident; hook PostToolUse
        $readguard disable gemini >/dev/null; HOME=$HOME/other XDG_STATE_HOME=$HOME/other $readguard disable >/dev/null; watchers
        $readguard disable >/dev/null; hook SessionStart "$start" >/dev/null; watchers; accident"#;
    let printed = as_agent(&Setup::new(), Command::new("sh"), script);
    let mut lines = Vec::from_iter(printed.lines());
    let answer: Value = serde_json::from_str(lines.remove(3)).expect(&printed);
    // Under Yama, the reader is killed.
    lines[2] = if lines[2] == "status 137" {
        "status 1"
    } else {
        lines[2]
    };
    assert_eq!(lines, ["status 0", "1", "status 1", "1", "0", "status 0"]);
    let for_model = answer["hookSpecificOutput"].to_string();
    assert!(
        for_model.contains("pagemap") && !for_model.contains("To allow it"),
        "{answer}"
    );
    assert!(
        answer["systemMessage"]
            .to_string()
            .contains("explain /proc/self/pagemap"),
        "{answer}"
    );
}

fn the_person_is_told_of_a_broken_policy() {
    let setup = Setup::new();
    fs::create_dir_all(setup.scratch.path("config/readguard/policies")).unwrap();
    setup
        .scratch
        .write("config/readguard/policies/mine.yaml", "spec: [");
    let printed = as_agent(
        &setup,
        Command::new("sh"),
        "hook SessionStart \"$start\"; watchers; exit",
    );
    let (answer, watchers) = printed.split_once('\n').unwrap();
    assert!(
        answer.contains("systemMessage") && answer.contains("mine.yaml:"),
        "{answer}"
    );
    assert_eq!(watchers, "1\n");
}

fn a_dry_run_stays_one() {
    let setup = Setup::new();
    let mut exec = setup.exec_as("agent", &["--audit"]);
    exec.arg("sh");
    let printed = as_agent(&setup, exec, "hook SessionStart \"$start\"; accident");
    assert!(printed.ends_with("status 0\n"), "{printed}");
}

/// No ancestor reads the hook's answer, as when the hook has been orphaned.
fn an_ancestor_that_is_not_the_agent_is_left_alone() {
    let script = "echo {} | $readguard hook $start | cat; watchers; exit";
    let printed = as_agent(&Setup::new(), Command::new("sh"), script);
    assert!(
        printed.contains("NOT guarded") && printed.ends_with("\n0\n"),
        "{printed}"
    );
}

fn a_server_outside_the_run_is_pointed_out() {
    let setup = Setup::new();
    let codex = setup.scratch.link("codex", "/bin/sh");
    let wait = ["-c", "sleep 60; exit"];
    let server = Command::new(&codex)
        .args(wait)
        .args(["app-server", "--listen"])
        .start();
    let client = || {
        let mut exec = setup.exec_as("agent", &[]);
        exec.env("HOME", setup.scratch.dir()).arg(&codex);
        exec
    };
    let cure = format!("readguard attach {}", server.pid);
    client()
        .args(["-c", "true"])
        .finish()
        .succeeds()
        .says(&cure);

    let _client = client().args(wait).start();
    let rows = || events::parse(&setup.command("ps").arg("--output=json").finish().stdout);
    let handing_off = || events::with(&rows(), json!({"server": server.pid}));
    wait_until("`ps` to show it", || !handing_off().is_empty());
    assert_has(
        events::only(&handing_off()),
        json!({"guarded": false, "state": "unsure"}),
    );

    let attach = |flags: &[&str]| {
        let mut attach = setup.command("attach");
        attach.args(flags).arg(server.pid.to_string());
        attach.finish().succeeds();
    };
    attach(&["--audit"]);
    assert_has(events::only(&handing_off()), json!({"guarded": false}));
    attach(&[]);
    events::assert_none(&handing_off());
    assert_eq!(
        client().args(["-c", "true"]).finish().succeeds().warnings(),
        ""
    );
}
