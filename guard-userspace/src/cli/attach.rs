//! `readguard attach`: guards a process that is already running.

use std::{
    fs::{File, TryLockError},
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use guard_control::{client::Client, run_socket::KeeperClient};
use guard_linux::thread::Thread;

use super::flags::{RunFlags, StateDirArg};
use crate::{
    exec::{self, RunOptions},
    inspect, logging,
};

const TURN_TIMEOUT: Duration = Duration::from_secs(2);

/// Guard a running process and its descendants, with the watch engine
///
/// It returns once the watch is in force, or at once if the process is guarded already.
/// The watcher stays until the last of those processes has ended, or it is sent TERM.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  readguard attach $$
  readguard attach --events refused.jsonl 4711")]
pub struct Args {
    #[command(flatten)]
    flags: RunFlags,

    #[command(flatten)]
    state_dir: StateDirArg,

    /// For a start-up hook: leave alone a process that any policy selects, and name the run's origin
    #[arg(long, hide = true)]
    started_by: Option<String>,

    /// For a start-up hook: the file that holds it, by which `disable` finds the run
    #[arg(long, hide = true)]
    settings: Option<String>,

    /// A process of your own
    pid: u32,
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.started_by {
        Some(_) => logging::for_relay(),
        None => logging::for_command(),
    }
    let options = RunOptions {
        started_by: args.started_by,
        settings: args.settings,
        ..args.flags.into()
    };
    let pid = match options.started_by {
        Some(_) => args.pid,
        None => inspect::resolve_exec(args.pid)?,
    };
    let turn = wait_for_turn(pid);
    // Inside a sandbox, the guard may be out of reach.
    let mut guard = Client::try_connect(&args.state_dir.path).unwrap_or_default();
    let workload = inspect::workload(pid, guard.as_mut())?;
    drop(guard);
    // Someone may have chosen a dry run, or a policy that spares the process.
    if options.started_by.is_some() && workload.is_selected() {
        KeeperClient::own()
            .iter_mut()
            .for_each(|it| it.name_agent(pid));
        return Ok(ExitCode::SUCCESS);
    }
    let (audit, has_own_flags) = (options.tag_request.audit, options.has_own_flags());
    if workload.enforced.is_empty() && (workload.audited.is_empty() || !audit || has_own_flags) {
        return Ok(exec::attach(&inspect::process(pid)?, &options, turn)?.into());
    }
    if has_own_flags || audit && !workload.enforced.is_empty() {
        tracing::warn!(
            "process {pid} is guarded by {} already, so these flags have no effect",
            workload.enforced.join(", ")
        );
    }
    Ok(ExitCode::SUCCESS)
}

/// An agent runs its hooks side by side, and two of them must not both find it unguarded. Anyone
/// can take this lock, so the wait is bounded.
fn wait_for_turn(pid: u32) -> Option<File> {
    let dir = File::open(Thread(pid).proc_dir()).ok()?;
    let deadline = Instant::now() + TURN_TIMEOUT;
    while matches!(dir.try_lock(), Err(TryLockError::WouldBlock)) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(2));
    }
    Some(dir)
}
