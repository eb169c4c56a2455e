//! Where a test may skip itself. Any other skip fails the test.
//!
//! This covers each call of [`skip`]. What an engine can never pass is marked on the test's `Case`.

use std::{env, fs, panic};

use super::host::{is_guest, is_root, kernel_is_at_least};

/// The start of a test's name, a part of its reason, and whether that skip is expected here.
type ExpectedSkip = (&'static str, &'static str, fn() -> bool);

#[rustfmt::skip]
const EXPECTED: &[ExpectedSkip] = &[
    // xtask sets this variable in CI, and wherever all of packages.txt is installed.
    ("", "is not installed", || env::var_os("READGUARD_ALL_PROGRAMS").is_none()),

    // What an ordinary user cannot do. Cargo may be in root's home directory.
    ("core::events::only_repeats_by_the_same_user_fold", "needs root", as_user),
    ("core::identity::rules_hold_through", "needs root", as_user),
    ("core::sudo::", "needs root", as_user),
    ("programs::runtimes::cargo_builds", "is not installed", as_user),
    ("seccomp::rights::a_dir_that_cannot_be_searched", "needs root", as_user),
    ("seccomp::rights::another_process_stays_closed", "needs root", as_user),

    // A host may have any kernel, mounts and sandbox. These tests must run in the guests.
    ("core::", "cgroup v2 is not mounted", on_host),
    ("core::control::a_user_cannot_confuse_a_setuid_program", "setuid has no effect", on_host),
    ("core::ways::denied_and_capped", "has it turned off", on_host),
    ("programs::", "fails here unguarded", on_host),
    ("seccomp::rights::a_landlock_domain_holds", "no Landlock", on_host),
    ("seccomp::supervision::calls_of_32_bit_programs", "no such calls", || on_host() || !cfg!(target_arch = "x86_64")),

    // QEMU has no performance counters, and Debian 12's CRIU fails its checks of a 6.12 guest.
    ("programs::memory_tools::rr_records", "fails here unguarded", is_guest),
    ("programs::memory_tools::criu_dumps_a_process", "fails here unguarded", is_guest),

    // What a kernel is too old for.
    ("core::ways::one_enormous_call_is_refused", "from 5.15", || !kernel_is_at_least(5, 15)),
    ("watch::", "needs Linux 5.14", || !kernel_is_at_least(5, 14)),
    ("watch::offenders::a_splice_into_a_hoarder", "cannot splice", || !kernel_is_at_least(6, 7)),

    // What a guest that is booted another way runs.
    ("stress::no_gap::", "fmod_ret can miss", || env::var("READGUARD_EXPECT_MECHANISM").is_ok_and(|it| it == "fmod_ret")),
    ("hazards::untraceable::nothing_is_oom_killed", "with Yama at 0", || booted_with("ptrace_scope=1")),
    ("hazards::untraceable::nothing_is_oom_killed", "with Yama at 1", || booted_with("ptrace_scope=0")),
];

/// The payload with which [`skip`] unwinds.
pub struct Skipped(pub String);

/// Ends the test. It is counted as ignored if [`EXPECTED`] allows that, and otherwise as failed.
pub fn skip(reason: impl Into<String>) -> ! {
    panic::resume_unwind(Box::new(Skipped(reason.into())))
}

pub fn is_expected(test: &str, reason: &str) -> bool {
    (EXPECTED.iter())
        .any(|(start, part, here)| test.starts_with(start) && reason.contains(part) && here())
}

/// Fails if a row of [`EXPECTED`] is for a test that has been renamed or removed.
pub fn assert_none_is_stale(tests: &[&str]) {
    for (start, ..) in EXPECTED {
        let exists = tests.iter().any(|test| test.starts_with(start));
        assert!(exists, "skips.rs names `{start}`, which is no test");
    }
}

fn as_user() -> bool {
    !is_root()
}

fn on_host() -> bool {
    !is_guest()
}

fn booted_with(argument: &str) -> bool {
    fs::read_to_string("/proc/cmdline")
        .unwrap()
        .contains(argument)
}
