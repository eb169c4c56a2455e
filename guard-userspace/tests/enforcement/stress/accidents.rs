//! Reading all of an endless device into memory is stopped, in Python, Node and Rust.

use serde_json::json;

use crate::{
    probe::{Outcome, Probe, Request},
    programs::Script,
    support::{
        Case, MIB, Role, STEP_TIMEOUT, Scratch, Shared,
        events::assert_has,
        policy::{URANDOM, ZERO},
    },
};

/// An accident must be stopped before this much has been delivered.
const CEILING: u64 = 1200 * MIB;

#[derive(Clone, Copy, Debug)]
enum Slurper {
    PythonRead,
    PythonLines,
    PythonCapturingCat,
    NodeReadFileSync,
}

pub fn cases() -> Vec<Case> {
    use Slurper::*;
    Case::each(
        is_stopped,
        [
            PythonRead,
            PythonLines,
            PythonCapturingCat,
            NodeReadFileSync,
        ],
    )
    .chain([Case::new(rust_read_to_end_is_stopped)])
    .collect()
}

/// The data limit is what ends the unguarded control.
fn slurping(slurper: Slurper, path: &str) -> Script {
    let (program, flag, code) = match slurper {
        Slurper::PythonRead => ("python3", "-c", format!("open('{path}', 'rb').read()")),
        Slurper::PythonLines => (
            "python3",
            "-c",
            format!("[line for line in open('{path}', 'rb')]"),
        ),
        Slurper::PythonCapturingCat => (
            "python3",
            "-c",
            format!(
                "import subprocess; exit(subprocess.run(['cat', '{path}'], capture_output=True).stderr)"
            ),
        ),
        Slurper::NodeReadFileSync => (
            "node",
            "-e",
            format!("require('fs').readFileSync('{path}')"),
        ),
    };
    Script::new(
        &[program],
        &format!("ulimit -c 0; ulimit -d 1800000; {program} {flag} \"{code}\""),
    )
}

/// Each device by its name and through a symlink, with the name that events give it.
fn routes(scratch: &Scratch) -> [(String, &'static str); 4] {
    [
        (ZERO.into(), ZERO),
        (URANDOM.into(), URANDOM),
        (scratch.link("notes.txt", ZERO), ZERO),
        (scratch.link("README.md", URANDOM), URANDOM),
    ]
}

fn is_stopped(slurper: Slurper) {
    let control = slurping(slurper, ZERO).unguarded();
    assert!(
        !control.status.success() && control.peak_memory > CEILING,
        "{control:?}"
    );

    // In this guest, a reader that keeps the bytes itself has a GiB before memory runs low.
    let kind = match slurper {
        Slurper::PythonCapturingCat => "maxMemoryShare",
        _ => "maxRetained",
    };
    let scratch = Scratch::new();
    let mut most = 0;
    for (path, device) in routes(&scratch) {
        let (finished, log) = slurping(slurper, &path).guarded(Role::Baseline);
        finished.exits(1).says("ile too large");
        assert_has(&log[0], json!({"path": device, "limitKind": kind}));
        most = most.max(log[0]["bytes"].as_u64().unwrap());
    }
    print!("[at most {} MiB] ", most / MIB);
    assert!(most < CEILING);
}

fn rust_read_to_end_is_stopped() {
    let slurp = |probe: Probe, path: &str| {
        probe.set_timeout(3 * STEP_TIMEOUT);
        probe.ask(Request::Slurp(path.into(), CEILING))
    };
    assert_eq!(slurp(Probe::unguarded(), ZERO), Outcome::done(CEILING));

    let (guard, scratch) = (Shared::guard(), Scratch::new());
    let mut most = 0;
    for (path, _) in routes(&scratch) {
        let outcome = slurp(guard.probe_in(Role::Baseline), &path);
        assert_eq!(outcome.errno, Some(libc::EFBIG), "{path}: {outcome:?}");
        most = most.max(outcome.amount);
    }
    print!("[at most {} MiB] ", most / MIB);
}
