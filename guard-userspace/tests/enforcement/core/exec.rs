//! `exec` behaves like `timeout(1)`.

use rustix::process::Signal;
use serde_json::json;

use crate::{
    probe::{Descendant, Outcome, Probe, Request},
    support::{
        Case, Launch, Role, Scratch, Shared, Terminal,
        events::{self, assert_has},
        host,
        policy::{DENIED, FULL, READ_DENIED},
        scratch, wait_until,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(the_exit_status_tells_what_happened),
        Case::new(an_unselected_tag_never_runs_the_command),
        Case::new(signals_reach_the_command),
        Case::new(events_go_to_stderr_or_a_file_and_never_to_stdout),
        Case::dangerous(the_terminal_belongs_to_the_command),
        Case::new(a_timeout_ends_the_whole_run_and_no_other),
    ]
}

fn the_exit_status_tells_what_happened() {
    let guard = Shared::guard();
    let run = |words: &[&str]| guard.exec_in(Role::Enforced, &[]).args(words).finish();
    run(&["sh", "-c", "exit 0"]).succeeds();
    run(&["sh", "-c", "exit 42"]).exits(42);
    run(&["sh", "-c", "kill -KILL $$"]).dies_of(libc::SIGKILL);
    for signal in [libc::SIGPIPE, libc::SIGINT, libc::SIGSEGV, libc::SIGRTMAX()] {
        run(&["sh", "-c", &format!("ulimit -c 0; kill -{signal} $$")]).dies_of(signal);
    }
    run(&["sh", "-c", "exit 130"]).exits(130);
    run(&[&guard.policy_file()]).exits(126);
    run(&["no-such-program"]).exits(127).says("no-such-program");
    guard
        .exec_in(Role::Enforced, &["--timeout", "1h"])
        .args(["sh", "-c", "exit 7"])
        .finish()
        .exits(7);
}

fn an_unselected_tag_never_runs_the_command() {
    let guard = Shared::guard();
    let refused = guard
        .exec(&[])
        .args(["echo", "ran"])
        .finish()
        .fails(125, "exec.unknown-tag")
        .says(&guard.tag);
    assert_eq!(refused.stdout, "");
}

fn signals_reach_the_command() {
    let guard = Shared::guard();
    for signal in [
        Signal::TERM,
        Signal::INT,
        Signal::HUP,
        Signal::USR1,
        Signal::ABORT,
        Signal::TSTP,
    ] {
        let number = signal.as_raw();
        let script = format!("sleep 60 & trap 'kill $!; exit 9' {number}; echo waiting; wait");
        let mut exec = guard
            .exec_in(Role::Enforced, &[])
            .args(["sh", "-c", &script])
            .start();
        wait_until("the trap to be set", || exec.stdout().contains("waiting"));
        exec.signal(signal);
        exec.wait().exits(9);
    }
}

fn events_go_to_stderr_or_a_file_and_never_to_stdout() {
    let guard = Shared::guard();
    let script = format!("echo before; {READ_DENIED}; {READ_DENIED}; echo after");
    assert_eq!(Probe::unguarded().sample(FULL), Outcome::SAMPLED);

    let plain = guard
        .exec_in(Role::Enforced, &[])
        .args(["sh", "-c", &script])
        .finish()
        .succeeds();
    assert_eq!(plain.stdout, "before\nafter\n");
    assert!(plain.stderr.contains(FULL), "{plain:?}");

    let scratch = Scratch::new();
    let mut exec = guard.exec_in(
        Role::Enforced,
        &["--events", &scratch.path("log"), "--task", "t-17"],
    );
    let logged = exec.args(["sh", "-c", &script]).finish().succeeds();
    assert_eq!(
        (&*logged.stdout, &*logged.warnings()),
        ("before\nafter\n", "")
    );
    let log = events::parse(&scratch.read("log"));
    assert_eq!(events::count(&log), 2, "{log:?}");
    assert_has(
        &log[0],
        json!({"path": FULL, "comm": "head", "task": "t-17"}),
    );
}

fn the_terminal_belongs_to_the_command() {
    let guard = Shared::guard();
    let mut terminal = Terminal::new();
    let task = scratch::unique();
    let script =
        format!("{READ_DENIED}; read -r word </dev/tty; echo got-$word; read -r word </dev/tty");
    terminal.session.exec(
        guard
            .exec_in(Role::Enforced, &["--task", &task])
            .args(["sh", "-c", &script]),
    );
    if guard.running().is_some() {
        guard.await_event(json!({"task": task}));
    }

    assert!(
        !terminal
            .type_and_await("hello\n", "got-hello")
            .contains(FULL),
        "events wait for the end"
    );
    terminal.type_and_await("\x03", FULL);
    wait_until("exec to end", || !host::is_running(terminal.session.pid));
}

fn a_timeout_ends_the_whole_run_and_no_other() {
    let guard = Shared::guard();
    let bystander = guard.probe_in(Role::Enforced);
    // Long enough to build the tree.
    let timeout = if host::is_guest() { "12s" } else { "3s" };
    let mut run = Probe::under(guard.exec_in(
        Role::Enforced,
        &["--timeout", timeout, "--kill-after", "2s"],
    ));
    let (mut obeys_sigterm, mut ignores_sigterm) = (run.child(), run.child());
    obeys_sigterm.continue_in(Descendant::Session);
    ignores_sigterm.continue_in(Descendant::Daemon);
    ignores_sigterm.must(Request::IgnoreSigterm);

    run.process().wait().exits(124);
    for probe in [&run, &obeys_sigterm, &ignores_sigterm] {
        wait_until("the run to be gone", || !host::is_running(probe.pid));
    }
    bystander.assert_denied(DENIED);

    let script = "trap 'echo terminated; exit' TERM; sleep 60 & wait";
    let mut exec = guard.exec_in(Role::Enforced, &["--timeout", "5s"]);
    exec.args(["sh", "-c", script])
        .finish()
        .exits(124)
        .says("terminated");
}
