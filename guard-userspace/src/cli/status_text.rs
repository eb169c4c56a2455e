//! The status of a guard and of a workload, as lines for people.

use guard_control::status::{Leaker, Mechanism, Status, WorkloadStatus};

pub fn lines(status: &Status) -> Vec<String> {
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

pub fn workload_lines(workload: &WorkloadStatus, is_process: bool) -> Vec<String> {
    let execs = workload.execs.iter().map(|exec| {
        let mut line = format!(
            "exec        run {}, with the {} engine",
            exec.run, exec.engine
        );
        line.extend(
            exec.watcher
                .map(|pid| format!(", attached by process {pid}")),
        );
        line.extend(
            exec.out_of_sight
                .map(|count| format!("; it may not look into {count} of its processes")),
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
