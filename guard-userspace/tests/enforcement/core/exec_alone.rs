//! `exec` with an engine of its own.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::{
    probe::{Descendant, Outcome, Probe, Request},
    support::{
        Case, Launch, MIB, NOBODY, Setup,
        events::{self, assert_has},
        host, kernel,
        policy::{self, DENIED, PAGEMAP, ZERO},
        wait_until,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(with_no_flags_it_stops_the_accident),
        Case::new(the_engine_stays_until_the_last_descendant_ends),
        Case::new(killing_exec_frees_no_descendant),
        Case::new(killing_the_keeper_kills_the_command),
        Case::new(it_works_as_the_first_process_of_a_pid_namespace),
        Case::new(a_timeout_ends_a_daemon),
        Case::new(when_the_guard_fails_the_command_never_runs),
    ]
}

/// What a run keeps on the machine.
struct Footprint {
    keeper: u32,
    loaded: kernel::Objects,
}

impl Footprint {
    fn of(setup: &Setup, command: &Probe) -> Self {
        let keeper = host::process_field(command.pid, "PPid")
            .unwrap()
            .parse()
            .unwrap();
        Self {
            keeper,
            loaded: setup.kernel_objects(),
        }
    }

    fn await_removal(&self) {
        wait_until("the keeper to end", || !host::is_running(self.keeper));
        if host::tests_ebpf() {
            kernel::await_removal(&self.loaded);
        }
    }
}

fn with_no_flags_it_stops_the_accident() {
    let setup = Setup::new();
    let dd = [
        "dd",
        "if=/proc/self/pagemap",
        "of=/dev/null",
        "bs=64k",
        "count=8192",
    ];
    assert_eq!(Probe::unguarded().stream(PAGEMAP), Outcome::STREAMED);

    let stopped = setup.command("exec").arg("--").args(dd).finish().exits(1);
    let stopped = stopped.says("File too large").says("maxSequential");
    let summary = stopped.stderr.lines().find(|line| line.contains("copied"));
    let copied = summary.unwrap().split(' ').next().unwrap().parse().unwrap();
    Outcome::done(copied).assert_is(Outcome::done(MIB));
}

fn the_engine_stays_until_the_last_descendant_ends() {
    let setup = Setup::new();
    setup.set_policy(&policy::document(
        "anyone",
        json!({"rules": policy::rules()}),
    ));
    let command = Probe::under(setup.exec_alone(&[]));
    let mut orphan = command.child();
    orphan.continue_in(Descendant::Daemon);
    command.assert_capped(ZERO, MIB);
    assert_eq!(Probe::unguarded().stream(ZERO), Outcome::STREAMED);

    let engine = Footprint::of(&setup, &command);
    command.finish().succeeds();
    assert_has(
        events::only(&setup.events()),
        json!({"policy": "anyone", "rule": "zero"}),
    );
    orphan.assert_denied(DENIED);
    orphan.assert_capped(ZERO, MIB);

    drop(orphan);
    engine.await_removal();
}

fn killing_exec_frees_no_descendant() {
    let setup = Setup::new();
    let mut command = Probe::under(setup.exec_alone(&[]));
    let survivor = command.child();
    let engine = Footprint::of(&setup, &command);
    command.process().signal(Signal::KILL);
    command.process().wait();
    survivor.assert_denied(DENIED);

    drop((command, survivor));
    engine.await_removal();
}

fn killing_the_keeper_kills_the_command() {
    let setup = Setup::new();
    let mut command = Probe::under(setup.exec_alone(&[]));
    let descendant = command.child();
    let keeper = Pid::from_raw(Footprint::of(&setup, &command).keeper as i32).unwrap();
    kill_process(keeper, Signal::KILL).unwrap();
    command.process().wait().exits(137);
    assert!(!host::is_running(command.pid) && !host::is_running(descendant.pid));
}

fn it_works_as_the_first_process_of_a_pid_namespace() {
    let (setup, mut init) = (Setup::new(), Probe::unguarded());
    init.continue_in(Descendant::Namespaces);
    init.mount("proc", "/proc");
    let script = "head -c 8G /dev/zero | wc -c; kill -TERM $$";
    let finished = init.finish_as(setup.exec_alone(&[]).args(["sh", "-c", script]));
    // Pid 1 of a namespace cannot kill itself with a signal, so `exec` exits with 128 + N.
    let finished = finished.exits(128 + libc::SIGTERM).says("File too large");
    Outcome::done(finished.stdout.trim().parse().unwrap()).assert_is(Outcome::done(MIB));
}

fn a_timeout_ends_a_daemon() {
    let setup = Setup::new();
    let timeout = if host::is_guest() { "10s" } else { "3s" };
    let mut command =
        Probe::under(setup.exec_alone(&["--timeout", timeout, "--kill-after", "100ms"]));
    let mut daemon = command.child();
    daemon.continue_in(Descendant::Daemon);
    daemon.must(Request::IgnoreSigterm);

    command.process().wait().exits(124);
    wait_until("the daemon to be gone", || !host::is_running(daemon.pid));
}

fn when_the_guard_fails_the_command_never_runs() {
    let setup = Setup::new();
    let attempt = |probe: Probe, tag: &str, code| {
        let mut exec = setup.exec_as(tag, &["--policy", &setup.policy_file()]);
        assert_eq!(
            probe
                .finish_as(exec.args(["echo", "ran"]))
                .fails(125, code)
                .stdout,
            ""
        );
    };
    if host::tests_ebpf() {
        attempt(Probe::as_user(NOBODY), &setup.tag, "host.no-privilege");
    }
    attempt(Probe::unguarded(), "another-tag", "exec.unknown-tag");

    setup.set_rules(json!([policy::deny("passwd", "/etc/passwd")]));
    attempt(Probe::unguarded(), &setup.tag, "policy.");
}
