//! What measuring streams costs a running guard, and what holds without one.

use std::{thread, time::Duration};

use procfs::process::Process;
use serde_json::json;

use super::LIMIT;
use crate::{
    probe::{Outcome, Plan, Request},
    support::{
        Case, Cgroup, GIB, Guard, Launch, MIB, PATIENCE, Setup, host,
        policy::{self, ZERO},
        poll, scratch, wait_until,
    },
};

pub fn cases() -> Vec<Case> {
    let cases = [
        Case::new(an_idle_guard_never_wakes),
        Case::new(the_kernel_stops_a_slurp_by_itself),
        Case::new(the_kernel_heeds_a_memory_limit_while_the_guard_is_stopped),
        Case::new(a_pod_is_measured_from_the_guards_own_container),
        Case::new(two_hundred_streams_are_followed),
    ];
    cases.map(Case::of_guard).into()
}

fn baseline() -> Setup {
    let setup = Setup::new();
    let spec = json!({"workloads": [{"tag": setup.tag}], "include": ["baseline"]});
    setup.set_policy(&policy::document("base", spec));
    setup
}

fn wakings(guard: &Guard) -> u64 {
    let threads = Process::new(guard.process.pid as i32)
        .unwrap()
        .tasks()
        .unwrap();
    let statuses = threads.flatten().flat_map(|thread| thread.status());
    statuses.filter_map(|it| it.voluntary_ctxt_switches).sum()
}

fn an_idle_guard_never_wakes() {
    let guard = baseline().start(&[]);
    let reader = guard.probe();
    let (zero, before) = (reader.open(ZERO), wakings(&guard));
    assert_eq!(reader.read(zero, Plan::up_to(GIB)), Outcome::done(GIB));
    assert!(wakings(&guard) > before, "the stream was not measured");

    // The file stays open. The wait is longer than any of a stream's periods.
    wait_until("35 s without a waking", || {
        let before = wakings(&guard);
        thread::sleep(Duration::from_secs(35));
        wakings(&guard) == before
    });
}

fn the_kernel_stops_a_slurp_by_itself() {
    let mut guard = baseline().start(&["--persist"]);
    let reader = guard.probe();
    reader.set_patience(3 * PATIENCE);
    guard.kill();
    let outcome = reader.ask(Request::Slurp(ZERO.into(), 2100 * MIB));
    guard.command("unload").finish().succeeds();
    assert_eq!(outcome.errno, Some(libc::EFBIG), "{outcome:?}");
    print!("[{} MiB] ", outcome.amount / MIB);
}

fn the_kernel_heeds_a_memory_limit_while_the_guard_is_stopped() {
    let (guard, cgroup) = (
        baseline().start(&[]),
        Cgroup::new(&format!("/{}", scratch::unique())),
    );
    cgroup.limit_memory(400 * MIB);
    let reader = guard.probe();
    cgroup.admit(&reader);
    guard.process.signal(rustix::process::Signal::STOP);
    let outcome = reader.ask(Request::Slurp(ZERO.into(), GIB));
    guard.process.signal(rustix::process::Signal::CONT);
    assert_eq!(outcome.errno, Some(libc::EFBIG), "{outcome:?}");
    print!("[{} MiB] ", outcome.amount / MIB);
}

/// The limit is on the pod, and the guard's mounts and cgroup namespace show only its own cgroup.
fn a_pod_is_measured_from_the_guards_own_container() {
    let pod_path = format!("/{}", scratch::unique());
    let (own, pod) = (
        Cgroup::new(&format!("{pod_path}-guard")),
        Cgroup::new(&pod_path),
    );
    let container = Cgroup::new(&format!("{pod_path}/main"));
    pod.limit_memory(LIMIT);
    let enter = |cgroup: &Cgroup| format!("echo $$ >{}", cgroup.file("cgroup.procs").display());

    let (setup, unshare) = (baseline(), host::program("unshare"));
    let remount = r#"umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; exec "$@""#;
    let process = host::shell(&format!("set -e; {}; exec \"$@\"", enter(&own)))
        .args(["sh".as_ref(), unshare.as_os_str()])
        .args(["--cgroup", "--mount", "sh", "-ec", remount, "sh"])
        .args(setup.run(&[]).words())
        .start();
    let guard = Guard::when_ready(setup, process);

    let hoard = format!("{}; cat /dev/zero | tail >/dev/null", enter(&container));
    host::shell(&hoard).finish().exits(137);
    let mut exec = guard.exec(&[]);
    exec.args(["sh", "-c", &hoard]);
    exec.finish().succeeds().says("File too large");
    guard.await_event(json!({"limitKind": "maxMemoryShare", "place": pod_path}));
}

fn two_hundred_streams_are_followed() {
    let guard = baseline().start(&[]);
    let busy_ticks = || {
        let stat = Process::new(guard.process.pid as i32)
            .unwrap()
            .stat()
            .unwrap();
        stat.utime + stat.stime
    };
    let script = "for n in $(seq 200); do cat /dev/zero >/dev/null & done
        sleep 30; echo settled; sleep 60; echo measured; wait";
    let mut crowd = guard.exec(&[]);
    let mut crowd = crowd.args(["sh", "-c", script]).start();
    let ticks_at = |word| {
        poll(5 * PATIENCE, || {
            crowd.stdout().contains(word).then(busy_ticks)
        })
        .unwrap()
    };
    let (start, end) = (ticks_at("settled"), ticks_at("measured"));
    let seconds = (end - start) as f64 / procfs::ticks_per_second() as f64;
    print!("[{:.1}% of a core] ", 100.0 * seconds / 60.0);
    assert!(end > start, "no stream was measured");
    crowd.signal_group(rustix::process::Signal::KILL);
    crowd.wait();
}
