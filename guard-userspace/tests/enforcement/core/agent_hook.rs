//! What an agent is told by `readguard hook`.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{
    Case, Launch, NOBODY, Role, Setup, Shared, host,
    policy::{self, DENIED, FULL, READ_DENIED},
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(a_run_hears_its_own_refusals_once),
        Case::new(each_agent_is_answered_in_its_own_form),
        Case::new(what_is_quiet_or_only_audited_is_not_told).exact(),
        Case::new(agents_beneath_one_exec_do_not_hear_each_other),
        Case::new(a_stand_alone_run_is_told).needs_guard(),
        Case::new(a_selected_program_is_told_inside_its_namespaces).needs_guard(),
        Case::new(doctor_reports_each_agents_hook),
    ]
}

const AFTER_TOOL: &str = r#"{"hook_event_name": "PostToolUse"}"#;

/// A script in which `hook MESSAGE` prints a line: the answer, or `null`.
pub fn with_hook(setup: &Setup, script: &str) -> String {
    let (readguard, state) = (host::readguard().display(), setup.scratch.path("state"));
    format!(
        r#"usual='{AFTER_TOOL}'
        hook() {{ answer=$(echo "${{1-$usual}}" | {readguard} hook --state-dir {state}) && printf '%s\n' "${{answer:-null}}"; }}
        {script}"#
    )
}

