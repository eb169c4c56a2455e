//! Prints the rows of `ps` as a table, and then how to guard the unguarded agents.

use std::io::{self, Write};

use guard_linux::user;
use guard_text::printable;
use indexmap::IndexMap;

use super::row::{PsRow, PsState};

const HEADINGS: [&str; 8] = [
    "RUN", "PID", "USER", "PROCS", "STATE", "ENGINE", "POLICIES", "COMMAND",
];

pub fn write(out: &mut impl Write, rows: &[PsRow]) -> io::Result<()> {
    if rows.is_empty() {
        return writeln!(out, "Nothing is guarded, and no known agent is running.");
    }
    let mut lines = vec![HEADINGS.map(String::from)];
    lines.extend(rows.iter().map(cells));
    let width = |column: usize| lines.iter().map(|it| it[column].chars().count()).max();
    let widths: [_; HEADINGS.len()] = std::array::from_fn(|column| width(column).unwrap_or(0));
    for line in &lines {
        let padded = (line.iter().zip(widths)).map(|(cell, width)| format!("{cell:width$}"));
        writeln!(out, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
    }

    for row in rows {
        for problem in row.status.iter().flat_map(|it| &it.problems) {
            writeln!(
                out,
                "\nFor pid {}: {}",
                row.processes.pid,
                printable(&problem.one_line())
            )?;
        }
        if let Some(server) = row.server {
            writeln!(
                out,
                "\nTo guard the server of pid {}:\n  readguard attach {server}",
                row.processes.pid
            )?;
        }
    }
    let mut suggestions = IndexMap::<_, Vec<_>>::new();
    for row in rows {
        if let Some(it) = &row.suggestion {
            let name = row.agent.as_deref().unwrap_or_default();
            let agents = suggestions
                .entry((&it.guard_with, it.restarts))
                .or_default();
            agents.push(format!("{name} (pid {})", row.processes.pid));
        }
    }
    for ((command, restarts), agents) in suggestions {
        let how = if restarts {
            "end it, and start it like this, as its user"
        } else {
            "with no restart"
        };
        writeln!(out, "\nTo guard {}, {how}:\n  {command}", agents.join(", "))?;
        if restarts {
            writeln!(
                out,
                "Or watch it as it runs, with `readguard attach PID`. `readguard enable` guards it from its next start."
            )?;
        }
    }
    Ok(())
}

fn cells(row: &PsRow) -> [String; HEADINGS.len()] {
    let (oldest, none) = (&row.processes, || "-".to_owned());
    let state = match row.state {
        PsState::Guarded => "guarded",
        PsState::Audited => "audited",
        PsState::Failing => "FAILING",
        PsState::Unsure => "unsure",
        PsState::Unguarded => "UNGUARDED",
    };
    let (run, engine, policies) = match &row.status {
        Some(status) => (
            status.run.clone(),
            status.engine.to_string(),
            [&status.enforced[..], &status.audited].concat().join(","),
        ),
        None => (none(), none(), none()),
    };
    let mut command = oldest.comm.clone();
    let agent = row.agent.iter().filter(|&name| *name != oldest.comm);
    command.extend(agent.map(|name| format!(" ({name})")));
    if let Some(status) = &row.status {
        command.extend(status.workload.iter().map(|name| format!(", in {name}")));
        command.extend(status.task.iter().map(|task| format!(", task {task}")));
        command.extend(status.watcher.map(|pid| format!(", watched by {pid}")));
        command.extend(status.out_of_sight.map(|it| format!("; {it} out of sight")));
    }
    command.extend(
        row.server
            .map(|pid| format!("; its work may go to {pid}, which is unguarded")),
    );
    let (pid, user) = (oldest.pid.to_string(), user::name_of(oldest.uid));
    let (count, state) = (oldest.processes.to_string(), state.into());
    let cells = [run, pid, user, count, state, engine, policies, command];
    cells.map(|cell| printable(&cell).into_owned())
}
