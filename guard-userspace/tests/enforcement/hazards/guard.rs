//! What measuring streams costs a running guard, and what holds without one.

use std::{thread, time::Duration};

use procfs::process::Process;
use serde_json::json;

use super::LIMIT;
use crate::{
    probe::{Outcome, Plan, Request},
    support::{
        Case, Cgroup, GIB, Guard, Launch, MIB, Role, STEP_TIMEOUT, Setup, Shared, host,
        policy::{self, ZERO},
        poll, scratch, wait_until,
    },
};

pub fn cases() -> Vec<Case> {
    let cases = [
        Case::new(an_idle_guard_never_wakes),
        Case::new(the_kernel_stops_a_slurp_by_itself),
        Case::new(the_kernel_respects_a_memory_limit_while_the_guard_is_stopped),
        Case::new(a_pod_is_measured_from_the_guards_own_container),
        Case::new(two_hundred_streams_are_each_measured),
        Case::new(two_hundred_streams_cost_little),
    ];
    cases.map(Case::needs_guard).into()
}

fn baseline() -> Setup {
    let setup = Setup::new();
    let spec = json!({"workloads": [{"tag": setup.tag}], "include": ["baseline"]});
    setup.set_policy(&policy::document("base", spec));
    setup
}

fn wake_ups(guard: &Guard) -> u64 {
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
    let (zero, before) = (reader.open(ZERO), wake_ups(&guard));
    assert_eq!(reader.read(zero, Plan::up_to(GIB)), Outcome::done(GIB));
    assert!(wake_ups(&guard) > before, "the stream was not measured");

    // The file stays open, and 35 s is longer than any timer that a stream has.
    wait_until("35 s without a waking", || {
        let before = wake_ups(&guard);
        thread::sleep(Duration::from_secs(35));
        wake_ups(&guard) == before
    });
}

fn the_kernel_stops_a_slurp_by_itself() {
    let mut guard = baseline().start(&["--persist"]);
    let reader = guard.probe();
    reader.set_timeout(3 * STEP_TIMEOUT);
    guard.kill();
    let steady = reader.ask(Request::SlurpSteadily(ZERO.into(), 2100 * MIB));
    let doubling = reader.ask(Request::Slurp(ZERO.into(), 2100 * MIB));
    guard.command("unload").finish().succeeds();
    // `baseline` has `maxRetained: 1GiB`.
    assert_stopped_at(GIB, steady, doubling);
}

fn the_kernel_respects_a_memory_limit_while_the_guard_is_stopped() {
    let (guard, cgroup) = (
        baseline().start(&[]),
        Cgroup::new(&format!("/{}", scratch::unique())),
    );
    cgroup.limit_memory(400 * MIB);
    let reader = guard.probe();
    cgroup.admit(&reader);
    guard.process.signal(rustix::process::Signal::STOP);
    let steady = reader.ask(Request::SlurpSteadily(ZERO.into(), GIB));
    let doubling = reader.ask(Request::Slurp(ZERO.into(), GIB));
    guard.process.signal(rustix::process::Signal::CONT);
    // The kernel allows a third of the cgroup's limit.
    assert_stopped_at(400 * MIB / 3, steady, doubling);
}

/// A reader that doubles its reads may take twice the limit, so the steady reader shows where it is.
#[track_caller]
fn assert_stopped_at(limit: u64, steady: Outcome, doubling: Outcome) {
    print!(
        "[{} and {} MiB] ",
        steady.amount / MIB,
        doubling.amount / MIB
    );
    assert_eq!([steady.errno, doubling.errno], [Some(libc::EFBIG); 2]);
    assert!(steady.amount.abs_diff(limit) <= 8 * MIB, "{steady:?}");
    assert!(doubling.amount <= 2 * limit + 8 * MIB, "{doubling:?}");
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

/// Only a measurement by the guard can trip `maxDiscarded`, here of 32 MiB.
fn two_hundred_streams_are_each_measured() {
    let reader = Shared::guard().probe_in(Role::Streams);
    let mut streams: Vec<_> = (0..200).map(|_| reader.open(ZERO)).collect();
    // Under 64, so that no stream can have waited for another's slot and then begun.
    for round in 1..=56 {
        streams.retain(|&zero| {
            let outcome = reader.read(zero, Plan::up_to(MIB));
            let is_refused = outcome.errno == Some(libc::EFBIG) && round >= 32;
            assert!(
                is_refused || outcome == Outcome::done(MIB),
                "{outcome:?} in round {round}"
            );
            !is_refused
        });
        if streams.is_empty() {
            return print!("[all refused by {round} MiB] ");
        }
    }
    panic!("{} streams were not refused", streams.len());
}

fn two_hundred_streams_cost_little() {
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
        poll(5 * STEP_TIMEOUT, || {
            crowd.stdout().contains(word).then(busy_ticks)
        })
        .unwrap()
    };
    let (start, end) = (ticks_at("settled"), ticks_at("measured"));
    let seconds = (end - start) as f64 / procfs::ticks_per_second() as f64;
    print!("[{:.1}% of a core] ", 100.0 * seconds / 60.0);
    assert!(end > start, "no stream was measured");
    // It takes 8% to 10% under emulation.
    assert!(seconds < 0.25 * 60.0);
    // `cat` passes everything on, so none may be refused.
    assert_eq!(crowd.stderr(), "");
    crowd.signal_group(rustix::process::Signal::KILL);
    crowd.wait();
}
