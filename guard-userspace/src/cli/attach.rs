//! `readguard attach`: guards a process that is already running.

use std::process::ExitCode;

use anyhow::Result;
use guard_control::client::Client;

use super::{StateDirArg, guarding, terms::TermsArgs};
use crate::{exec, exec::Terms, logging};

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
    terms: TermsArgs,

    #[command(flatten)]
    state_dir: StateDirArg,

    /// A process of your own
    pid: u32,
}

pub fn run(args: Args) -> Result<ExitCode> {
    logging::for_command();
    let (terms, pid) = (Terms::from(args.terms), guarding::reader_behind(args.pid)?);
    // In a sandbox, there may be no asking the guard.
    let mut guard = Client::try_connect(&args.state_dir.path).unwrap_or_default();
    let workload = guarding::workload(pid, guard.as_mut())?;
    drop(guard);
    let has_wishes =
        !terms.policy_paths.is_empty() || terms.events.is_some() || terms.tagging.task.is_some();
    if workload.enforced.is_empty()
        && (workload.audited.is_empty() || !terms.tagging.audit || has_wishes)
    {
        return Ok(exec::attach(&guarding::process(pid)?, &terms)?.into());
    }
    if has_wishes || terms.tagging.audit && !workload.enforced.is_empty() {
        tracing::warn!(
            "process {pid} is guarded by {} already, so these flags have no effect",
            workload.enforced.join(", ")
        );
    }
    Ok(ExitCode::SUCCESS)
}
