//! The errors on hosts where the seccomp engine cannot work.

use crate::{
    probe::{Confinement, Descendant, Probe, Request},
    support::{Case, Setup},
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
    .collect()
}

fn the_command_never_runs_past(obstacle: Obstacle) {
    let mut probe = Probe::unguarded();
    let confine = |how| probe.must(Request::Confine(how));
    let code = match obstacle {
        Obstacle::NoSeccomp => {
            confine(Confinement::DisableCall(libc::SYS_seccomp));
            "host.no-seccomp"
        }
        Obstacle::AnotherListener => {
            confine(Confinement::Listener);
            "host.seccomp-taken"
        }
        Obstacle::ClosedMemory => {
            confine(Confinement::DisableCall(libc::SYS_process_vm_readv));
            "host.not-enforced"
        }
        Obstacle::ForeignProc => {
            probe.continue_in(Descendant::Namespaces);
            "host.no-proc"
        }
    };
    let setup = Setup::new();
    let refused = probe.finish_as(setup.exec_alone(&[]).args(["echo", "ran"]));
    assert_eq!(refused.fails(125, code).stdout, "");
}
