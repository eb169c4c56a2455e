//! `readguard status`: what is in force.

mod text;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use guard_control::{
    client::Client,
    status::{StatusTarget, WorkloadStatus},
};
use guard_error::Failure;
use serde_json::json;

use self::text::{guard_lines, workload_lines};
use super::flags::{Format, StateDirArg};
use crate::{inspect, logging, memory_limit, missing_guard};

/// Show what the running guard, or the run around this command, enforces
///
/// Given a workload, it exits 0 only if a policy is enforced on it. With --pid it
/// also knows of a stand-alone `readguard exec` or `attach`, and then needs no guard.
/// Inside such a run, it answers for that run.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  readguard status
  readguard status --pid 4711 && echo guarded
  readguard status --pod agents/sandbox-7 --output json")]
pub struct Args {
    /// Ask about a process, by its pid in your namespace, or in the guard's if that is inside yours
    #[arg(long, group = "workload")]
    pid: Option<u32>,

    /// Ask about a container, by name or id
    #[arg(long, value_name = "NAME", group = "workload")]
    container: Option<String>,

    /// Ask about a pod
    #[arg(long, value_name = "NS/NAME", group = "workload")]
    pod: Option<String>,

    /// Exit 1 unless the engine or cluster is being followed, for a health check
    #[arg(long, conflicts_with = "workload")]
    healthy: bool,

    #[command(flatten)]
    state_dir: StateDirArg,

    /// The form of the answer
    #[arg(long, value_enum, default_value_t)]
    output: Format,
}

pub fn run(args: Args) -> Result<ExitCode> {
    logging::for_command();
    let is_plain =
        args.pid.is_none() && args.container.is_none() && args.pod.is_none() && !args.healthy;
    let mut own_runs = WorkloadStatus::default();
    if is_plain {
        inspect::add_stand_alone_runs(&mut own_runs, std::process::id());
    }
    let own_runs = Some(own_runs).filter(|it| !it.execs.is_empty());
    let connected = Client::try_connect(&args.state_dir.path);
    let mut guard = match (connected, args.pid, &own_runs) {
        (Ok(Some(guard)), ..) => guard,
        (connected, _, Some(workload)) => {
            if let Err(error) = connected {
                tracing::warn!("{}", Failure::from_error(&error).cause);
            }
            print_workload(args.output, workload)?;
            return Ok(ExitCode::SUCCESS);
        }
        (Err(error), ..) => return Err(error),
        (_, Some(pid), _) => return without_a_guard(pid, &args),
        (_, None, _) => {
            let mut failure = missing_guard::not_running(&args.state_dir.path);
            failure.cure = format!(
                "`readguard ps` lists enabled agents and other runs, which need none; for a guard of the host, {}",
                failure.cure
            );
            return Err(failure.into());
        }
    };
    // A guard in a pid namespace inside ours may know a pid that we do not.
    let pid = (args.pid).map(|pid| inspect::resolve_exec(pid).unwrap_or(pid));
    let target = (pid.map(StatusTarget::Pid))
        .or(args.container.map(StatusTarget::Container))
        .or(args.pod.map(StatusTarget::Pod));
    let mut status = inspect::status(&mut guard, target)?;
    if let (Some(workload), Some(pid)) = (&mut status.workload, pid) {
        inspect::add_stand_alone_runs(workload, pid);
        if workload.enforced.is_empty() && workload.audited.is_empty() {
            inspect::check_visible(pid)?;
        }
    }
    status.workload = status.workload.or(own_runs);
    let mut lines = guard_lines(&status);
    if let Some(workload) = &status.workload {
        lines.extend(workload_lines(workload, pid.is_some()));
    }
    let written = print(args.output, &status, &lines);
    match &status.workload {
        Some(workload) if !is_plain => Ok(exit_status(workload, status.verified)),
        _ if args.healthy && !status.is_current() => Ok(ExitCode::FAILURE),
        _ => Ok(written.map(|()| ExitCode::SUCCESS)?),
    }
}

fn without_a_guard(pid: u32, args: &Args) -> Result<ExitCode> {
    let pid = inspect::resolve_exec(pid)?;
    let mut workload = WorkloadStatus {
        memory_limit: memory_limit::of(pid),
        ..WorkloadStatus::default()
    };
    inspect::add_stand_alone_runs(&mut workload, pid);
    if workload.execs.is_empty() {
        inspect::check_visible(pid)?;
        let mut failure = missing_guard::not_running(&args.state_dir.path);
        failure.cause += "; no `readguard exec` guards that process";
        failure.cure = format!(
            "guard it with `readguard attach {pid}`; for a guard of the host, {}",
            failure.cure
        );
        return Err(failure.into());
    }
    let _ = print_workload(args.output, &workload);
    Ok(exit_status(&workload, true))
}

fn print_workload(format: Format, workload: &WorkloadStatus) -> io::Result<()> {
    let lines = workload_lines(workload, true);
    print(format, &json!({"workload": workload}), &lines)
}

fn print(format: Format, json: &impl serde::Serialize, lines: &[String]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    match format {
        Format::Json => writeln!(out, "{}", guard_text::json(json)),
        Format::Text => {
            (lines.iter()).try_for_each(|line| writeln!(out, "{}", guard_text::printable(line)))
        }
    }
}

/// The exit status is the answer, so callers ignore a closed pipe, which `main` would turn into a
/// success.
fn exit_status(workload: &WorkloadStatus, is_verified: bool) -> ExitCode {
    if workload.memory_limit.is_none() && workload.running {
        let _ = writeln!(
            io::stderr(),
            "warning: it has no memory limit, and readguard cannot stop every way of filling memory"
        );
    }
    if workload.enforced.is_empty() || !is_verified {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}
