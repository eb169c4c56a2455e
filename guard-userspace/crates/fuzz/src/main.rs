//! Runs the target that `FUZZ_TARGET` names. libFuzzer supplies `main`, and takes the arguments.

#![no_main]

use std::{env, sync::LazyLock};

use guard_fuzz::{FuzzTarget, TARGETS};

#[expect(
    clippy::expect_used,
    reason = "there is no `main` to return an error from"
)]
static TARGET: LazyLock<FuzzTarget> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    let found = TARGETS.into_iter().find(|target| target.0 == name);
    found.expect("FUZZ_TARGET names a target").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TARGET(input);
});
