//! Devices that wait, under `baseline`.

use std::{fs::File, os::fd::RawFd};

use rustix::pty::{self, OpenptFlags};
use serde_json::json;

use crate::{
    probe::{Outcome, Plan, Probe, Request},
    support::{
        Case, Launch, Role, Scratch, Shared, Terminal,
        events::assert_has,
        host::{self, Engine},
    },
};

pub fn cases() -> Vec<Case> {
    let denial = Case::new(a_terminal_is_denied_only_to_one_who_would_just_wait);
    vec![
        // The watch engine lets the open through, and the reads then block on a terminal.
        if host::is_exact() {
            denial
        } else {
            denial.guest_only()
        },
        Case::new(the_callers_own_terminal_is_never_touched),
        Case::new(a_terminal_on_stdin_is_the_callers_own),
        Case::dangerous(a_device_may_be_opened_for_an_ioctl_but_not_waited_on),
        Case::dangerous(the_flags_at_the_open_count).unsupported_by(&[Engine::Watch]),
    ]
}

/// The master of a new terminal, and the slave's path. It has input, so that no read blocks.
fn terminal_with_input() -> (File, String) {
    let keyboard =
        pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::unlockpt(&keyboard).unwrap();
    rustix::io::write(&keyboard, "a line of text\n".repeat(8).as_bytes()).unwrap();
    let name = pty::ptsname(&keyboard, []).unwrap().into_string().unwrap();
    (keyboard.into(), name)
}

fn open(probe: &Probe, path: &str, flags: i32) -> RawFd {
    probe.must(Request::Open(path.into(), flags | libc::O_NOCTTY)) as RawFd
}

fn a_terminal_is_denied_only_to_one_who_would_just_wait() {
    let (guard, (_keyboard, name)) = (Shared::guard(), terminal_with_input());
    let (reader, control) = (guard.probe_in(Role::Baseline), Probe::unguarded());
    for (probe, flags) in [
        (&control, libc::O_RDONLY),
        (&reader, libc::O_RDWR),
        (&reader, libc::O_RDONLY | libc::O_NONBLOCK),
    ] {
        assert_eq!(
            probe.read(open(probe, &name, flags), Plan::once(4)),
            Outcome::done(4)
        );
    }
    guard.assert_no_event_from(&reader);

    reader
        .read_file(&name, Plan::STREAM)
        .assert_is(Outcome::DENIED);
    let event = guard.await_event(json!({"task": reader.task}));
    assert_has(&event, json!({"rule": "terminals", "path": name}));
    assert_eq!(reader.sample("/dev/ptmx"), Outcome::DENIED);
}

fn the_callers_own_terminal_is_never_touched() {
    let (guard, mut terminal, scratch) = (Shared::guard(), Terminal::new(), Scratch::new());
    let script = r#"name=$(tty <&2); exec </dev/null 2>&1 >/dev/null 2>&1
        for path in /dev/tty "$name"; do echo "$(head -n1 "$path") from $path." >/dev/tty; done"#;
    let mut exec = guard.exec_in(Role::Baseline, &["--events", &scratch.path("events")]);
    terminal.session.exec(exec.args(["sh", "-c", script]));
    terminal.type_and_await("one\n", "one from /dev/tty.");
    terminal.type_and_await("two\n", "two from /dev/pts/");
    terminal.session.process().wait().succeeds();
    assert_eq!(scratch.read("events"), "");
}

fn a_terminal_on_stdin_is_the_callers_own() {
    let (guard, (_keyboard, name)) = (Shared::guard(), terminal_with_input());
    let flags = rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::NOCTTY;
    let stdin = rustix::fs::open(name, flags, rustix::fs::Mode::empty()).unwrap();
    let mut exec = guard.exec_in(Role::Baseline, &[]);
    let mut reader = exec
        .args(["sh", "-c", "head -n1; head -n1 /dev/stdin"])
        .start_with(stdin.into(), None);
    assert_eq!(
        reader.wait().succeeds().stdout,
        "a line of text\n".repeat(2)
    );
}

fn a_device_may_be_opened_for_an_ioctl_but_not_waited_on() {
    let guard = Shared::guard();
    let (reader, control) = (guard.probe_in(Role::Baseline), Probe::unguarded());
    let plan = Plan::once(8192);
    let read = |probe: &Probe, flags| probe.read(open(probe, "/dev/kmsg", flags), plan);
    assert!(read(&control, libc::O_RDONLY).amount > 0);
    assert!(read(&reader, libc::O_NONBLOCK).amount > 0);
    reader.assert_stopped(
        open(&reader, "/dev/kmsg", libc::O_RDONLY),
        plan,
        Outcome::DENIED,
    );

    // This device's major number is assigned at boot.
    let clock = reader.open("/dev/rtc0");
    reader.assert_stopped(clock, Plan::SAMPLE, Outcome::DENIED);
    guard.await_event(json!({"task": reader.task, "path": "/dev/rtc0"}));
}

/// Go opens every file without `O_NONBLOCK`, sets the flag afterwards, and waits in `epoll`.
fn the_flags_at_the_open_count() {
    let guard = Shared::guard();
    let read = |probe: Probe| {
        let log = open(&probe, "/dev/kmsg", libc::O_RDONLY);
        probe.must(Request::StopBlocking(log));
        probe.read(log, Plan::once(8192))
    };
    assert!(read(Probe::unguarded()).amount > 0);
    assert_eq!(read(guard.probe_in(Role::Baseline)), Outcome::DENIED);
}
