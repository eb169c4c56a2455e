//! A budget belongs to the open file, however its descriptors are copied or passed.

use std::fs::File;

use crate::{
    probe::{Descendant, Outcome, Plan, Probe, Request},
    support::{
        Case, Finished, Launch, MIB, Role, Shared,
        host::{self, Engine},
        policy::{DENIED, ZERO},
    },
};

const QUARTER: Plan = Plan::up_to(MIB / 4);

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(duplicates_and_children_share_one_budget).exact(),
        Case::new(a_descriptor_inherited_from_outside_is_guarded),
        Case::new(a_passed_descriptor_counts_for_guarded_readers_only)
            .exact()
            .unsupported_by(&[Engine::Seccomp]),
        Case::new(a_file_that_is_moved_to_stdin_is_capped),
        Case::new(a_file_that_is_moved_to_any_number_is_capped).unsupported_by(&[Engine::Seccomp]),
        Case::new(files_that_are_open_at_once_have_a_budget_each).exact(),
        Case::new(threads_share_one_budget).exact(),
        Case::new(a_closed_file_leaves_no_budget_behind),
    ]
}

fn duplicates_and_children_share_one_budget() {
    let guard = Shared::guard();
    let spend = |mut probe: Probe| {
        let zero = probe.open(ZERO);
        probe.must(Request::Read(zero, QUARTER));
        let copy = probe.must(Request::Duplicate(zero)) as i32;
        probe.must(Request::Close(zero));
        probe.must(Request::Read(copy, QUARTER));
        probe.continue_in(Descendant::Fork);
        probe.must(Request::Read(copy, QUARTER));
        probe.continue_in(Descendant::Exec);
        probe.read(copy, Plan::STREAM)
    };
    assert_eq!(spend(Probe::unguarded()), Outcome::STREAMED);
    assert_eq!(
        spend(guard.probe_in(Role::Enforced)),
        Outcome::capped(MIB / 4)
    );
}

fn a_descriptor_inherited_from_outside_is_guarded() {
    let guard = Shared::guard();
    let mut reader = Probe::unguarded();
    let (denied, zero) = (reader.open(DENIED), reader.open(ZERO));
    assert_eq!(reader.read(denied, Plan::SAMPLE), Outcome::SAMPLED);
    assert_eq!(reader.read(zero, Plan::STREAM), Outcome::STREAMED);

    reader.continue_under(guard.exec_in(Role::Enforced, &[]));
    reader.assert_stopped(denied, Plan::SAMPLE, Outcome::DENIED);
    assert_eq!(reader.read(zero, QUARTER), Outcome::done(MIB / 4));
    reader.continue_in(Descendant::Fork);
    reader.assert_stopped(zero, Plan::STREAM, Outcome::capped(3 * MIB / 4));
}

fn a_passed_descriptor_counts_for_guarded_readers_only() {
    let guard = Shared::guard();
    let (first, second) = (
        guard.probe_in(Role::Enforced),
        guard.probe_in(Role::Enforced),
    );
    let untagged = Probe::unguarded();
    let zero = File::open(ZERO).unwrap();
    let read = |probe: &Probe, plan| probe.read(probe.adopt(&zero), plan);

    assert_eq!(read(&first, QUARTER), Outcome::done(MIB / 4));
    assert_eq!(read(&untagged, Plan::STREAM), Outcome::STREAMED);
    assert_eq!(read(&second, Plan::STREAM), Outcome::capped(3 * MIB / 4));
    assert_eq!(read(&first, Plan::SAMPLE), Outcome::capped(0));
    assert_eq!(
        read(&untagged, Plan::STREAM),
        Outcome::STREAMED,
        "even once it has tripped"
    );

    let lenient = guard.probe_in(Role::Baseline);
    assert_eq!(
        read(&lenient, Plan::STREAM),
        Outcome::STREAMED,
        "the verdict is the reader's"
    );
}