#[track_caller]
fn answers(setup: &Setup, mut wrapper: Command, script: &str) -> Vec<Value> {
    wrapper.args(["sh", "-c", &with_hook(setup, script)]);
    let printed = wrapper.finish().succeeds().stdout;
    printed
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[track_caller]
pub fn refusals(answer: &Value) -> Vec<&str> {
    let context = answer["hookSpecificOutput"]["additionalContext"].as_str();
    context.unwrap_or_default().lines().skip(1).collect()
}

fn a_run_hears_its_own_refusals_once() {
    let guard = Shared::guard();
    let neighbour = guard.probe_in(Role::Enforced);
    neighbour.assert_denied(DENIED);
    let script =
        "hook; for n in 1 2 3; do head -c 8G /proc/self/pagemap >/dev/null 2>&1; done; hook; hook";
    let told = answers(&guard, guard.logged_in(Role::Baseline, &[]), script);
    assert_eq!((&told[0], &told[2]), (&Value::Null, &Value::Null));
    let [line] = refusals(&told[1])[..] else {
        panic!("{told:?}")
    };
    for part in [
        r#""head" was stopped"#,
        "3 such refusals",
        "Leave /proc out of searches",
    ] {
        assert!(line.contains(part), "{line}");
    }
    assert_eq!(
        answers(&guard, Command::new("env"), "hook"),
        [Value::Null],
        "in no run"
    );
}

fn each_agent_is_answered_in_its_own_form() {
    let guard = Shared::guard();
    let script = format!(
        r#"refuse() {{ {READ_DENIED}; }}
        refuse; hook '{{"hook_event_name": "PreToolUse"}}'; hook 'not JSON'
        hook '{{"hook_event_name": "AfterTool", "tool_response": {{"error": {{}}}}}}'
        hook '{{"hook_event_name": "PostToolUseFailure", "error": "Exit code 1"}}'
        refuse; hook '{{"hook_event_name": "AfterTool", "tool_response": {{}}}}'
        refuse; hook '{{"toolName": "bash", "toolResult": {{"resultType": "success"}}}}'
        refuse; hook '{{"hook_event_name": "PostToolUse", "timestamp": "", "tool_result": {{}}}}'
        hook '{{"hook_event_name": "PostToolUse", "tool_response": "readguard: denied /proc/kcore"}}'"#
    );
    let told = answers(&guard, guard.logged_in(Role::Enforced, &[]), &script);
    let (for_person, for_model) = (&told[5]["message"], &told[6]["additionalContext"]);
    for text in [for_person, for_model] {
        assert!(text.as_str().unwrap().contains(FULL));
    }
    let named = |event| {
        let output = json!({"hookEventName": event, "additionalContext": for_model});
        json!({"hookSpecificOutput": output, "systemMessage": for_person})
    };
    // Copilot CLI takes the person's message on a line of its own.
    let progress = json!({"type": "progress", "message": for_person});
    let bare = json!({"additionalContext": for_model});
    let (failure, after) = (named("PostToolUseFailure"), named("AfterTool"));
    let expected = json!([
        null, null, null, failure, after, progress, bare, progress, bare, null
    ]);
    assert_eq!(Value::from(told.clone()), expected);
}

fn what_is_quiet_or_only_audited_is_not_told() {
    let guard = Shared::guard();
    let script = "! cat /proc/uptime 2>/dev/null && head -c 512K /dev/zero >/dev/null && hook";
    assert_eq!(
        answers(&guard, guard.logged_in(Role::RuleOptions, &[]), script),
        [Value::Null]
    );
}

fn agents_beneath_one_exec_do_not_hear_each_other() {
    let guard = Shared::guard();
    let words = guard.logged_in(Role::Enforced, &[]).words();
    let inner = words.join(" ".as_ref()).into_string().unwrap();
    let asker = guard.scratch.write("asker.sh", with_hook(&guard, "hook"));
    let script = format!("{inner} {READ_DENIED}; {inner} sh {asker}; hook");
    let told = answers(&guard, guard.logged_in(Role::Enforced, &[]), &script);
    assert_eq!(told[0], Value::Null, "the run beside it");
    assert_eq!(refusals(&told[1]).len(), 1, "the run around it: {told:?}");
}

fn a_stand_alone_run_is_told() {
    let setup = Setup::new();
    let script = format!("cat {DENIED} 2>/dev/null; hook; hook");
    let told = answers(&setup, setup.exec_alone(&[]), &script);
    assert!(refusals(&told[0])[0].contains(DENIED) && told[1].is_null());
}

fn a_selected_program_is_told_inside_its_namespaces() {
    let setup = Setup::new();
    let spec = json!({"workloads": [{"env": "TEST_AGENT"}], "rules": policy::rules()});
    setup.set_policy(&policy::document("p", spec));
    let guard = setup.start(&[]);
    let mut contained = Command::new(host::program("unshare"));
    contained
        .env("TEST_AGENT", "1")
        .args(["--pid", "--net", "--fork", "--mount-proc"]);
    contained.args([format!("--setuid={NOBODY}"), format!("--setgid={NOBODY}")]);
    let told = answers(
        &guard,
        contained,
        &format!("cat {DENIED} 2>/dev/null; hook; hook"),
    );
    assert!(refusals(&told[0])[0].contains(DENIED) && told[1].is_null());
    guard.await_event(json!({"uid": NOBODY, "workload": "TEST_AGENT"}));
}

fn doctor_reports_each_agents_hook() {
    let setup = Setup::new();
    let readguard = |args: &[&str]| {
        let mut command = Command::new(host::readguard());
        command
            .env_clear()
            .env("HOME", setup.scratch.dir())
            .args(args)
            .finish()
    };
    setup.scratch.make_dir(".gemini");
    setup.scratch.make_dir(".codex");
    let gone =
        json!({"hooks": {"PostToolUse": [{"hooks": [{"command": "/gone/readguard hook"}]}]}});
    setup.scratch.write(".codex/hooks.json", gone.to_string());
    readguard(&["hook", "install", "claude"]).succeeds();
    let agents = readguard(&[
        "doctor",
        "--engine",
        &host::engine().name(),
        "--output",
        "json",
    ])
    .json()["agents"]
        .take();
    let hooks = agents
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["agent"], it["hook"]]));
    let expected = json!([
        ["claude", "installed"],
        ["codex", "broken"],
        ["gemini", "missing"]
    ]);
    assert_eq!(hooks.collect::<Value>(), expected);
}
