//! `readguard status`: what is in force.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::bail;

use super::{Format, StateDirArg};
use crate::{
    control::{
        protocol::{Reply, Request},
        status::{Leaker, Mechanism, Status, Target, WorkloadStatus},
    },
    engine::remote,
    text,
};

/// Show what the running guard enforces
///
/// Given a workload, it exits 0 only if a policy is enforced on it.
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

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let target = args
        .pid
        .map(Target::Pid)
        .or(args.container.map(Target::Container))
        .or(args.pod.map(Target::Pod));
    let mut client = remote::connect(&args.state_dir.path)?;
    client.send(&Request::Status(target));
    let Reply::Status(status) = client.receive()? else {
        bail!("the guard gave no status");
    };
    let mut out = io::stdout().lock();
    let written = match args.output {
        Format::Json => writeln!(out, "{}", text::json(&status)),
        Format::Text => lines(&status)
            .iter()
            .try_for_each(|line| writeln!(out, "{}", text::printable(line))),
    };
    let Some(workload) = &status.workload else {
        if args.healthy && !status.is_current() {
            return Ok(ExitCode::FAILURE);
        }
        written?;
        return Ok(ExitCode::SUCCESS);
    };
    if workload.memory_limit.is_none() {
        let _ = writeln!(
            io::stderr(),
            "warning: it has no memory limit, and the guard stops only reads of pseudo-files"
        );
    }
    // The status is the answer, so a closed pipe must not turn it into a success.
    Ok(if workload.enforced.is_empty() || !status.verified {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn lines(status: &Status) -> Vec<String> {
    let state = if !status.verified {
        "FAILING: the guard's own probe is not refused"
    } else if status.paused {
        "PAUSED: nothing is refused until `readguard resume`"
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
    lines.extend(
        status
            .workload
            .iter()
            .map(|workload| format!("workload    {}", verdict(workload))),
    );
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

fn verdict(workload: &WorkloadStatus) -> String {
    let (enforced, audited) = (workload.enforced.join(", "), workload.audited.join(", "));
    match (enforced.is_empty(), audited.is_empty()) {
        (true, true) => "NOT guarded: no policy selects it, or it is not running".to_owned(),
        (true, false) => format!("NOT guarded: only audited by {audited}"),
        (false, true) => format!("guarded by {enforced}"),
        (false, false) => format!("guarded by {enforced}; audited by {audited}"),
    }
}
