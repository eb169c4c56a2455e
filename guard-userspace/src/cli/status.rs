//! `readguard status`: what is in force.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use serde_json::json;

use super::{Format, StateDirArg, guarding};
use crate::{
    control::{
        client::Client,
        status::{Leaker, Mechanism, Status, Target, WorkloadStatus},
    },
    engine::remote,
    text,
    workload::memory_limit,
};

/// Show what the running guard enforces
///
/// Given a workload, it exits 0 only if a policy is enforced on it. With --pid it
/// also knows of a stand-alone `readguard exec`, and then needs no guard.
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
    let mut guard = match (Client::try_connect(&args.state_dir.path)?, args.pid) {
        (Some(guard), _) => guard,
        (None, Some(pid)) => return without_a_guard(pid, &args),
        (None, None) => return Err(remote::not_running(&args.state_dir.path).into()),
    };
    // A guard in a pid namespace inside ours may know a pid that we do not.
    let pid = (args.pid).map(|pid| guarding::reader_behind(pid).unwrap_or(pid));
    let target = (pid.map(Target::Pid))
        .or(args.container.map(Target::Container))
        .or(args.pod.map(Target::Pod));
    let mut status = guarding::status(&mut guard, target)?;
    if let (Some(workload), Some(pid)) = (&mut status.workload, pid) {
        guarding::add_execs(workload, pid);
        if workload.enforced.is_empty() && workload.audited.is_empty() {
            guarding::check_visible(pid)?;
        }
    }
    let mut lines = lines(&status);
    lines.extend(
        status
            .workload
            .iter()
            .flat_map(|it| workload_lines(it, pid.is_some())),
    );
    let written = print(args.output, &status, &lines);
    match &status.workload {
        Some(workload) => Ok(conclude(workload, status.verified)),
        None if args.healthy && !status.is_current() => Ok(ExitCode::FAILURE),
        None => Ok(written.map(|()| ExitCode::SUCCESS)?),
    }
}

fn without_a_guard(pid: u32, args: &Args) -> Result<ExitCode> {
    let pid = guarding::reader_behind(pid)?;
    let mut workload = WorkloadStatus {
        memory_limit: memory_limit::of(pid),
        ..WorkloadStatus::default()
    };
    guarding::add_execs(&mut workload, pid);
    if workload.execs.is_empty() {
        guarding::check_visible(pid)?;
        let mut failure = remote::not_running(&args.state_dir.path);
        failure.cause += "; no `readguard exec` guards that process";
        failure.cure = format!(
            "start it under `readguard exec`; for a guard, {}",
            failure.cure
        );
        return Err(failure.into());
    }
    let _ = print(
        args.output,
        &json!({"workload": workload}),
        &workload_lines(&workload, true),
    );
    Ok(conclude(&workload, true))
}

fn print(format: Format, json: &impl serde::Serialize, lines: &[String]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    match format {
        Format::Json => writeln!(out, "{}", text::json(json)),
        Format::Text => {
            (lines.iter()).try_for_each(|line| writeln!(out, "{}", text::printable(line)))
        }
    }
}

