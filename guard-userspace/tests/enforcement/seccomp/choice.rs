//! When the engine is chosen, and what is said where it cannot work.

use std::{fs, process::Command};

use crate::{
    probe::{Confinement, Descent, Probe, Request},
    support::{Case, Diagnosis, NOBODY, Scratch, Setup, host},
};

#[derive(Clone, Copy, Debug)]
enum Obstacle {
    NoSeccomp,
    AnotherListener,
    ForeignProc,
    ClosedMemory,
}

pub fn cases() -> Vec<Case> {
    use Obstacle::*;
    Case::each(
        the_command_never_runs_past,
        [NoSeccomp, AnotherListener, ForeignProc, ClosedMemory],
    )
    .chain([Case::new(
        auto_says_so_in_one_line_and_a_named_engine_is_silent,
    )])
    .collect()
}

fn ordinary_user() -> Probe {
    if host::is_root() {
        Probe::as_user(NOBODY)
    } else {
        Probe::unguarded()
    }
}

fn auto_says_so_in_one_line_and_a_named_engine_is_silent() {
    let state = Scratch::new();
    let exec = |engine| {
        let mut exec = Command::new(host::readguard());
        exec.args([
            "exec",
            "--engine",
            engine,
            "--state-dir",
            &state.path(""),
            "--",
            "true",
        ]);
        ordinary_user().finish_as(&exec)
    };
    assert_eq!(exec("seccomp").succeeds().stderr, "");
    exec("").succeeds().says("using the seccomp engine");
    exec("bpf").fails(125, "host.no-privilege");
    assert_eq!(Diagnosis::of(ordinary_user()).0["execEngine"], "seccomp");

    for guard_has_run in [false, true] {
        if guard_has_run {
            fs::write(state.path("lock"), "").unwrap();
        }
        let notice = exec("auto").succeeds().says("seccomp").says("BPF").stderr;
        assert_eq!(notice.lines().count(), 1, "{notice}");
        assert_eq!(
            notice.contains("built-in policy"),
            guard_has_run,
            "{notice}"
        );
    }
}

fn the_command_never_runs_past(obstacle: Obstacle) {
    let mut probe = Probe::unguarded();
    let confine = |how| probe.must(Request::Confine(how));
    let code = match obstacle {
        Obstacle::NoSeccomp => {
            confine(Confinement::LoseCall(libc::SYS_seccomp));
            "host.no-seccomp"
        }
        Obstacle::AnotherListener => {
            confine(Confinement::Listener);
            "host.seccomp-taken"
        }
        Obstacle::ClosedMemory => {
            confine(Confinement::LoseCall(libc::SYS_process_vm_readv));
            "host.not-enforced"
        }
        Obstacle::ForeignProc => {
            probe.descend(Descent::Namespaces);
            "host.no-proc"
        }
    };
    let setup = Setup::new();
    let refused = probe.finish_as(setup.exec_alone(&[]).args(["echo", "ran"]));
    assert_eq!(refused.fails(125, code).stdout, "");
}
