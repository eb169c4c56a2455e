//! The limits on memory, disk and discarded bytes, set low.
//! `hazards::` has real programs under `baseline`.

use std::{thread, time::Duration};

use serde_json::{Value, json};

use crate::{
    probe::{Outcome, Plan, Probe, Way},
    support::{
        Case, GIB, KIB, Launch, MIB, Mount, Role, Scratch, Shared,
        events::{self, assert_has},
        host,
        policy::{PAGEMAP, ZERO},
        scratch,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(memory_is_limited_whoever_holds_it),
        Case::new(an_audit_says_what_would_have_run_out),
        Case::new(a_stream_that_nobody_keeps_uses_no_memory),
        Case::dangerous(a_disk_keeps_its_room),
        Case::new(discarding_trips_until_the_stream_ends),
        Case::new(passing_a_stream_on_is_no_discarding),
        Case::new(a_walk_is_bounded_as_a_whole).exact(),
        Case::dangerous(tracefs_is_counted).exact(),
    ]
}

/// Runs a script, and returns what it printed and its events.
fn run(role: Role, script: &str) -> (String, Vec<Value>) {
    let (guard, task) = (Shared::guard(), scratch::unique());
    let mut exec = guard.logged_in(role, &["--task", &task]);
    let finished = exec.args(["sh", "-c", script]).finish();
    let printed = finished.stdout.clone() + &finished.warnings();
    (printed, guard.settled(json!({"task": task})))
}

/// Four times the share of `Role::Shares`, or more.
fn over_the_limit() -> u64 {
    host::available_memory() / 12
}

/// `tail` keeps a line until it ends.
fn memory_is_limited_whoever_holds_it() {
    let amount = over_the_limit();
    // The watcher traces a crowd, and emulation makes each stop a hundred times as slow.
    let member = match host::is_guest() && host::engine() == host::Engine::Watch {
        true => format!("dd if=/dev/zero bs=128k count={}", amount / 4 / (128 * KIB)),
        false => format!("head -c {} /dev/zero", amount / 4),
    };
    for (streams, script) in [
        (1, format!("head -c {amount} /dev/zero | tail | wc -c")),
        // `ulimit` ends this if the guard does not.
        (1, format!("ulimit -v {}; tail /dev/zero", 2 * amount / KIB)),
        (
            16,
            format!("for n in $(seq 16); do {member} | tail >/dev/null & done; wait"),
        ),
    ] {
        let (printed, log) = run(Role::Shares, &script);
        assert!(printed.contains("File too large"), "{script}: {printed}");
        let expected = json!({"limitKind": "maxMemoryShare", "share": 2.0, "resource": "memory"});
        assert_has(&log[0], expected);
        let [bytes, limit, room, left, rate] =
            ["bytes", "limit", "room", "left", "rate"].map(|it| log[0][it].as_u64().unwrap());
        print!(
            "[{} MiB gone and {} read, for a limit of {}] ",
            (room - left) / MIB,
            bytes / MIB,
            limit / MIB
        );
        assert!(
            limit.abs_diff(room / 50) < MIB && left < room && rate > 0,
            "{}",
            log[0]
        );
        // The refusal is neither early nor late. Sixteen streams overshoot further than one, and
        // each has read only its own part.
        let near_the_limit = limit * 3 / 4..limit * 3 / 2;
        let is_on_time = match streams {
            1 => near_the_limit.contains(&(room - left)) && near_the_limit.contains(&bytes),
            _ => (near_the_limit.start..2 * limit).contains(&(room - left)) && bytes < limit,
        };
        assert!(is_on_time, "{}", log[0]);
    }
}

fn an_audit_says_what_would_have_run_out() {
    let amount = over_the_limit();
    let script = format!("head -c {amount} /dev/zero | tail | wc -c");
    let (printed, log) = run(Role::AuditedShares, &script);
    assert!(printed.starts_with(&format!("{amount}\n")), "{printed}");
    let found = events::with(&log, json!({"action": "cap"}));
    assert_has(
        events::only(&found),
        json!({"enforced": false, "resource": "memory"}),
    );
}

