//! Checks at start-up that the supervisor really refuses. The probe is a process of its own,
//! because whether one process may read another's memory depends on the host.

use anyhow::{Result, bail};
use guard_engine::probe::{self, NOT_ENFORCED};
use guard_error::Failure;
use guard_linux::child::{FdTable, in_child};
use guard_policy::tables::probe::{CAPPED, DENIED};

use super::prctl;

const UNMARKED: u8 = 1;
const NOT_DENIED: u8 = 2;
const NOT_CAPPED: u8 = 3;

/// Call it on a filtered thread. The probe enters `nested_run`, as the command will.
pub fn run(nested_run: Option<u64>) -> Result<()> {
    let errno = |outcome: std::io::Result<()>| outcome.err()?.raw_os_error();
    let run_probe = || {
        let entered = nested_run.map_or(Ok(()), prctl::enter);
        if entered.is_err() || prctl::become_probe().is_err() {
            UNMARKED
        } else if errno(probe::open_denied_file()) != Some(libc::EACCES) {
            NOT_DENIED
        } else if errno(probe::read_past_cap()) != Some(libc::EFBIG) {
            NOT_CAPPED
        } else {
            0
        }
    };
    // SAFETY: the closure only makes system calls; paths this short are copied to the stack.
    let (cause, cure) = match unsafe { in_child(FdTable::Copied, run_probe) }? {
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
    let cause = format!("the seccomp engine's probe {cause}");
    bail!(Failure::new(NOT_ENFORCED, cause, cure))
}
