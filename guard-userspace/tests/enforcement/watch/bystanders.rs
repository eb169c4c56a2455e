//! A process that breaks no rule behaves exactly as it does unguarded.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::{
    probe::{Confinement, Descendant, Outcome, Plan, Probe, Request, Way},
    programs::Script,
    support::{
        Case, Launch, MIB, NOBODY, Role, Setup, Shared,
        events::{self, assert_has},
        host,
        policy::{PAGEMAP, ZERO},
        wait_until,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(io_uring_and_a_listener_can_be_had),
        Case::new(large_blocks_of_urandom_are_whole),
        Case::new(a_holder_of_capped_files_reads_gigabytes_of_others),
        Case::new(half_of_a_comparison_counts_as_half),
        Case::new(a_suspect_that_is_cleared_has_lost_nothing),
        Case::new(survivors_of_a_killed_watcher_go_on),
        Case::new(one_that_is_out_of_sight_is_counted_in_silence),
        Case::dangerous(sudo_works),
    ]
}

fn io_uring_and_a_listener_can_be_had() {
    let (guarded, control) = (Shared::guard().probe_in(Role::Baseline), Probe::unguarded());
    let plan = Plan::STREAM.by(Way::IoUring);
    // On a busy CPU a read comes up short, and the last one then goes past the bound.
    let [ours, theirs] = [&guarded, &control]
        .map(|it| it.read_file(ZERO, plan))
        .map(|it| (it.amount.min(plan.bound), it.errno));
    assert_eq!(ours, theirs);
    for field in ["NoNewPrivs", "Seccomp", "TracerPid", "SigBlk"] {
        let [ours, theirs] = [&guarded, &control].map(|it| host::process_field(it.pid, field));
        assert_eq!(ours, theirs, "{field}");
    }
    guarded.must(Request::Confine(Confinement::Listener));
}

fn large_blocks_of_urandom_are_whole() {
    Script::new(&["dd"], "dd if=/dev/urandom of=/dev/null bs=64M count=4").works("268435456 bytes");
}

/// It asks after every block whether it is traced. The limits are a mebibyte each.
fn a_holder_of_capped_files_reads_gigabytes_of_others() {
    let program = r"
import os
held = [os.open(path, 0) for path in ['/dev/zero', '/proc/self/pagemap']]
for file in held: os.read(file, 64)
with open('large', 'wb') as large: large.truncate(64 << 20)
large, total = os.open('large', 0), 0
for block in range(3072):
    total += len(os.pread(large, 1 << 20, block % 64 << 20))
    assert 'TracerPid:\t0\n' in open('/proc/self/status').read()
print(total >> 30, 'GiB, then', [len(os.read(file, 64)) for file in held])
";
    let script = Script::new(&["python3"], "python3 main.py").with_file("main.py", program);
    let (finished, log) = script.guarded(Role::Enforced);
    finished.succeeds().says("3 GiB, then [64, 64]");
    events::assert_none(&log);
}

/// The process reads 6 GiB and writes nothing, but only 3 of them count against the limit of 4.
fn half_of_a_comparison_counts_as_half() {
    let script = "truncate -s 3G zeros; cmp -n 3G zeros /dev/zero; echo same";
    Script::new(&["cmp"], script).works("same");
}

/// Small reads of `/dev/urandom` get the program traced, nearly always in the middle of a write.
fn a_suspect_that_is_cleared_has_lost_nothing() {
    let program = r"
import os, sys
keys = os.open('/dev/urandom', 0)
with open('large', 'wb') as large: large.write(bytes(range(256)) * 4096)
large = os.open('large', 0)
for _ in range(40):
    os.read(keys, 32)
    assert os.write(1, os.pread(large, 1 << 20, 0)) == 1 << 20
";
    let slow = r"
import os, time
heard = b''
while block := os.read(0, 1 << 16): heard += block; time.sleep(0.001)
print('whole', heard == bytes(range(256)) * 4096 * 40)
";
    let script = Script::new(&["python3"], "python3 main.py | python3 slow.py");
    let (finished, log) = (script
        .with_file("main.py", program)
        .with_file("slow.py", slow))
    .guarded(Role::Enforced);
    finished.succeeds().says("whole True");
    events::assert_none(&log);
}

fn survivors_of_a_killed_watcher_go_on() {
    let setup = Setup::new();
    let command = Probe::under(setup.exec_alone(&[]));
    let keeper: u32 = host::process_field(command.pid, "PPid")
        .unwrap()
        .parse()
        .unwrap();
    let [mut idle, mut refused] = [(); 2].map(|()| command.child());
    idle.continue_in(Descendant::Daemon);
    refused.continue_in(Descendant::Daemon);
    command.finish().succeeds();
    let zero = refused.open(ZERO);
    refused.assert_stopped(zero, Plan::STREAM, Outcome::capped(MIB));

    kill_process(Pid::from_raw(keeper as i32).unwrap(), Signal::KILL).unwrap();
    wait_until("the keeper to end", || !host::is_running(keeper));
    assert_eq!(refused.read(zero, Plan::STREAM), Outcome::STREAMED);
    assert_eq!(idle.stream(PAGEMAP), Outcome::STREAMED);
}

fn one_that_is_out_of_sight_is_counted_in_silence() {
    let (setup, mut command) = (Setup::new(), Probe::as_ordinary_user());
    let mut exec = setup.command("exec");
    exec.arg("--");
    command.continue_under(exec);
    let hidden = command.child();
    hidden.must(Request::Confine(Confinement::NotDumpable));
    let ask = |words: &[&str]| {
        setup
            .command(words[0])
            .args(&words[1..])
            .args(["--output", "json"])
            .finish()
    };
    wait_until("it to be counted", || {
        let rows = events::parse(&ask(&["ps"]).stdout);
        !events::with(&rows, json!({"pid": command.pid, "outOfSight": 1})).is_empty()
    });
    ask(&["status", "--pid", &hidden.pid.to_string()]).exits(1);
    let status = ask(&["status", "--pid", &command.pid.to_string()])
        .succeeds()
        .json();
    assert_has(&status["workload"]["execs"][0], json!({"outOfSight": 1}));
    drop(hidden);
    assert_eq!(command.finish().succeeds().stderr, "");
}

/// The guest's files are read-only and hold no setuid program, so a copy runs with rules of its own.
fn sudo_works() {
    let sudo = host::program("sudo");
    let (setup, probe) = (Setup::new(), Probe::unguarded());
    let place = setup.scratch.make_dir("place");
    probe.mount("tmpfs", &place);
    probe.mount("tmpfs", "/etc/sudoers.d");
    let prepare = format!(
        "install -m 4755 {} {place}/sudo && chmod 755 /etc/sudoers.d &&
        echo '#{NOBODY} ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/test &&
        exec \"$@\" -- {place}/sudo -n id -u",
        sudo.display()
    );
    let mut shell = host::shell(&prepare);
    let finished = probe.finish_as(
        shell
            .arg("sh")
            .args(host::as_nobody().words())
            .args(setup.command("exec").words()),
    );
    assert_eq!(finished.succeeds().stdout, "0\n");
}
