//! `readguard ps`: what is guarded, and which known agents are not.

mod offer;
mod table;

use std::{
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use anyhow::{Result, bail};
use guard_agents::running;
use guard_control::{
    client::Client,
    protocol::{Reply, Request},
    run_socket::Exec,
    runs::{Members, RunStatus, Runs},
};
use guard_linux::{thread::Thread, tree::Tree};
use procfs::process::Stat;
use serde::Serialize;

use self::offer::Offer;
use super::{Format, StateDirArg, guarding, no_guard};

/// List the guarded runs, and the known agents that run unguarded
///
/// Root sees every user's, and any other user only their own.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  readguard ps
  sudo readguard ps --output json | jq 'select(.state == \"unguarded\")'")]
pub struct Args {
    #[command(flatten)]
    state_dir: StateDirArg,

    /// The form of the rows; JSON has one a line
    #[arg(long, value_enum, default_value_t)]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Guarded,
    Audited,
    /// Its guard's own probe is not refused.
    Failing,
    /// An `exclude` may spare it, or its `exec` cannot be asked.
    Unsure,
    Unguarded,
}

#[derive(Serialize)]
struct Row {
    guarded: bool,
    state: State,
    #[serde(flatten)]
    members: Members,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<String>,
    #[serde(flatten)]
    status: Option<RunStatus>,
    #[serde(flatten)]
    offer: Option<Offer>,
}

impl Row {
    fn new(state: State, members: Members) -> Self {
        Self {
            guarded: state == State::Guarded,
            state,
            members,
            agent: None,
            status: None,
            offer: None,
        }
    }

    fn of_run((status, members): (RunStatus, Members), is_verified: bool) -> Self {
        let state = match &status.enforced[..] {
            _ if !is_verified => State::Failing,
            [] => State::Audited,
            all if all.iter().all(|it| status.with_exclusions.contains(it)) => State::Unsure,
            _ => State::Guarded,
        };
        Self {
            status: Some(status),
            ..Self::new(state, members)
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let rows = rows(&args.state_dir.path)?;
    let mut out = io::stdout().lock();
    match args.output {
        Format::Text => table::write(&mut out, &rows)?,
        Format::Json => rows
            .iter()
            .try_for_each(|row| writeln!(out, "{}", guard_text::json(row)))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn rows(state_dir: &Path) -> Result<Vec<Row>> {
    let (mut guard, tree) = (Client::try_connect(state_dir)?, Tree::now()?);
    if guard.is_none() && crate::choose::is_guard_expected(state_dir) {
        let cause = no_guard::not_running(state_dir).cause;
        writeln!(io::stderr(), "warning: {}", guard_text::printable(&cause))?;
    }
    let (mut listing, mut rows) = (guard.as_mut().map(list).transpose()?, Vec::new());
    if let Some(Runs { runs, verified, .. }) = &mut listing {
        rows.extend(runs.drain(..).map(|run| Row::of_run(run, *verified)));
    }
    rows.extend(stand_alone(&tree).map(|run| Row::of_run(run, true)));
    for agent in running::running(&tree)? {
        let pid = agent.process.pid;
        let Some(members) = members(agent.process, tree.descendants(pid).len() + 1) else {
            continue;
        };
        if is_unselected(members.pid, guard.as_mut())? {
            rows.push(match Exec::may_be_hidden_around(pid) {
                true => Row::new(State::Unsure, members),
                false => Row {
                    offer: Some(Offer::to(&agent, members.uid, listing.as_ref(), state_dir)),
                    ..Row::new(State::Unguarded, members)
                },
            });
        }
        let is_theirs = |row: &&mut Row| row.members.pid.cast_signed() == pid;
        (rows.iter_mut().filter(is_theirs))
            .for_each(|row| row.agent = Some(agent.selector.clone()));
    }
    Ok(rows)
}

fn list(guard: &mut Client) -> Result<Runs> {
    match guard.ask(&Request::Runs)? {
        Reply::Runs(runs) => Ok(runs),
        _ => bail!("the guard gave no list"),
    }
}

fn stand_alone(tree: &Tree) -> impl Iterator<Item = (RunStatus, Members)> {
    tree.descendants(0).into_iter().filter_map(|keeper| {
        let mut exec = Exec::kept_by(keeper).filter(Exec::stands_alone)?;
        let members = match exec.status.watcher {
            None => members(
                guarding::command_of(keeper, tree)?,
                tree.descendants(keeper.pid).len(),
            ),
            Some(_) => attached(&mut exec.client),
        };
        Some((exec.status, members?))
    })
}

fn attached(watcher: &mut Client) -> Option<Members> {
    let Reply::Processes(Some(all)) = watcher.ask(&Request::Processes).ok()? else {
        return None;
    };
    let living = all.iter().flat_map(|&pid| guarding::process(pid));
    members(&living.min_by_key(|it| (it.starttime, it.pid))?, all.len())
}

/// `None` if they have gone, or are not for this user to see.
fn members(oldest: &Stat, processes: usize) -> Option<Members> {
    let (pid, viewer) = (oldest.pid.cast_unsigned(), rustix::process::geteuid());
    let uid = Thread(pid).user().ok()?;
    (viewer.is_root() || viewer.as_raw() == uid).then(|| Members {
        pid,
        uid,
        comm: oldest.comm.clone(),
        processes,
    })
}

/// One that is only audited has a row already.
fn is_unselected(pid: u32, guard: Option<&mut Client>) -> Result<bool> {
    let Ok(pid) = guarding::reader_behind(pid) else {
        return Ok(false);
    };
    let workload = guarding::workload(pid, guard)?;
    Ok(workload.enforced.is_empty() && workload.audited.is_empty() && workload.execs.is_empty())
}