/// The exit status is the answer, so a closed pipe must not turn it into a success.
fn conclude(workload: &WorkloadStatus, is_verified: bool) -> ExitCode {
    if workload.memory_limit.is_none() && workload.running != Some(false) {
        let _ = writeln!(
            io::stderr(),
            "warning: it has no memory limit, and the guard stops only reads of pseudo-files"
        );
    }
    if workload.enforced.is_empty() || !is_verified {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}

fn lines(status: &Status) -> Vec<String> {
    let state = if !status.verified {
        "FAILING: the guard's own probe is not refused"
    } else if status.paused {
        let end = status.paused_until.as_deref();
        &format!(
            "PAUSED: nothing is refused until {}",
            end.unwrap_or("`readguard resume`")
        )
    } else {
        "running"
    };
    let caveat = if status.mechanism == Mechanism::FmodRet {
        " (BPF LSM is off; the kernel may skip a call)"
    } else {
        ""
    };
    let lifetime = if status.persistent {
        "until `readguard unload`"
    } else {
        "while this guard runs"
    };
    let proof = if status.verified {
        "verified"
    } else {
        "NOT verified"
    };
    let mut lines = vec![
        format!("state       {state}"),
        format!(
            "guard       readguard {}, pid {}; hooks stay {lifetime}",
            status.version, status.pid
        ),
        format!("mechanism   {}, {proof}{caveat}", status.mechanism),
        format!("generation  {}", status.generation),
    ];
    lines.extend(status.policies.iter().map(|policy| {
        format!(
            "policy      {}: {}; processes selected: {} ({})",
            policy.name, policy.mode, policy.processes, policy.source
        )
    }));
    lines.extend(status.reload_error.iter().map(|failure| {
        format!(
            "reload      REFUSED [{}] {}; {}",
            failure.code, failure.cause, failure.cure
        )
    }));
    lines.extend(source_lines(status));
    lines.extend(
        (status.problems.iter()).map(|problem| format!("PROBLEM     {}", problem.one_line())),
    );
    lines.extend(status.leakers.iter().map(leaker_line));
    let counters = status.counters;
    lines.push(format!(
        "counters    {} refused, {} audited, {} lost, {} table full, {} missed calls, {} holds",
        counters.refused,
        counters.audited,
        counters.lost,
        counters.table_full,
        counters.missed_calls,
        counters.holds
    ));
    let tables = status
        .tables
        .iter()
        .map(|(name, table)| format!("{name} {}/{}", table.used, table.capacity));
    lines.push(format!(
        "tables      {}",
        tables.collect::<Vec<_>>().join(", ")
    ));
    lines
}

fn source_lines(status: &Status) -> impl Iterator<Item = String> {
    let inherited = (status.inherited).then(|| {
        "policy      the last guard's stay in force until every source has answered".to_owned()
    });
    let refused = (status.refused_policies.iter())
        .map(|(name, failure)| format!("policy      {name}: REFUSED {}", failure.one_line()));
    let sources = (status.sources.iter())
        .map(|(name, &up)| format!("source      {name}: {}", if up { "up" } else { "DOWN" }));
    let unguardable = (status.unguardable.iter()).map(|workload| {
        format!(
            "unguarded   {}: {}",
            workload.name,
            workload.reason.one_line()
        )
    });
    inherited
        .into_iter()
        .chain(refused)
        .chain(sources)
        .chain(unguardable)
}

fn leaker_line(leaker: &Leaker) -> String {
    let details = [
        Some(format!("workload {}, uid {}", leaker.workload, leaker.uid)),
        leaker.pid.map(|pid| format!("pid {pid}")),
        leaker.comm.clone(),
        leaker.task.as_ref().map(|task| format!("task {task}")),
    ];
    format!(
        "leaker      run {} holds {} {}, which is all of its share ({}). {}",
        leaker.run,
        leaker.slots,
        leaker.table.name(),
        details.into_iter().flatten().collect::<Vec<_>>().join(", "),
        leaker.table.advice()
    )
}

fn workload_lines(workload: &WorkloadStatus, is_process: bool) -> Vec<String> {
    let execs = workload.execs.iter().map(|exec| {
        let mut line = format!(
            "exec        run {}, with the {} engine",
            exec.run, exec.engine
        );
        if !exec.with_exclusions.is_empty() {
            line += &format!(
                "; {} may spare it by `exclude`",
                exec.with_exclusions.join(", ")
            );
        }
        line
    });
    let verdict = format!("workload    {}", verdict(workload, is_process));
    [verdict].into_iter().chain(execs).collect()
}

fn verdict(workload: &WorkloadStatus, is_process: bool) -> String {
    let (enforced, audited) = (workload.enforced.join(", "), workload.audited.join(", "));
    let may_be_enforced = workload.execs.iter().any(|exec| !exec.enforced.is_empty());
    match (enforced.is_empty(), audited.is_empty(), workload.running) {
        (false, true, _) => format!("guarded by {enforced}"),
        (false, false, _) => format!("guarded by {enforced}; audited by {audited}"),
        _ if may_be_enforced => {
            "guarded unless it is excluded, which cannot be seen from outside".to_owned()
        }
        (_, false, _) => format!("NOT guarded: only audited by {audited}"),
        (.., Some(true)) => "NOT guarded: no policy selects it".to_owned(),
        (.., Some(false)) if is_process => "no such process".to_owned(),
        (.., Some(false)) => "NOT guarded: it is not running".to_owned(),
        (.., None) => "NOT guarded: no policy selects it, or it is not running".to_owned(),
    }
}
