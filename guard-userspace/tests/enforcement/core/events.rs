//! What is written about a refusal, and where.

use std::{
    collections::HashSet, ffi::OsStr, fs, io, os::unix::ffi::OsStrExt, path::Path, process::Command,
};

use rustix::process::Signal;
use serde_json::json;

use crate::{
    probe::{FLAG, Outcome, Probe, Request},
    support::{
        Case, KIB, Launch, MIB, Role, Setup, Shared,
        events::{self, assert_has},
        host,
        policy::{DENIED, ZERO},
        scratch, wait_until,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(repeats_fold_and_their_counts_add_up).exact(),
        Case::new(only_repeats_by_the_same_user_fold).exact(),
        Case::new(only_task_env_leaves_the_environment),
        Case::new(hostile_names_stay_text),
        Case::new(a_process_that_is_already_gone_is_named).needs_guard(),
        Case::new(the_file_rotates_and_outlives_a_closed_stdout).needs_guard(),
        Case::new(the_file_is_never_opened_through_a_symlink),
    ]
}

fn repeats_fold_and_their_counts_add_up() {
    // Under emulation, the supervisor takes milliseconds over each.
    let attempts = if host::tests_ebpf() { 5000 } else { 500 };
    let guard = Shared::guard();
    let reader = guard.probe_in(Role::Enforced);
    assert_eq!(
        Probe::unguarded().must(Request::Flood(DENIED.into(), 10)),
        0
    );
    // Only under fmod_ret may a call get through, and the kernel counts each that does.
    let missed = || match guard.running().map(|guard| guard.status()) {
        Some(status) if status["mechanism"] == "fmod_ret" => {
            status["counters"]["missedCalls"].as_u64().unwrap()
        }
        _ => 0,
    };
    let missed_before = missed();
    let refusals = reader.must(Request::Flood(DENIED.into(), attempts));
    assert!(
        refusals + (missed() - missed_before) >= attempts,
        "{refusals} refusals"
    );

    let lines = || events::with(&guard.events(), json!({"task": reader.task}));
    wait_until("the counts to arrive", || {
        events::count(&lines()) >= refusals
    });
    let lines = lines();
    assert_eq!(events::count(&lines), refusals);
    assert_has(&lines[0], json!({"count": 1}));
    assert!(lines.len() < 30, "{} lines", lines.len());
}

fn only_repeats_by_the_same_user_fold() {
    host::require_root();
    let guard = Shared::guard();
    let reader = guard.probe_in(Role::Enforced);
    assert_eq!(reader.must(Request::FloodAsManyUsers(DENIED.into(), 3)), 3);

    let lines = || events::with(&guard.events(), json!({"task": reader.task}));
    wait_until("the counts to arrive", || events::count(&lines()) >= 3);
    let users: HashSet<_> = lines().iter().map(|line| line["uid"].as_u64()).collect();
    assert_eq!(users.len(), 3, "{:?}", lines());
}

fn only_task_env_leaves_the_environment() {
    let guard = Shared::guard();
    let (secret, tasks) = (scratch::unique(), [scratch::unique(), scratch::unique()]);
    let readers = tasks.each_ref().map(|task| {
        let mut exec = guard.logged_in(Role::Enforced, &[]);
        exec.env("TEST_TASK_TOKEN", &secret)
            .env("TEST_TASK", task)
            .env("A_TEST_TASK", &secret);
        Probe::launch(exec.arg(host::probe()).args([FLAG, &secret]), None)
    });
    for (reader, task) in readers.iter().zip(&tasks) {
        reader.assert_denied(DENIED);
        guard.await_event(json!({"pid": reader.pid, "task": task}));
    }

    let mut outputs = vec![guard.scratch.read("events.jsonl")];
    if let Some(guard) = guard.running() {
        outputs.extend([
            guard.process.stdout(),
            guard.process.stderr(),
            guard.status().to_string(),
        ]);
    }
    assert!(!outputs.iter().any(|output| output.contains(&secret)));
}

