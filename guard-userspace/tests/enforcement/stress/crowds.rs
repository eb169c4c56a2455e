//! Many runs and many processes.

use std::process::Command;

use serde_json::Value;

use crate::{
    probe::{FLAG, Outcome, Plan, Probe, Request},
    support::{
        Case, Guard, MIB, STEP_TIMEOUT, Setup, host, kernel,
        policy::{DENIED, ZERO},
        wait_until,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(a_hundred_runs_share_a_guard),
        Case::dangerous(runs_load_their_own_programs_up_to_the_kernels_limit),
        Case::new(tables_return_to_their_size_after_100_000_processes),
    ]
}

fn launch(mut exec: Command) -> Probe {
    let probe = Probe::launch_without_waiting(exec.arg(host::probe()).arg(FLAG), None);
    probe.set_timeout(5 * STEP_TIMEOUT);
    probe
}

/// Launches all before it waits for any.
fn at_once(runs: impl Iterator<Item = Command>) -> Vec<Probe> {
    let mut probes: Vec<_> = runs.map(launch).collect();
    probes.iter_mut().for_each(Probe::await_start);
    probes
}

#[track_caller]
fn assert_guarded_and_finish(probes: Vec<Probe>) {
    assert_eq!(Probe::unguarded().sample(DENIED), Outcome::SAMPLED);
    for probe in &probes {
        assert_eq!(
            (probe.sample(DENIED), probe.stream(ZERO)),
            (Outcome::DENIED, Outcome::capped(MIB))
        );
    }
    for probe in probes {
        probe.finish().succeeds().says(DENIED);
    }
}

fn a_hundred_runs_share_a_guard() {
    let guard = Guard::start(&[]);
    assert_guarded_and_finish(at_once((0..100).map(|_| guard.exec(&[]))));
}

fn runs_load_their_own_programs_up_to_the_kernels_limit() {
    const PROGRAMS_PER_FUNCTION: usize = 38;
    let (before, setup) = (kernel::all(), Setup::new());
    let exec = || setup.exec(&["--policy", &setup.policy_file()]);
    let mut runs = at_once((0..8).map(|_| exec()));

    let refused = loop {
        assert!(
            runs.len() <= PROGRAMS_PER_FUNCTION,
            "the kernel's limit never came"
        );
        let mut next = launch(exec());
        if !next.has_started() {
            break next.finish();
        }
        runs.push(next);
    };
    print!("[{} runs] ", runs.len());
    refused
        .fails(125, "host.too-many-guards")
        .says("readguard run");
    assert_guarded_and_finish(runs);
    kernel::await_return_to(&before);
}

fn tables_return_to_their_size_after_100_000_processes() {
    const PROCESSES: u64 = 100_000;
    let guard = Guard::start(&[]);
    let tables = || -> Value { guard.status()["tables"].clone() };
    let before = tables();

    let parent = guard.probe();
    parent.set_timeout(40 * STEP_TIMEOUT);
    assert_eq!(
        parent.read(parent.open(ZERO), Plan::STREAM),
        Outcome::capped(MIB)
    );
    let during = tables();
    assert!(
        during["threads"] != before["threads"] && during["files"] != before["files"],
        "{during}"
    );

    assert_eq!(
        parent.must(Request::Churn(ZERO.into(), PROCESSES)),
        PROCESSES
    );
    parent.finish().succeeds();
    wait_until(&format!("the tables to be {before} again"), || {
        tables() == before
    });
    assert_eq!(guard.status()["counters"]["tableFull"], 0);
}
