//! Proves that the supervisor refuses, in a process of its own: whether one
//! process may look into another depends on the host.

use anyhow::Result;
use guard_engine::{probe, probe::NOT_ENFORCED};
use guard_error::Failure;
use guard_linux::child::{Descriptors, in_child};
use guard_policy::tables::probe::{CAPPED, DENIED};

use super::request;

const UNMARKED: u8 = 1;
const NOT_DENIED: u8 = 2;
const NOT_CAPPED: u8 = 3;

/// Call it on a filtered thread. The probe enters `nested_run` as the command will.
pub fn prove(nested_run: Option<u64>) -> Result<()> {
    let fails_with = |errno, outcome: std::io::Result<()>| {
        outcome.is_err_and(|error| error.raw_os_error() == Some(errno))
    };
    let provoke = || {
        if nested_run
            .map_or(Ok(()), request::enter)
            .and_then(|()| request::become_probe())
            .is_err()
        {
            UNMARKED
        } else if !fails_with(libc::EACCES, probe::open_denied_file()) {
            NOT_DENIED
        } else if !fails_with(libc::EFBIG, probe::read_past_cap()) {
            NOT_CAPPED
        } else {
            0
        }
    };
    // SAFETY: the closure only makes system calls; paths this short are copied to the stack.
    let (cause, cure) = match unsafe { in_child(Descriptors::Copied, provoke) }? {
        0 => return Ok(()),
        UNMARKED => (
            "could not be marked".to_owned(),
            "leave the limit on file locks (`ulimit -x`) unlimited, and allow prctl(2) and prlimit(2)",
        ),
        NOT_DENIED => (
            format!("was not denied {DENIED}"),
            "the engine must be able to read its children's memory: set kernel.yama.ptrace_scope to 0 or 1, \
             allow process_vm_readv(2), and in a container run `exec` without sudo",
        ),
        _ => (
            format!("was not stopped at its cap on {CAPPED}"),
            "make sure that the file can be read, raise `ulimit -n`, and start a nested `exec` outside any Landlock sandbox",
        ),
    };
    Err(Failure::new(
        NOT_ENFORCED,
        format_args!("the seccomp engine's probe {cause}"),
        cure,
    )
    .into())
}
