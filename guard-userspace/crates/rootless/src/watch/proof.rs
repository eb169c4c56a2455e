//! Proves that a watcher finds a process that it was not told of, and stops its reads.

use std::{
    fs::File,
    io,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use guard_engine::{Engine, probe::NOT_ENFORCED};
use guard_error::Failure;
use guard_events::{RunEvent, Sink};
use guard_linux::{
    child,
    child::{ANY_KIND, Descriptors},
    thread::Thread,
};
use guard_policy::tables::probe::{CAP, CAPPED, DENIED};
use rustix::process::{Pid, WaitOptions, WaitStatus, waitpid};

use super::{roots::Root, watcher::Watcher, witness::Witness};
use crate::common::{Run, check_proc};

const PATIENCE: Duration = Duration::from_secs(10);
const BETWEEN_LOOKS: Duration = Duration::from_micros(100);

const NOT_CAPPED: u8 = 1;
const NOT_DENIED: u8 = 2;

/// Where the probe may not be traced, it must be killed. The calling process must have no other child.
pub fn prove() -> Result<()> {
    check_proc()?;
    let run = Arc::new(Run::of_probe()?);
    let mut watcher = Watcher::new(run, Root::Descendants, None, Witness::absent());
    let inherited: Vec<_> = Thread(std::process::id()).descriptors()?.collect();
    // SAFETY: the closure only makes system calls; paths this short are copied to the stack.
    let probe = unsafe { child::start(Descriptors::Copied, || provoke(&inherited)) }?;
    let (status, mut killing) = (follow(&mut watcher, probe)?, Killing(false));
    watcher.flush(&mut killing);
    let cause = match status.exit_status().map(|it| it as u8) {
        Some(0) => return Ok(()),
        None if killing.0 => {
            tracing::info!(
                "processes may not be traced here, so an offender will be killed and not refused"
            );
            return Ok(());
        }
        Some(NOT_DENIED) => format!("was not denied {DENIED}"),
        _ => format!("was not stopped at its cap on {CAPPED}"),
    };
    Err(Failure::new(
        NOT_ENFORCED,
        format_args!("the watch engine's probe {cause}"),
        "the engine must be able to read /proc/PID/io and /proc/PID/fd of its children: use a kernel \
         with CONFIG_TASK_IO_ACCOUNTING, or give `--engine seccomp`",
    )
    .into())
}

fn follow(watcher: &mut Watcher, probe: Pid) -> io::Result<WaitStatus> {
    loop {
        let patience = match watcher.is_tracing() {
            true => WaitOptions::empty(),
            false => WaitOptions::NOHANG,
        };
        match waitpid(Some(probe), ANY_KIND | patience)? {
            Some((_, status)) if watcher.absorb(probe, status) => {}
            Some((_, status)) => return Ok(status),
            None => {
                thread::sleep(BETWEEN_LOOKS);
                watcher.look();
            }
        }
    }
}

fn provoke(inherited: &[u32]) -> u8 {
    let fails_with = |path, errno| {
        let (deadline, mut buffer) = (Instant::now() + PATIENCE, [0; 16 * CAP]);
        let mut stream = || -> io::Result<()> {
            // On stdin, it is plain that the probe is there to read it, and is no agent.
            rustix::stdio::dup2_stdin(File::open(path)?)?;
            while Instant::now() < deadline {
                rustix::io::pread(rustix::stdio::stdin(), &mut buffer, 0)?;
            }
            Ok(())
        };
        stream().is_err_and(|error| error.raw_os_error() == Some(errno))
    };
    // Nor may it seem to have anything else to read. These are only its copies.
    for &number in inherited.iter().filter(|&&it| it > 2) {
        // SAFETY: the probe uses none of them, and ends without running a destructor.
        unsafe { libc::close(number.cast_signed()) };
    }
    // gVisor has none. A denial is refused by the same means as a cap.
    let has_denied_file = rustix::fs::stat(DENIED).is_ok();
    if !fails_with(CAPPED, libc::EFBIG) {
        NOT_CAPPED
    } else if has_denied_file && !fails_with(DENIED, libc::EACCES) {
        NOT_DENIED
    } else {
        0
    }
}

/// Whether any event says that the probe was killed.
struct Killing(bool);

impl Sink for Killing {
    fn publish(&mut self, found: RunEvent) {
        self.0 |= found.event.killed == Some(true);
    }
}
