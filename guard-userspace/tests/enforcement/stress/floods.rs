//! Events under stress: exact counts, in bounded space, whatever becomes of the output.

use std::{fs, io, process::Stdio, thread};

use rustix::process::Signal;
use serde_json::json;

use crate::{
    probe::{Outcome, Probe, Request},
    support::{
        Case, Guard, Launch, MIB, Mount, STEP_TIMEOUT, Setup, events, host, policy::DENIED,
        wait_until,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(a_million_refusals_make_a_small_exact_log),
        Case::new(what_is_dropped_is_counted_exactly),
        Case::new(a_stalled_reader_stalls_nothing_else),
        Case::dangerous(a_full_disk_stops_only_the_log),
    ]
}

fn a_million_refusals_make_a_small_exact_log() {
    const REFUSALS: u64 = 1_000_000;
    let mut guard = Guard::start(&[]);
    let (flooder, bystander) = (guard.probe(), guard.probe());
    assert_eq!(
        Probe::unguarded().must(Request::Flood(DENIED.into(), 10)),
        0
    );
    flooder.set_timeout(10 * STEP_TIMEOUT);
    // The peak at start-up, when the guard reads BTF, would hide the flood's.
    host::reset_peak(guard.process.pid);

    let refused = thread::scope(|scope| {
        let flood = scope.spawn(|| flooder.must(Request::Flood(DENIED.into(), REFUSALS)));
        guard.await_event(json!({"rule": "denied"}));
        assert_eq!(bystander.sample("/dev/full"), Outcome::DENIED);
        flood.join().unwrap()
    });
    let missed = guard.status()["counters"]["missedCalls"].as_u64().unwrap();
    assert!(
        refused + missed >= REFUSALS,
        "{refused} refused, {missed} missed"
    );
    let memory = host::peak_resident_bytes(guard.process.pid);
    guard.stop();

    let log = guard.events();
    print!("[{} lines, {} KiB resident] ", log.len(), memory / 1024);
    assert_eq!(events::count(&log), refused + 1);
    events::only(&events::with(&log, json!({"rule": "full", "count": 1})));
    assert!(log.len() < 1000);
    assert!(memory < 16 * MIB);
}

fn what_is_dropped_is_counted_exactly() {
    let mut guard = Guard::start(&[]);
    let flooder = Probe::under(guard.exec(&["--events", &guard.scratch.path("own")]));
    guard.process.signal(Signal::STOP);
    let refused = flooder.must(Request::FloodAsManyUsers(DENIED.into(), 30_000));
    assert_eq!(flooder.sample("/dev/full"), Outcome::DENIED);
    guard.process.signal(Signal::CONT);
    flooder.finish().succeeds();
    guard.stop();

    let own = events::parse(&guard.scratch.read("own"));
    assert_eq!(events::count(&own), refused + 1, "the run's own log");

    let log = guard.events();
    assert!(
        events::count(&events::with(&log, json!({"action": "lost"}))) > 0,
        "nothing overflowed"
    );
    assert_eq!(events::count(&log), refused + 1);
    assert_eq!(
        events::count(&events::with(&log, json!({"rule": "full"}))),
        1,
        "a flood hid another rule"
    );
}

/// Makes events that cannot fold, and checks that the guard neither stalls nor grows.
#[track_caller]
fn assert_unharmed_by_floods(guard: &Guard) {
    let flooder = guard.probe();
    let mut refused = 0;
    let mut flood = || {
        refused += flooder.must(Request::FloodAsManyUsers(DENIED.into(), 10_000));
        assert_eq!(guard.status()["counters"]["refused"], refused);
        host::resident_bytes(guard.process.pid)
    };
    // The bounded queues fill during the first few floods. A leak would go on in the later ones.
    let sizes = [(); 12].map(|()| flood());
    assert!(sizes[11] < sizes[5] + 2 * MIB, "{sizes:?}");
    assert_eq!(guard.probe().sample(DENIED), Outcome::DENIED);
}

fn a_stalled_reader_stalls_nothing_else() {
    let [(_unread, stdout), (_also_unread, followers_stdout)] =
        [(); 2].map(|()| io::pipe().unwrap());
    let mut guard = Setup::new().start_writing_to(stdout, &[]);
    let _follower = guard
        .command("events")
        .start_with(Stdio::null(), Some(followers_stdout.into()));
    assert_unharmed_by_floods(&guard);

    assert_eq!(guard.probe().sample("/dev/full"), Outcome::DENIED);
    guard.await_event(json!({"rule": "full"}));
    guard.stop();
}

fn a_full_disk_stops_only_the_log() {
    let setup = Setup::new();
    let disk = setup.scratch.make_dir("disk");
    let _mount = Mount::tmpfs(&disk, c"size=256k");
    let filler = setup.scratch.path("disk/filler");
    fs::write(&filler, vec![0; 240 << 10]).unwrap();
    let mut run = setup.command("run");
    run.args([
        "--policy",
        &setup.policy_file(),
        "--events",
        &format!("{disk}/log"),
    ]);
    let mut guard = Guard::when_ready(setup, run.start_with(Stdio::null(), Some(Stdio::null())));
    assert_unharmed_by_floods(&guard);

    fs::remove_file(filler).unwrap();
    let reader = guard.probe();
    wait_until("the log to resume", || {
        assert_eq!(reader.sample("/dev/full"), Outcome::DENIED);
        guard.scratch.read("disk/log").contains("/dev/full")
    });
    guard.stop();
    let log = guard.scratch.read("disk/log");
    assert!(
        log.contains(r#""action":"lost""#),
        "the loss is not reported"
    );
}