fn a_stream_that_nobody_keeps_uses_no_memory() {
    let script = "dd if=/dev/zero of=/dev/null bs=1M count=2048";
    let (printed, log) = run(Role::Shares, script);
    events::assert_none(&log);
    assert!(printed.contains(&format!("{} bytes", 2 * GIB)), "{printed}");
}

fn a_disk_keeps_its_room() {
    let dir = Scratch::new();
    let (_mount, log_file) = (Mount::tmpfs(&dir.path(""), c"size=384m"), dir.path("log"));
    let script = format!("dd if=/dev/full of={log_file} bs=64k");
    host::shell(&script).finish().says("No space left");

    let (printed, log) = run(Role::Shares, &script);
    assert!(printed.contains("File too large"), "{printed}");
    let expected = json!({"limitKind": "maxDiskShare", "resource": "disk", "place": log_file});
    assert_has(events::only(&log), expected);
    let size = std::fs::metadata(log_file).unwrap().len();
    // Where an emulator's CPUs take turns, 80 MiB may be written before the watcher first measures.
    let most = if host::is_exact() { 224 } else { 288 } * MIB;
    assert!((188 * MIB..most).contains(&size), "{size}: {log:?}");
}

fn discarding_trips_until_the_stream_ends() {
    let (guard, plan) = (Shared::guard(), Plan::up_to(GIB));
    assert_eq!(Probe::unguarded().read_file(ZERO, plan), Outcome::done(GIB));

    let reader = guard.probe_in(Role::Streams);
    let zero = reader.open(ZERO);
    let outcome = reader.read(zero, plan);
    assert!(
        outcome.errno == Some(libc::EFBIG) && outcome.amount >= 32 * MIB,
        "{outcome:?}"
    );
    assert_eq!(reader.read(zero, Plan::SAMPLE), Outcome::capped(0));
    let event = guard.await_event(json!({"task": reader.task}));
    assert_has(
        &event,
        json!({"limitKind": "maxDiscarded", "limit": 32 * MIB}),
    );

    thread::sleep(Duration::from_secs(3));
    assert_eq!(reader.read(zero, Plan::STREAM), Outcome::STREAMED);
}

fn passing_a_stream_on_is_no_discarding() {
    let script = "dd if=/dev/zero bs=64k count=2048 2>/dev/null | wc -c";
    let (printed, log) = run(Role::Streams, script);
    events::assert_none(&log);
    assert_eq!(printed.trim(), (128 * MIB).to_string());
}

fn shows_offsets() -> bool {
    !host::tests_ebpf() || host::kernel_is_at_least(5, 15)
}

fn a_walk_is_bounded_as_a_whole() {
    let guard = Shared::guard();
    let (reader, plan) = (guard.probe_in(Role::Streams), Plan::up_to(MIB / 4));
    let sibling = reader.child();
    for probe in [&reader, &sibling, &reader, &sibling] {
        assert_eq!(probe.read_file(PAGEMAP, plan), Outcome::done(plan.bound));
    }
    assert_eq!(reader.read_file(PAGEMAP, plan), Outcome::capped(0));
    let event = guard.await_event(json!({"task": reader.task}));
    assert_has(&event, json!({"limitKind": "maxWalked", "limit": MIB}));

    if shows_offsets() {
        let look_up = Plan {
            offset: GIB,
            ..plan.by(Way::Pread)
        };
        assert_eq!(
            reader.read_file(PAGEMAP, look_up),
            Outcome::done(plan.bound)
        );
    }
    let another_run = guard.probe_in(Role::Streams);
    assert_eq!(
        another_run.read_file(PAGEMAP, plan),
        Outcome::done(plan.bound)
    );
}

fn tracefs_is_counted() {
    let guard = Shared::guard();
    let (path, reader) = ("/sys/kernel/tracing/README", guard.probe_in(Role::Streams));
    let plan = Plan {
        chunk: 256,
        ..Plan::up_to(2 * KIB)
    };
    assert_eq!(
        Probe::unguarded().read_file(path, plan),
        Outcome::done(2 * KIB)
    );
    for way in [Way::Read]
        .into_iter()
        .chain(shows_offsets().then_some(Way::Pread))
    {
        assert_eq!(
            reader.read_file(path, plan.by(way)),
            Outcome::capped(KIB),
            "{way:?}"
        );
    }
}
