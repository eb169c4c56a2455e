//! A good run prints nothing, and an event never gets in the command's way.

use std::{io, process::Stdio};

use serde_json::json;

use crate::support::{
    Case, Launch, Role, Setup, Shared,
    events::{self, assert_has},
    host,
    policy::{FULL, READ_DENIED},
    wait_until,
};

#[derive(Clone, Copy, Debug)]
enum Stderr {
    File,
    Pipe,
}

pub fn cases() -> Vec<Case> {
    Case::each(
        an_event_never_lands_inside_a_line,
        [Stderr::File, Stderr::Pipe],
    )
    .chain([
        Case::new(a_file_gets_an_event_while_the_command_runs),
        Case::new(nested_runs_print_an_event_once),
        Case::new(status_and_events_answer_for_the_run_that_they_are_in),
    ])
    .collect()
}

fn an_event_never_lands_inside_a_line(stderr: Stderr) {
    let script = format!(
        "printf 'begun '; {READ_DENIED}; sleep 0.5; echo ended; printf unfinished; {READ_DENIED}"
    );
    let mut shell = host::shell(r#"exec "$@" 2>&1"#);
    let exec = Shared::guard().exec_in(Role::Enforced, &[]).words();
    shell
        .env("READGUARD_LOG", "error")
        .arg("sh")
        .args(exec)
        .args(["sh", "-c", &script]);
    let printed = match stderr {
        Stderr::File => shell.finish().stdout,
        Stderr::Pipe => {
            let (outlet, inlet) = io::pipe().unwrap();
            shell.start_with(Stdio::null(), Some(inlet.into())).wait();
            drop(shell);
            io::read_to_string(outlet).unwrap()
        }
    };
    let (events, own): (Vec<_>, Vec<_>) = printed
        .lines()
        .partition(|line| line.starts_with("readguard: "));
    assert_eq!(own, ["begun ended", "unfinished"]);
    assert!(events.len() == 2 && events[0].contains(FULL), "{printed}");
}

fn a_file_gets_an_event_while_the_command_runs() {
    let mut exec = Shared::guard().exec_in(Role::Enforced, &[]);
    let mut run = exec
        .args([
            "sh",
            "-c",
            &format!("echo line >&2; {READ_DENIED}; exec sleep 600"),
        ])
        .start();
    wait_until("the event", || run.stderr().contains(FULL));
    assert!(!run.has_ended());
}

fn nested_runs_print_an_event_once() {
    let guard = Shared::guard();
    let inner = guard.exec_in(Role::Enforced, &[]).words();
    let mut exec = guard.exec_in(Role::Enforced, &[]);
    exec.args(&inner)
        .args(&inner)
        .args(["sh", "-c", READ_DENIED]);
    let finished = exec.finish().exits(1);
    let events = finished.stderr.lines().filter(|it| it.contains(FULL));
    assert_eq!(events.count(), 1, "{finished:?}");
    finished.says("`. To allow it, see `readguard explain /dev/full`.");
}

fn status_and_events_answer_for_the_run_that_they_are_in() {
    let setup = Setup::new();
    let inside = |script: &str| {
        let mut exec = setup.exec_alone(&[]);
        exec.env("READGUARD_STATE_DIR", setup.scratch.path("state"));
        exec.args(["sh", "-ec", script]).arg(host::readguard());
        exec.finish().succeeds()
    };
    let engine = host::engine().name();
    let status = inside("$0 status").says("guarded by").says(&engine);
    assert!(!format!("{status:?}").contains("sudo"), "{status:?}");

    let recent = inside(&format!(
        "{READ_DENIED} || $0 events --recent --output json"
    ));
    assert_has(
        events::only(&events::parse(&recent.stdout)),
        json!({"path": FULL}),
    );
    let followed = setup.scratch.path("followed");
    inside(&format!(
        "$0 events >{followed} & until grep -q {FULL} {followed}; do {READ_DENIED} || sleep 0.1; done; kill $!"
    ));
}
