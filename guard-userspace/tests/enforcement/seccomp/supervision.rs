//! The supervisor answers every caller, whatever else is going on.

use std::{fs, process::Command};

use serde_json::json;

use crate::{
    probe::{Descendant, Outcome, Plan, Probe, Request},
    programs::Script,
    support::{
        Case, Launch, MIB, Role, Scratch, Setup, Shared, host,
        policy::{self, DENIED, PAGEMAP, ZERO},
        skip, wait_until,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(calls_of_32_bit_programs_are_seen),
        Case::new(any_thread_is_seen),
        Case::new(survivors_end_with_a_killed_keeper),
        Case::new(a_signal_still_ends_a_real_wait),
        Case::new(a_signal_that_is_ignored_cuts_no_read_short),
        Case::new(a_read_that_is_made_again_counts_once),
        Case::new(a_signal_that_is_ignored_spoils_no_write_and_no_timeout),
        Case::new(a_process_that_cannot_be_inspected_still_gets_signals),
        Case::new(a_reader_that_forks_is_capped_outside_the_window),
        Case::new(a_debugger_in_a_pid_namespace_can_trace),
        Case::new(a_stalled_stderr_holds_no_call_up),
        Case::new(an_open_file_keeps_its_budget_among_thousands_of_closed_ones),
        Case::new(closed_files_take_no_memory),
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
    for descendant in [
        Descendant::Thread,
        Descendant::LastThread,
        Descendant::ExecFromThread,
    ] {
        let mut probe = guard.probe_in(Role::Enforced);
        probe.continue_in(descendant);
        assert_eq!(probe.sample(DENIED), Outcome::DENIED, "{descendant:?}");
        assert_eq!(
            probe.stream("/proc/thread-self/pagemap"),
            Outcome::capped(MIB),
            "{descendant:?}"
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
    assert_eq!(probe.must(Request::Flood(ZERO.into(), 1100)), 0);
    assert_eq!(probe.read(pagemap, Plan::STREAM), Outcome::capped(MIB / 2));
}

fn closed_files_take_no_memory() {
    let setup = Setup::new();
    let command = Probe::under(setup.exec_alone(&[]));
    let keeper = host::process_field(command.pid, "PPid").unwrap();
    let peak = || {
        let field = host::process_field(keeper.parse().unwrap(), "VmHWM").unwrap();
        field.trim_end_matches(" kB").parse::<u64>().unwrap() << 10
    };
    assert_eq!(command.must(Request::Flood(ZERO.into(), 10)), 0);
    let before = peak();
    assert_eq!(command.must(Request::Flood(ZERO.into(), 3000)), 0);
    assert!(peak() < before + 6 * MIB, "{before} {}", peak());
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

fn survivors_end_with_a_killed_keeper() {
    let setup = Setup::new();
    let command = Probe::under(setup.exec_alone(&[]));
    let (keeper, mut survivor) = (
        host::process_field(command.pid, "PPid").unwrap(),
        command.child(),
    );
    survivor.continue_in(Descendant::Daemon);
    command.finish().succeeds();
    assert_eq!(survivor.sample(ZERO), Outcome::SAMPLED);
    host::shell(&format!("kill -KILL {keeper}"))
        .finish()
        .succeeds();
    wait_until("the survivor to end", || !host::is_running(survivor.pid));
}

fn a_signal_still_ends_a_real_wait() {
    let program = r#"
$SIG{ALRM} = sub {};
alarm 1; open(my $fifo, '<', 'fifo') or print "open: $!\n";
alarm 1; defined sysread(STDIN, my $byte, 1) or print "read: $!\n";
"#;
    let script = Script::new(&["perl"], "mkfifo fifo stdin; perl wait.pl 0<>stdin")
        .with_file("wait.pl", program);
    script.works("open: Interrupted system call\nread: Interrupted system call\n");
}

fn a_signal_that_is_ignored_cuts_no_read_short() {
    let script = "dd if=/dev/urandom of=/dev/null bs=16M count=2 & for n in 1 2 3 4 5; do
        sleep 0.02; kill -WINCH $! 2>/dev/null || :; done; wait";
    Script::new(&["dd"], script).works("33554432 bytes");
}

fn a_read_that_is_made_again_counts_once() {
    let program = r"
import os, signal
parent, zero = os.getpid(), open('/dev/urandom', 'rb', buffering=0)
if not os.fork():
    while os.getppid() == parent: os.kill(parent, signal.SIGWINCH); os.sched_yield()
    os._exit(0)
print(sum(len(zero.read(1 << 16)) for _ in range(16)))
";
    let setup = Setup::new();
    let rule = json!({"name": "r", "paths": ["/dev/urandom"], "action": "cap", "maxBytes": "1MiB"});
    setup.set_policy(&policy::document("p", json!({"rules": [rule]})));
    let mut exec = setup.exec_alone(&[]);
    exec.arg(host::program("python3")).args(["-c", program]);
    exec.finish().succeeds().says("1048576");
}

fn a_debugger_in_a_pid_namespace_can_trace() {
    let script =
        "unshare --user --map-root-user --pid --fork --mount-proc strace -e trace=exit_group true";
    Script::new(&["unshare", "strace"], script)
        .guarded(Role::Baseline)
        .0
        .succeeds()
        .says("exit_group(0)");
}

fn a_signal_that_is_ignored_spoils_no_write_and_no_timeout() {
    let program = r"
import os, select, signal, sys, time
parent, data = os.getpid(), os.urandom(1 << 20)
outlet, inlet = os.pipe()
if not os.fork():
    heard = b''
    while len(heard) < len(data):
        os.kill(parent, signal.SIGWINCH); time.sleep(0.005); heard += os.read(outlet, 1 << 16)
    print('same', heard == data, flush=True)
    while os.getppid() == parent: os.kill(parent, signal.SIGWINCH); time.sleep(0.05)
    os._exit(0)
written = os.write(inlet, data)
select.epoll().poll(1)
print('wrote', written)
";
    let script = Script::new(&["python3"], "python3 main.py").with_file("main.py", program);
    script.works("same True\nwrote 1048576");
}

fn a_process_that_cannot_be_inspected_still_gets_signals() {
    let program = r"
import ctypes, os, signal
ctypes.CDLL(None).prctl(4, 0)
signal.signal(signal.SIGALRM, lambda *_: exit('rang'))
signal.alarm(1)
open('fifo')
";
    let script =
        Script::new(&["python3"], "mkfifo fifo; python3 main.py").with_file("main.py", program);
    script.guarded(Role::Baseline).0.exits(1).says("rang");
}

fn a_reader_that_forks_is_capped_outside_the_window() {
    let program = r"
import os
os.dup2(os.open('/proc/self/pagemap', 0), 50)
null = os.open('/dev/null', os.O_WRONLY)
for _ in range(4000):
    os.write(null, os.read(50, 1 << 16))
    os.fork() or os._exit(0)
    os.wait()
";
    let script = Script::new(&["python3"], "python3 main.py").with_file("main.py", program);
    script
        .guarded(Role::Baseline)
        .0
        .exits(1)
        .says("File too large");
}
