//! What leaks at full size cost the guard.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use serde_json::json;

use crate::{
    probe::{Outcome, Probe, Request},
    support::{
        Case, Cgroup, Guard, Launch, MIB, STEP_TIMEOUT, Setup,
        metrics::{self, get},
        policy::{self, URANDOM},
        scratch, wait_until,
    },
};

const SLOTS: u64 = 65_536;
const FIRST_USER: u32 = 50_000;

#[derive(Clone, Copy, Debug)]
enum Selectors {
    One = 1,
    Most = 4096,
}

pub fn cases() -> Vec<Case> {
    Case::each(
        full_tables_and_16_scrapers_fail_no_request,
        [Selectors::One, Selectors::Most],
    )
    .chain([Case::new(no_leak_takes_the_guard_past_a_limit_of_16_mib)])
    .map(Case::guest_only)
    .collect()
}

/// Each of these users leaks all that it may, and so a third of what the last one left.
fn fill_tables(guard: &Guard, threads: u64) -> Vec<Probe> {
    let most = Some(2 * SLOTS);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: most,
            maximum: most,
        },
    )
    .unwrap();
    let leak = |(user, flags): (u32, &[&str])| {
        let mut leaker = Probe::as_user(user);
        leaker.continue_under(guard.exec(flags));
        leaker.set_timeout(5 * STEP_TIMEOUT);
        // An audited leak is never refused, so it is bounded here.
        let part = if flags.is_empty() {
            1
        } else {
            8 + u64::from(user - FIRST_USER).pow(2)
        };
        leaker.ask(Request::LeakFiles(URANDOM.into(), SLOTS / part));
        leaker.ask(Request::LeakThreads(threads / part));
        leaker
    };
    (FIRST_USER..FIRST_USER + 11)
        .flat_map(|user| [(user, &[][..]), (user, &["--audit"])])
        .map(leak)
        .collect()
}

#[track_caller]
fn assert_nearly_full(guard: &Guard) {
    let status = guard.status();
    for table in ["threads", "files"] {
        let [used, capacity] =
            ["used", "capacity"].map(|it| status["tables"][table][it].as_u64().unwrap());
        assert!(used > capacity / 100 * 98, "{table}: {used} of {capacity}");
    }
}

fn no_leak_takes_the_guard_past_a_limit_of_16_mib() {
    let cgroup = Cgroup::new(&format!("/{}", scratch::unique()));
    cgroup.limit_memory(16 * MIB);
    let join = format!("echo $$ >{}", cgroup.file("cgroup.procs").display());
    let mut guard = Guard::start_after(&join, &[]);
    let threads = guard.status()["tables"]["threads"]["capacity"]
        .as_u64()
        .unwrap();
    let _leakers = fill_tables(&guard, threads);
    assert_nearly_full(&guard);
    assert_eq!(guard.probe().stream(URANDOM), Outcome::capped(MIB));
    guard.stop();
}

/// It prints the times, and asserts nothing about them.
fn full_tables_and_16_scrapers_fail_no_request(selectors: Selectors) {
    const THREADS: u64 = 8192;
    let setup = Setup::new();
    let workloads: Vec<_> = (1..selectors as u32)
        .map(|number| format!("unused-{number}"))
        .chain([setup.tag.clone()])
        .map(|tag| json!({"tag": tag}))
        .collect();
    setup.set_policy(&policy::document(
        &setup.tag,
        json!({"workloads": workloads, "rules": policy::rules()}),
    ));
    let guard = setup.start(&[
        "--max-threads",
        &THREADS.to_string(),
        "--metrics",
        metrics::ADDRESS,
    ]);
    let empty = time_requests(&guard);
    let _leakers = fill_tables(&guard, THREADS);
    assert_nearly_full(&guard);

    let is_done = AtomicBool::new(false);
    let full = thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                let started = Instant::now();
                while !is_done.load(Relaxed) && started.elapsed() < STEP_TIMEOUT {
                    assert_eq!(get("/metrics").unwrap().0, 200);
                }
            });
        }
        let times = time_requests(&guard);
        is_done.store(true, Relaxed);
        times
    });
    for ((name, empty), (_, full)) in empty.into_iter().zip(full) {
        print!("[{name} {empty:.1?}, then {full:.1?}] ");
    }
}

/// The median of each.
fn time_requests(guard: &Guard) -> [(&'static str, Duration); 3] {
    let exec = || drop(guard.exec(&[]).arg("true").finish().succeeds());
    let reloads = || guard.process.stderr().matches("INFO reloaded").count();
    let reload = || {
        let before = reloads();
        guard.process.signal(Signal::HUP);
        wait_until("the reload", || reloads() > before);
    };
    let health = || assert_eq!(get("/healthz").unwrap().0, 200);
    let requests: [(_, &dyn Fn()); 3] =
        [("exec", &exec), ("reload", &reload), ("healthz", &health)];
    requests.map(|(name, request)| {
        let mut times = [(); 31].map(|()| {
            thread::sleep(Duration::from_millis(70));
            let started = Instant::now();
            request();
            started.elapsed()
        });
        times.sort();
        (name, times[times.len() / 2])
    })
}