fn hostile_names_stay_text() {
    const HOSTILE: &[u8] = b"a\n\x1b[2J\"\xff\xc2\x9b\r{";
    let guard = Shared::guard();
    let binary = guard.scratch.dir().join(OsStr::from_bytes(HOSTILE));
    fs::hard_link(host::probe(), &binary).unwrap();
    let refused = |mut exec: Command| {
        exec.env("TEST_TASK", OsStr::from_bytes(HOSTILE))
            .arg(&binary)
            .arg(FLAG);
        let reader = Probe::launch(&mut exec, None);
        reader.must(Request::SetName(HOSTILE.into()));
        reader.assert_denied(DENIED);
        reader.assert_capped(ZERO, MIB);
        reader
    };
    let reader = refused(guard.logged_in(Role::Enforced, &[]));

    let event = guard.await_event(json!({"pid": reader.pid}));
    for field in ["comm", "exe", "task"] {
        assert!(
            event[field]
                .as_str()
                .is_some_and(|text| text.contains("[2J")),
            "{field}: {event}"
        );
    }
    let mut texts = vec![refused(guard.exec_in(Role::Enforced, &[])).finish().stderr];
    if let Some(guard) = guard.running() {
        wait_until("the text event", || guard.process.stdout().contains("[2J"));
        let recent = guard.command("events").arg("--recent").finish().succeeds();
        texts.extend([guard.process.stdout(), recent.stdout]);
    }
    for text in texts {
        assert!(text.contains("[2J"), "{text:?}");
        assert!(
            !text.contains(|c: char| c.is_control() && c != '\n'),
            "{text:?}"
        );
        assert!(!text.contains("a\n"), "{text:?}");
    }
    str::from_utf8(&fs::read(guard.event_file()).unwrap()).unwrap();
}

fn a_process_that_is_already_gone_is_named() {
    let guard = Shared::guard();
    let reader = guard.probe_in(Role::Enforced);
    let one_shot = reader.child();
    let pid = one_shot.pid;

    let daemon = &guard.running().unwrap().process;
    daemon.signal(Signal::STOP);
    let outcome = one_shot.sample(DENIED);
    drop(one_shot);
    wait_until("the reader to exit", || !host::is_running(pid));
    daemon.signal(Signal::CONT);

    assert_eq!(
        outcome,
        Outcome::DENIED,
        "decisions never wait for user space"
    );
    assert_has(
        &guard.await_event(json!({"pid": pid})),
        json!({"exe": host::probe(), "path": DENIED}),
    );
}

fn the_file_rotates_and_outlives_a_closed_stdout() {
    let (_, closed_pipe) = io::pipe().unwrap();
    let flags = ["--events-max-size", "8KiB", "--events-keep", "2"];
    let mut guard = Setup::new().start_writing_to(closed_pipe, &flags);
    let reader = guard.probe();
    assert_eq!(
        reader.must(Request::FloodAsManyUsers(DENIED.into(), 200)),
        200
    );
    reader.assert_denied("/dev/full");
    guard.stop();

    let logs = ["", ".1", ".2"].map(|suffix| guard.scratch.read(&format!("events.jsonl{suffix}")));
    for log in &logs[1..] {
        assert!(
            (4 * KIB..=9 * KIB).contains(&(log.len() as u64)),
            "{} bytes",
            log.len()
        );
        assert!(log.ends_with('\n'));
    }
    assert!(!Path::new(&guard.scratch.path("events.jsonl.3")).exists());
    events::only(&events::with(
        &events::parse(&logs.concat()),
        json!({"rule": "full"}),
    ));
}

fn the_file_is_never_opened_through_a_symlink() {
    let setup = Setup::new();
    let victim = setup.scratch.write("victim", "precious");
    setup.scratch.link("events.jsonl", victim);
    if host::tests_ebpf() {
        setup
            .run(&[])
            .finish()
            .fails(1, "events.symlink")
            .says("events.jsonl");
    }
    setup
        .exec_alone(&[])
        .args(["cat", DENIED])
        .finish()
        .fails(125, "events.symlink");
    assert_eq!(setup.scratch.read("victim"), "precious");
}