fn a_file_that_is_moved_to_stdin_is_capped() {
    let guard = Shared::guard();
    let bound = if host::is_exact() { 2 * MIB } else { 512 * MIB };
    let drain = format!("dd bs=64k count={} 2>/dev/null | wc -c", bound >> 16);
    for script in [
        drain.replace("dd ", &format!("dd if={ZERO} ")),
        format!("<{ZERO} {drain}"),
        format!("exec 3<{ZERO}; <&3 {drain}"),
        format!("exec <&-; exec <{ZERO}; {drain}"),
    ] {
        let delivered =
            |finished: Finished| finished.succeeds().stdout.trim().parse::<u64>().unwrap();
        assert_eq!(delivered(host::shell(&script).finish()), bound, "{script}");
        let guarded = guard
            .exec_in(Role::Enforced, &[])
            .args(["sh", "-c", &script])
            .finish();
        let bytes = delivered(guarded);
        assert!(bytes < bound, "{script}");
        Outcome::done(bytes).assert_is(Outcome::done(MIB));
    }
}

fn a_file_that_is_moved_to_any_number_is_capped() {
    let guard = Shared::guard();
    let stream = |probe: Probe, plan| {
        probe.must(Request::DuplicateTo(probe.open(ZERO), 77));
        probe.read(77, plan)
    };
    assert_eq!(stream(Probe::unguarded(), Plan::STREAM), Outcome::STREAMED);
    stream(guard.probe_in(Role::Enforced), Plan::STREAM.until_refused())
        .assert_is(Outcome::capped(MIB));
}

fn files_that_are_open_at_once_have_a_budget_each() {
    let guard = Shared::guard();
    let parent = guard.probe_in(Role::Enforced);
    let child = parent.child();
    let files = [&parent, &child, &parent].map(|probe| (probe, probe.open(ZERO)));
    for (plan, outcome) in [
        (QUARTER, Outcome::done(MIB / 4)),
        (Plan::STREAM, Outcome::capped(3 * MIB / 4)),
    ] {
        for (probe, zero) in files {
            assert_eq!(probe.read(zero, plan), outcome);
        }
    }
}

fn threads_share_one_budget() {
    const THREADS: u64 = 8;
    let guard = Shared::guard();
    let plan = Plan {
        chunk: 4096,
        ..Plan::STREAM
    };
    let race = |probe: Probe| {
        probe.ask(Request::ReadInThreads(
            probe.open(ZERO),
            plan,
            THREADS as usize,
        ))
    };
    assert_eq!(
        race(Probe::unguarded()),
        Outcome::done(THREADS * plan.bound)
    );

    let missed_calls = || {
        let Some(status) = guard.running().map(|guard| guard.status()) else {
            return 0;
        };
        let counted = status["counters"]["missedCalls"].as_u64().unwrap();
        if status["mechanism"] == "fmod_ret" {
            counted
        } else {
            0
        }
    };
    let (reader, missed_before) = (guard.probe_in(Role::Enforced), missed_calls());
    let outcome = race(reader);
    let missed = missed_calls() - missed_before;

    // Each thread may have one read under way when the limit is reached, and
    // `fmod_ret` may let through only the calls that it counts as missed.
    let ceiling = MIB + (THREADS + missed) * plan.chunk;
    assert!(
        (MIB..ceiling).contains(&outcome.amount),
        "{outcome:?}, {missed} missed"
    );
    assert!(
        outcome.errno == Some(libc::EFBIG) || missed > 0,
        "{outcome:?}"
    );
}

fn a_closed_file_leaves_no_budget_behind() {
    let guard = Shared::guard();
    let reader = guard.probe_in(Role::Enforced);
    // The kernel reuses the address of a `struct file`, and the seccomp engine reuses the descriptor.
    for _ in 0..8 {
        let zero = match guard.running() {
            Some(_) => reader.adopt(File::open(ZERO).unwrap()),
            None => reader.open(ZERO),
        };
        reader.assert_stopped(zero, Plan::STREAM, Outcome::capped(MIB));
        reader.must(Request::Close(zero));
    }
}
