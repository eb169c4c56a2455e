//! A reader that is past a limit and cannot be traced is killed, unless it is the agent itself.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    probe::{Confinement, Outcome, Plan, Probe, Request},
    programs::Script,
    support::{
        Case, Finished, GIB, Role, Setup,
        events::{self, assert_has},
        host,
        policy::{self, PAGEMAP},
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(a_tool_is_killed_and_the_model_hears),
        Case::dangerous(a_tool_that_waits_on_a_terminal_is_killed),
        Case::new(the_agent_is_spared_while_there_is_memory),
        Case::new(a_tool_that_is_being_debugged_is_killed),
    ]
}

/// A probe that cannot use ptrace, nor can its descendants, and `exec` under `baseline`.
fn without_ptrace(setup: &Setup) -> (Probe, Command) {
    let probe = Probe::unguarded();
    probe.must(Request::Confine(Confinement::DisableCall(libc::SYS_ptrace)));
    setup.set_policy(&policy::document("base", json!({"include": ["baseline"]})));
    (probe, setup.exec_alone(&[]))
}

fn run(script: &str) -> (Finished, Vec<Value>) {
    let setup = Setup::new();
    let (probe, mut exec) = without_ptrace(&setup);
    let finished = probe.finish_as(exec.args(["sh", "-c", script]).arg(host::readguard()));
    (finished.succeeds(), setup.events())
}

fn a_tool_is_killed_and_the_model_hears() {
    for tool in [
        "head -c 64G /proc/self/pagemap >/dev/null",
        "timeout 60 wc -c </dev/zero",
    ] {
        let hook = r#"echo '{"hook_event_name": "PostToolUse"}' | $0 hook"#;
        let (finished, log) = run(&format!("{tool}; echo status $?; {hook}"));
        finished.says("status 137").says("and was killed");
        assert_has(
            events::only(&log),
            json!({"action": "cap", "enforced": true, "killed": true, "reason": "untraceable"}),
        );
    }
}

fn a_tool_that_waits_on_a_terminal_is_killed() {
    let (finished, log) = run("cat /dev/ptmx; echo status $?");
    finished.says("status 137");
    assert_has(
        events::only(&log),
        json!({"rule": "terminals", "killed": true}),
    );
}

fn the_agent_is_spared_while_there_is_memory() {
    let setup = Setup::new();
    let (mut agent, exec) = without_ptrace(&setup);
    agent.continue_under(exec);
    assert_eq!(
        agent.read_file(PAGEMAP, Plan::up_to(GIB)),
        Outcome::done(GIB)
    );
    agent.finish().succeeds().says("could not watch");
    assert_has(
        events::only(&setup.events()),
        json!({"action": "unseen", "reason": "untraceable"}),
    );
}

fn a_tool_that_is_being_debugged_is_killed() {
    let script = "strace -o /dev/null -e trace=none head -c 64G /proc/self/pagemap >/dev/null";
    let (finished, log) = Script::new(&["strace"], script).guarded(Role::Baseline);
    assert!(!finished.status.success(), "{finished:?}");
    assert_has(events::only(&log), json!({"comm": "head", "killed": true}));
}
