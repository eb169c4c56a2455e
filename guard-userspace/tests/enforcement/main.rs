//! Black-box tests of the `readguard` binary on a real kernel. The eBPF engine
//! needs root, and the others do not.
//!
//! | Group | Needs |
//! |---|---|
//! | `core::` | this binary, `readguard` and a shell; quick, for every kernel |
//! | `programs::` | the real programs in `packages.txt` |
//! | `seccomp::` | the seccomp engine; what only it does |
//! | `watch::` | the watch engine, likewise |
//! | `stress::` | minutes, and 3 GiB of memory |
//! | `hazards::` | the same, the real programs, and a guest |
//! | `upgrade::` | the binaries of earlier releases |
//! | `boot::` | a guest booted as `READGUARD_BOOT` says |
//!
//! | Variable | Meaning |
//! |---|---|
//! | `READGUARD_BIN` | the binary to test, if not the one that cargo built |
//! | `READGUARD_ENGINE` | `seccomp` or `watch`: test that engine, with every test that needs no running guard |
//! | `READGUARD_TEST_USER` | the id that root becomes first |
//! | `READGUARD_GUEST=1` | the machine is disposable, so dangerous tests run too |
//! | `READGUARD_EXPECT_MECHANISM` | `lsm` or `fmod_ret` |
//! | `READGUARD_BOOT` | `lockdown` or `cgroup-v1` |
//! | `READGUARD_RELEASED` | the binary of the last release |
//! | `READGUARD_RELEASED_FORMAT_1` | the binary of the last release that pinned format 1 |
//! | `READGUARD_ALL_PROGRAMS=1` | a missing program is a failure, and not a skip |
//!
//! A test that skips itself fails, unless `support/skips.rs` expects that.
#![cfg(test)]

mod boot;
mod core;
mod hazards;
mod probe;
mod programs;
mod seccomp;
mod stress;
mod support;
mod upgrade;
mod watch;

use std::{env, process::ExitCode};

use libtest_mimic::Arguments;

use crate::support::{
    Case, Shared,
    host::{self, Engine},
    scratch, skips,
};

fn main() -> ExitCode {
    if env::args_os()
        .nth(1)
        .is_some_and(|first| first == probe::FLAG)
    {
        probe::serve();
    }
    let mut arguments = Arguments::from_args();
    // Some tests count what is in the kernel, and a function takes only 38 programs.
    arguments.test_threads = Some(1);

    host::shorten_grace_periods();

    host::hide_user_files();
    host::reset_signals();
    host::become_test_user();

    let only_for =
        |engines, cases: Vec<Case>| cases.into_iter().map(move |it| it.only_for(engines));
    let cases: Vec<_> = (core::cases().into_iter())
        .chain(programs::cases())
        .chain(only_for(&[Engine::Seccomp], seccomp::cases()))
        .chain(only_for(&[Engine::Watch], watch::cases()))
        .chain(only_for(&[Engine::Bpf], stress::cases()))
        .chain(only_for(&[Engine::Bpf], boot::cases()))
        .chain(only_for(&[Engine::Bpf], upgrade::cases()))
        .chain(hazards::cases())
        .collect();
    skips::assert_none_is_stale(&cases.iter().map(|it| &*it.name).collect::<Vec<_>>());
    let trials = cases.into_iter().filter_map(Case::into_trial).collect();
    let conclusion = libtest_mimic::run(&arguments, trials);
    Shared::stop();
    scratch::remove_all();
    conclusion.exit_code()
}
