//! The rows of `ps`, for people.

use std::io::{self, Write};

use guard_linux::user;
use guard_text::printable;
use indexmap::IndexMap;

use super::{Row, State};

const HEADINGS: [&str; 8] = [
    "RUN", "PID", "USER", "PROCS", "STATE", "ENGINE", "POLICIES", "COMMAND",
];

pub fn write(out: &mut impl Write, rows: &[Row]) -> io::Result<()> {
    if rows.is_empty() {
        return writeln!(out, "Nothing is guarded, and no known agent is running.");
    }
    let lines: Vec<_> = [HEADINGS.map(Into::into)]
        .into_iter()
        .chain(rows.iter().map(cells))
        .collect();
    let width = |column: usize| {
        lines
            .iter()
            .map(|it| it[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; HEADINGS.len()] = std::array::from_fn(width);
    for line in &lines {
        let padded = line
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"));
        writeln!(out, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
    }

    let mut offers = IndexMap::<_, Vec<_>>::new();
    for (row, offer) in rows
        .iter()
        .filter_map(|row| Some((row, row.offer.as_ref()?)))
    {
        let who = format!(
            "{} (pid {})",
            row.agent.as_deref().unwrap_or_default(),
            row.members.pid
        );
        offers
            .entry((&offer.guard_with, offer.restarts))
            .or_default()
            .push(who);
    }
    for ((command, restarts), agents) in offers {
        let how = if restarts {
            "end it, and start it like this, as its user"
        } else {
            "with no restart"
        };
        writeln!(out, "\nTo guard {}, {how}:\n  {command}", agents.join(", "))?;
        if restarts {
            writeln!(out, "Or watch it as it runs, with `readguard attach PID`.")?;
        }
    }
    Ok(())
}

fn cells(row: &Row) -> [String; HEADINGS.len()] {
    let (members, none) = (&row.members, || "-".to_owned());
    let state = match row.state {
        State::Guarded => "guarded",
        State::Audited => "audited",
        State::Failing => "FAILING",
        State::Unsure => "unsure",
        State::Unguarded => "UNGUARDED",
    };
    let (run, engine, policies) = match &row.status {
        Some(status) => (
            status.run.clone(),
            status.engine.to_string(),
            [&status.enforced[..], &status.audited].concat().join(","),
        ),
        None => (none(), none(), none()),
    };
    let mut command = members.comm.clone();
    let agent = row.agent.iter().filter(|&name| *name != members.comm);
    command.extend(agent.map(|name| format!(" ({name})")));
    if let Some(status) = &row.status {
        command.extend(status.workload.iter().map(|name| format!(", in {name}")));
        command.extend(status.task.iter().map(|task| format!(", task {task}")));
        command.extend(status.watcher.map(|pid| format!(", watched by {pid}")));
        command.extend(
            status
                .out_of_sight
                .map(|count| format!("; {count} out of sight")),
        );
    }
    let (pid, user) = (members.pid.to_string(), user::name_of(members.uid));
    [
        run,
        pid,
        user,
        members.processes.to_string(),
        state.into(),
        engine,
        policies,
        command,
    ]
    .map(|cell| printable(&cell).into_owned())
}
