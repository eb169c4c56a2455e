//! `readguard attach`: guards a process that is already running.

use std::process::ExitCode;

use anyhow::Result;
use guard_control::client::Client;

use super::{
    flags::{RunFlags, StateDirArg},
    inspect,
};
use crate::{
    exec::{self, RunOptions},
    logging,
};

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

    /// A process of your own
    pid: u32,
}

pub fn run(args: Args) -> Result<ExitCode> {
    logging::for_command();
    let options = RunOptions::from(args.flags);
    let pid = inspect::resolve_exec(args.pid)?;
    // Inside a sandbox, the guard may be out of reach.
    let mut guard = Client::try_connect(&args.state_dir.path).unwrap_or_default();
    let workload = inspect::workload(pid, guard.as_mut())?;
    drop(guard);
    let (audit, task) = (options.tag_request.audit, &options.tag_request.task);
    let has_own_flags =
        !options.policy_paths.is_empty() || options.events.is_some() || task.is_some();
    if workload.enforced.is_empty() && (workload.audited.is_empty() || !audit || has_own_flags) {
        return Ok(exec::attach(&inspect::process(pid)?, &options)?.into());
    }
    if has_own_flags || audit && !workload.enforced.is_empty() {
        tracing::warn!(
            "process {pid} is guarded by {} already, so these flags have no effect",
            workload.enforced.join(", ")
        );
    }
    Ok(ExitCode::SUCCESS)
}
