//! Checks at start-up that a watcher finds a new process by itself, and stops its reads.

use std::{
    fs::File,
    io,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use guard_engine::{Engine, probe::NOT_ENFORCED};
use guard_error::Failure;
use guard_events::{RunEvent, Sink};
use guard_linux::{
    child,
    child::{FdTable, WAIT_ALL},
    thread::Thread,
};
use guard_policy::tables::probe::{CAP, CAPPED, DENIED};
use rustix::process::{Pid, WaitOptions, WaitStatus, waitpid};

use super::{engine::WatchEngine, root::RunRoot};
use crate::common::{CompiledRun, check_proc};

const TIMEOUT: Duration = Duration::from_secs(10);
const POLL_GAP: Duration = Duration::from_micros(100);

const NOT_CAPPED: u8 = 1;
const NOT_DENIED: u8 = 2;

/// Where ptrace is forbidden, killing the probe also passes. The caller must have no other child.
pub fn run() -> Result<()> {
    check_proc()?;
    let run = Arc::new(CompiledRun::for_probe()?);
    let mut watcher = WatchEngine::new(run, RunRoot::Descendants, None);
    let inherited: Vec<_> = Thread(std::process::id()).descriptors()?.collect();
    // SAFETY: the closure only makes system calls; paths this short are copied to the stack.
    let probe = unsafe { child::start(FdTable::Copied, || run_probe(&inherited)) }?;
    let (status, mut was_killed) = (watch_until_exit(&mut watcher, probe)?, WasKilled(false));
    watcher.flush(&mut was_killed);
    let cause = match status.exit_status().map(|it| it as u8) {
        Some(0) => return Ok(()),
        None if was_killed.0 => {
            tracing::info!(
                "processes may not be traced here, so an offender will be killed and not refused"
            );
            return Ok(());
        }
        Some(NOT_DENIED) => format!("was not denied {DENIED}"),
        _ => format!("was not stopped at its cap on {CAPPED}"),
    };
    bail!(Failure::new(
        NOT_ENFORCED,
        format_args!("the watch engine's probe {cause}"),
        "the engine must be able to read /proc/PID/io and /proc/PID/fd of its children: use a kernel \
         with CONFIG_TASK_IO_ACCOUNTING, or give `--engine seccomp`",
    ))
}

fn watch_until_exit(watcher: &mut WatchEngine, probe: Pid) -> io::Result<WaitStatus> {
    loop {
        let options = match watcher.is_tracing() {
            true => WaitOptions::empty(),
            false => WaitOptions::NOHANG,
        };
        match waitpid(Some(probe), WAIT_ALL | options)? {
            Some((_, status)) if watcher.handle_wait_status(probe, status) => {}
            Some((_, status)) => return Ok(status),
            None => {
                thread::sleep(POLL_GAP);
                watcher.poll();
            }
        }
    }
}

fn run_probe(inherited: &[u32]) -> u8 {
    let fails_with = |path, errno| {
        let (deadline, mut buffer) = (Instant::now() + TIMEOUT, [0; 16 * CAP]);
        let mut stream = || -> io::Result<()> {
            // A process with the file on stdin counts as a tool, so if untraceable it
            // is killed at once.
            rustix::stdio::dup2_stdin(File::open(path)?)?;
            while Instant::now() < deadline {
                rustix::io::pread(rustix::stdio::stdin(), &mut buffer, 0)?;
            }
            Ok(())
        };
        stream().is_err_and(|error| error.raw_os_error() == Some(errno))
    };
    // For that kill, the file must also be its only input. This closes only the probe's own copies.
    for &fd in inherited.iter().filter(|&&it| it > 2) {
        // SAFETY: the probe uses none of them, and ends without running a destructor.
        unsafe { libc::close(fd.cast_signed()) };
    }
    // gVisor lacks this file. Skipping it loses little, since a denial fails reads as a cap does.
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
struct WasKilled(bool);

impl Sink for WasKilled {
    fn publish(&mut self, found: RunEvent) {
        self.0 |= found.event.killed == Some(true);
    }
}
