//! Black-box tests of the `readguard` binary on a real kernel. The eBPF engine
//! needs root, and the others do not.
//!
//! | Group | Needs |
//! |---|---|
//! | `core::` | this binary, `readguard` and a shell; quick, for every kernel |
//! | `programs::` | the real programs in `packages.txt`; a missing one is a skip |
//! | `seccomp::` | the seccomp engine, whose peculiarities it tests |
//! | `watch::` | the watch engine, likewise |
//! | `stress::` | minutes, and 3 GiB of memory |
//! | `hazards::` | the same, the real programs, and a guest |
//! | `upgrade::` | the last release, in `READGUARD_RELEASED` |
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
    scratch,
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

    host::heed_signals();
    host::become_test_user();

    let own = match host::engine() {
        Engine::Bpf => vec![stress::cases(), boot::cases(), upgrade::cases()],
        Engine::Seccomp => vec![seccomp::cases()],
        Engine::Watch => vec![watch::cases()],
    };
    let groups = [core::cases(), programs::cases()]
        .into_iter()
        .chain(own)
        .chain([hazards::cases()]);
    let trials = groups.flatten().filter_map(Case::into_trial).collect();
    let conclusion = libtest_mimic::run(&arguments, trials);
    Shared::stop();
    scratch::remove_all();
    conclusion.exit_code()
}
