//! Formats the status of a guard and of a workload as text.

use std::collections::BTreeSet;

use guard_control::status::{Leaker, Mechanism, Status, Unguardable, WorkloadStatus};
use guard_error::Failure;

pub fn guard_lines(status: &Status) -> Vec<String> {
    let pause_end = status
        .paused_until
        .as_deref()
        .unwrap_or("`readguard resume`");
    let state = match (status.verified, status.paused) {
        (false, _) => "FAILING: the guard's own probe is not refused".into(),
        (true, true) => format!("PAUSED: nothing is refused until {pause_end}"),
        (true, false) => "running".into(),
    };
    let caveat = match status.mechanism {
        Mechanism::FmodRet => " (BPF LSM is off; the kernel may skip a call)",
        Mechanism::Lsm => "",
    };
    let lifetime = match status.persistent {
        true => "until `readguard unload`",
        false => "while this guard runs",
    };
    let negation = if status.verified { "" } else { "NOT " };
    let (version, pid, mechanism) = (&status.version, status.pid, status.mechanism);
    let mut lines = vec![
        format!("state       {state}"),
        format!("guard       readguard {version}, pid {pid}; hooks stay {lifetime}"),
        format!("mechanism   {mechanism}, {negation}verified{caveat}"),
        format!("generation  {}", status.generation),
    ];
    for policy in &status.policies {
        lines.push(format!(
            "policy      {}: {}; processes selected: {} ({})",
            policy.name, policy.mode, policy.processes, policy.source
        ));
    }
    let left_out = BTreeSet::from_iter(status.policies.iter().flat_map(|it| &it.only_under_exec));
    if !left_out.is_empty() {
        let names = Vec::from_iter(left_out.iter().map(|it| it.name())).join(", ");
        lines.push(format!(
            "left out    {names}: these hold only under `exec` and `attach`"
        ));
    }
    if let Some(Failure { code, cause, cure }) = &status.reload_error {
        lines.push(format!("reload      REFUSED [{code}] {cause}; {cure}"));
    }
    if status.inherited {
        let note = "the last guard's stay in force until every source has answered";
        lines.push(format!("policy      {note}"));
    }
    for (name, why) in &status.refused_policies {
        lines.push(format!("policy      {name}: REFUSED {}", why.one_line()));
    }
    for (name, &is_up) in &status.sources {
        let state = if is_up { "up" } else { "DOWN" };
        lines.push(format!("source      {name}: {state}"));
    }
    for Unguardable { name, reason } in &status.unguardable {
        lines.push(format!("unguarded   {name}: {}", reason.one_line()));
    }
    for problem in &status.problems {
        lines.push(format!("PROBLEM     {}", problem.one_line()));
    }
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
    let tables: Vec<_> = (status.tables.iter())
        .map(|(name, table)| format!("{name} {}/{}", table.used, table.capacity))
        .collect();
    lines.push(format!("tables      {}", tables.join(", ")));
    lines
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
    let mut lines = vec![format!("workload    {}", verdict(workload, is_process))];
    for exec in &workload.execs {
        let (run, engine) = (&exec.run, exec.engine);
        let mut line = format!("exec        run {run}, with the {engine} engine");
        if let Some(pid) = exec.watcher {
            line += &format!(", attached by process {pid}");
        }
        if let Some(count) = exec.out_of_sight {
            line += &format!("; it may not look into {count} of its processes");
        }
        if !exec.with_exclusions.is_empty() {
            let policies = exec.with_exclusions.join(", ");
            line += &format!("; {policies} may spare it by `exclude`");
        }
        lines.push(line);
        lines.extend(
            exec.problems
                .iter()
                .map(|it| format!("PROBLEM     {}", it.one_line())),
        );
    }
    lines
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
        _ if !workload.execs.is_empty() => "NOT guarded: its policies refuse nothing".to_owned(),
        (.., true) => "NOT guarded: no policy selects it".to_owned(),
        (.., false) if is_process => "no such process".to_owned(),
        (.., false) => "NOT guarded: it is not running".to_owned(),
    }
}
