//! `maxRetained` tells a program that streams a file from one that keeps it all.
//! Here its
//! limit is 16 MiB; `programs::` has real programs under `baseline`.

use std::{io, process::Stdio};

use serde_json::json;

use crate::{
    probe::{Descendant, FLAG, Outcome, Plan, Probe, Request},
    support::{
        Case, MIB, Role, Shared,
        events::{assert_after, assert_has},
        host,
        policy::ZERO,
    },
};

const LIMIT: u64 = 16 * MIB;
const PLENTY: Plan = Plan::up_to(3 * LIMIT);

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(keeping_what_is_read_trips),
        Case::new(reading_or_growing_alone_does_not),
        Case::new(an_ancestor_counts_only_behind_a_pipe),
    ]
}

fn keeping_what_is_read_trips() {
    let guard = Shared::guard();
    let unguarded = Probe::unguarded().ask(Request::Slurp(ZERO.into(), PLENTY.bound));
    assert_eq!(unguarded, Outcome::done(PLENTY.bound));

    let reader = guard.probe_in(Role::Retained);
    let bound = host::enough_to_detect(PLENTY.bound);
    let outcome = reader.ask(Request::Slurp(ZERO.into(), bound));
    assert_eq!(outcome.errno, Some(libc::EFBIG), "{outcome:?}");
    assert!((LIMIT..bound).contains(&outcome.amount), "{outcome:?}");
    let expected = json!({"limitKind": "maxRetained", "limit": LIMIT});
    let event = guard.await_event(json!({"task": reader.task}));
    assert_has(&event, expected);
    assert_after(
        &event,
        if host::is_exact() {
            outcome.amount
        } else {
            LIMIT
        },
    );
}

fn reading_or_growing_alone_does_not() {
    let guard = Shared::guard();
    let reader = guard.probe_in(Role::Retained);
    let keys = reader.open(ZERO);
    for _ in 0..4 {
        assert_eq!(reader.read(keys, Plan::SAMPLE), Outcome::SAMPLED);
        reader.must(Request::Grow(LIMIT));
    }
    assert_eq!(
        reader.read_file(ZERO, PLENTY),
        Outcome::done(PLENTY.bound),
        "it grew before the open"
    );

    guard.assert_no_event_from(&reader);

    let reader = guard.probe_in(Role::Retained);
    let one_large_buffer = Plan {
        chunk: 2 * LIMIT,
        ..Plan::up_to(8 * LIMIT)
    };
    assert_eq!(
        reader.read_file(ZERO, one_large_buffer),
        Outcome::done(8 * LIMIT)
    );
    guard.assert_no_event_from(&reader);
}

fn an_ancestor_counts_only_behind_a_pipe() {
    let guard = Shared::guard();
    let read_while_ancestor_grows = |stdout: Option<Stdio>, generations| {
        let mut exec = guard.exec_in(Role::Retained, &[]);
        let ancestor = Probe::launch(exec.arg(host::probe()).arg(FLAG), stdout);
        let mut reader = ancestor.child();
        for _ in 1..generations {
            reader.continue_in(Descendant::Fork);
        }
        let zero = reader.open(ZERO);
        reader.must(Request::Read(
            zero,
            Plan::up_to(host::enough_to_detect(2 * MIB)),
        ));
        ancestor.must(Request::Grow(2 * LIMIT));
        reader
            .read(zero, Plan::up_to(host::enough_to_detect(PLENTY.bound)))
            .errno
    };
    let pipe = || Some(io::pipe().unwrap().1.into());
    assert_eq!(read_while_ancestor_grows(None, 1), None);
    assert_eq!(read_while_ancestor_grows(pipe(), 1), Some(libc::EFBIG));
    assert_eq!(read_while_ancestor_grows(pipe(), 3), Some(libc::EFBIG));
    assert_eq!(
        read_while_ancestor_grows(pipe(), 4),
        None,
        "only the three nearest count"
    );
}
