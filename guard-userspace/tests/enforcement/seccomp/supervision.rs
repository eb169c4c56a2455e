//! The supervisor answers every caller, whatever else is going on.

use std::{fs, process::Command, thread, time::Duration};

use crate::{
    probe::{Descent, Outcome, Plan, Probe, Request},
    support::{
        Case, Launch, MIB, Role, Scratch, Setup, Shared, host,
        policy::{DENIED, PAGEMAP, ZERO},
        skip,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(calls_of_32_bit_programs_are_seen),
        Case::new(any_thread_is_seen),
        Case::new(a_stalled_stderr_holds_no_call_up),
        Case::new(an_open_file_keeps_its_budget_among_thousands_of_closed_ones),
        Case::new(a_closed_file_keeps_no_mount_busy),
    ]
}

fn calls_of_32_bit_programs_are_seen() {
    let stream = |probe: Probe, path: &str| probe.ask(Request::StreamAs32Bit(path.into()));
    if !cfg!(target_arch = "x86_64") || stream(Probe::unguarded(), ZERO) != Outcome::STREAMED {
        skip("this machine has no such calls");
    }
    let guard = Shared::guard();
    assert_eq!(
        stream(guard.probe_in(Role::Enforced), ZERO),
        Outcome::capped(MIB)
    );
    assert_eq!(
        stream(guard.probe_in(Role::Enforced), DENIED),
        Outcome::DENIED
    );
}

fn any_thread_is_seen() {
    let guard = Shared::guard();
    for descent in [
        Descent::Thread,
        Descent::LastThread,
        Descent::ExecFromThread,
    ] {
        let mut probe = guard.probe_in(Role::Enforced);
        probe.descend(descent);
        assert_eq!(probe.sample(DENIED), Outcome::DENIED, "{descent:?}");
        assert_eq!(
            probe.stream("/proc/thread-self/pagemap"),
            Outcome::capped(MIB),
            "{descent:?}"
        );
    }
}

fn a_stalled_stderr_holds_no_call_up() {
    let (setup, scratch) = (Setup::new(), Scratch::new());
    let fifo = scratch.path("fifo");
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, 0o600.into()).unwrap();
    let unread = fs::File::options()
        .read(true)
        .write(true)
        .open(&fifo)
        .unwrap();
    rustix::io::ioctl_fionbio(&unread, true).unwrap();
    while rustix::io::write(&unread, &[0; 4096]).is_ok() {}

    let mut shell = host::shell(&format!(r#"exec "$@" 2>{fifo}"#));
    shell
        .arg("sh")
        .args(setup.exec(&["--policy", &setup.policy_file()]).words());
    let probe = Probe::under(shell);
    assert_eq!(probe.must(Request::Flood(DENIED.into(), 200)), 200);
    assert_eq!(probe.stream(ZERO), Outcome::capped(MIB));
    probe.finish().succeeds();
}

fn an_open_file_keeps_its_budget_among_thousands_of_closed_ones() {
    let guard = Shared::guard();
    let probe = guard.probe_in(Role::Enforced);
    let pagemap = probe.open(PAGEMAP);
    assert_eq!(
        probe.read(pagemap, Plan::up_to(MIB / 2)),
        Outcome::done(MIB / 2)
    );
    // Younger files are spared without a look.
    thread::sleep(Duration::from_millis(1100));
    assert_eq!(probe.must(Request::Flood(ZERO.into(), 1100)), 0);
    assert_eq!(probe.read(pagemap, Plan::STREAM), Outcome::capped(MIB / 2));
}

fn a_closed_file_keeps_no_mount_busy() {
    let (setup, scratch) = (Setup::new(), Scratch::new());
    let node = scratch.write("node", "");
    let probe = Probe::under(setup.exec_alone(&[]));
    probe.must(Request::Bind {
        from: ZERO.into(),
        on: node.clone(),
    });
    assert_eq!(probe.stream(&node), Outcome::capped(MIB));
    probe.finish_as(Command::new("umount").arg(node)).succeeds();
}
