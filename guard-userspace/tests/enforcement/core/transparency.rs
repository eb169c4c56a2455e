//! `exec` is transparent: its caller sees the signals, stops and descriptors of the command.

use std::{
    fs,
    io::{self, Read},
    process::{Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::{
    probe::{FLAG, Probe, Request},
    support::{
        Case, Launch, NOBODY, Role, Shared, Terminal, host,
        policy::{DENIED, FULL},
        wait_until,
    },
};

#[derive(Clone, Copy, Debug)]
enum Stop {
    Stop = libc::SIGSTOP as isize,
    Tstp = libc::SIGTSTP as isize,
}

pub fn cases() -> Vec<Case> {
    Case::each(
        it_stops_and_continues_with_the_command,
        [Stop::Stop, Stop::Tstp],
    )
    .chain([
        Case::new(killing_it_kills_the_command_and_frees_no_descendant),
        Case::new(a_parent_death_signal_comes_when_its_parent_dies),
        Case::new(an_interrupt_ends_a_shell_loop),
        Case::new(a_closed_descriptor_is_seen_at_once),
        Case::dangerous(an_interactive_shell_has_job_control),
    ])
    .collect()
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

fn it_stops_and_continues_with_the_command(stop: Stop) {
    let guard = Shared::guard();
    let stop = stop as i32;
    let script = format!("echo $$; for round in 1 2 3 4; do kill -{stop} $$; echo $round; done");
    let mut exec = guard
        .exec_in(Role::Enforced, &[])
        .args(["sh", "-c", &script])
        .start();
    for round in 1..=4 {
        assert_eq!(exec.await_stop(), stop);
        let said = exec.stdout();
        let command = said.lines().next().unwrap().parse().unwrap();
        assert_eq!(said.lines().count(), round, "it went on by itself: {said}");
        assert!(host::is_stopped(command));
        match round {
            1 => exec.signal_group(Signal::CONT),
            2 => exec.signal(Signal::CONT),
            3 => signal(command, Signal::CONT),
            _ => signal(command, Signal::KILL),
        }
    }
    exec.wait().dies_of(libc::SIGKILL);
}

fn killing_it_kills_the_command_and_frees_no_descendant() {
    let guard = Shared::guard();
    let mut command = guard.probe_in(Role::Enforced);
    let survivor = command.child();
    command.process().signal(Signal::KILL);
    wait_until("the command to die", || !host::is_running(command.pid));
    survivor.assert_denied(DENIED);
}

fn a_parent_death_signal_comes_when_its_parent_dies() {
    let guard = Shared::guard();
    let [mut indifferent, mut attached] = [(); 2].map(|()| {
        let mut harness = host::shell(r#""$@"; exit"#);
        harness
            .arg("sh")
            .args(guard.exec_in(Role::Enforced, &[]).words());
        Probe::launch(harness.arg(host::probe()).arg(FLAG), None)
    });
    attached.must(Request::DieWithParent);
    // The death signal is tied to the keeper's thread that forked, so that thread must stay.
    let keeper = host::process_field(attached.pid, "PPid").unwrap();
    let threads = fs::read_dir(format!("/proc/{keeper}/task"))
        .unwrap()
        .flatten();
    assert!(
        threads
            .flat_map(|thread| fs::read_to_string(thread.path().join("comm")))
            .any(|name| name == "parent\n")
    );
    attached.assert_denied(DENIED);

    indifferent.process().signal(Signal::KILL);
    attached.process().signal(Signal::KILL);
    wait_until("the command to die", || !host::is_running(attached.pid));
    indifferent.assert_denied(DENIED);
}

fn an_interrupt_ends_a_shell_loop() {
    let guard = Shared::guard();
    let script = r#"for round in 1 2; do "$@" sh -c 'echo round; exec sleep 20'; done"#;
    let mut shell = Command::new(host::program("bash"));
    let mut shell = shell
        .args(["-c", script, "bash"])
        .args(guard.exec_in(Role::Enforced, &[]).words())
        .start();
    wait_until("the first round", || !shell.stdout().is_empty());
    shell.signal_group(Signal::INT);
    assert_eq!(shell.wait().dies_of(libc::SIGINT).stdout, "round\n");
}

fn a_closed_descriptor_is_seen_at_once() {
    let guard = Shared::guard();
    let (mut output, inlet) = io::pipe().unwrap();
    let mut exec = host::shell(r#"exec "$@" sh -c 'exec sleep 30 >&- 5>&-' 5>&1"#);
    exec.arg("sh")
        .args(guard.exec_in(Role::Enforced, &[]).words());
    let mut exec_process = exec.start_with(Stdio::null(), Some(inlet.into()));
    drop(exec);
    output.read_to_end(&mut Vec::new()).unwrap();
    assert!(!exec_process.has_ended());
}

fn an_interactive_shell_has_job_control() {
    let guard = Shared::guard();
    let bash = format!(
        "{} --norc --noprofile --noediting -i",
        host::program("bash").display()
    );
    let exec = guard
        .exec_in(Role::Enforced, &[])
        .words()
        .join(" ".as_ref())
        .into_string()
        .unwrap();
    let perl = host::program("perl");
    let mut terminal = Terminal::new();
    terminal.session.must(Request::SetUser(NOBODY));
    terminal
        .session
        .exec(&host::shell(&format!("PS1='outer> ' exec {bash} <&1")));
    terminal.type_and_await("", "outer> ");

    // Quotes split the expected words, so that the terminal's echo of a command does not match.
    terminal.type_and_await(&format!("PS1='inner''> ' {exec} {bash}\n"), "inner> ");
    let job = "sh -c 'echo run''ning; read -r word; echo got-$word'\n";
    for (prefix, prompt) in [("", "inner> "), (&*exec, "outer> ")] {
        terminal.type_and_await(&format!("{prefix} {job}"), "running");
        assert!(terminal.type_and_await("\x1a", prompt).contains("Stopped"));
        terminal.type_and_await("fg\n", "read -r word");
        assert!(terminal.type_and_await("it\n", prompt).contains("got-it"));
        if prefix.is_empty() {
            terminal.type_and_await(
                &format!("head -c 64G {FULL} >/dev/null\n"),
                "Permission denied",
            );
            terminal.type_and_await("suspend\n", "outer> ");
            terminal.type_and_await("fg\n", "inner> ");
            assert!(terminal.type_and_await("true\n", "> ").ends_with("inner> "));
            terminal.type_and_await("exit\n", "outer> ");
        }
    }

    // `timeout` makes a process group of its own.
    terminal.type_and_await(
        &format!("{exec} timeout 600 sh -c 'echo run''ning; exec sleep 600'\n"),
        "running",
    );
    terminal.type_and_await("\x03", "outer> ");
    terminal.type_and_await(
        &format!(
            "{exec} {} -e 'setpgrp; print q(got-), scalar <STDIN>'\nit\n",
            perl.display()
        ),
        "got-it",
    );
}
