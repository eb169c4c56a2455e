//! `readguard ps`: what is guarded, and which known agents are not.

mod row;
mod suggestion;
mod table;

use std::{
    io::{self, Write},
    path::Path,
};

use anyhow::{Result, bail};
use guard_agents::{HandOff, RunningAgent};
use guard_control::{
    client::Client,
    protocol::{Reply, Request},
    run_socket::KeeperClient,
    runs::{RunList, RunProcesses, RunStatus},
};
use guard_linux::{thread::Thread, tree::ProcessTree};
use procfs::process::Stat;

use self::{
    row::{PsRow, PsState},
    suggestion::GuardCommand,
};
use super::flags::{Format, StateDirArg};
use crate::{
    hand_off::{self, Servers},
    inspect, missing_guard,
};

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

pub fn run(args: Args) -> Result<()> {
    let rows = rows(&args.state_dir.path)?;
    let mut out = io::stdout().lock();
    match args.output {
        Format::Text => table::write(&mut out, &rows)?,
        Format::Json => rows
            .iter()
            .try_for_each(|row| writeln!(out, "{}", guard_text::json(row)))?,
    }
    Ok(())
}

fn rows(state_dir: &Path) -> Result<Vec<PsRow>> {
    let (mut guard, tree) = (Client::try_connect(state_dir)?, ProcessTree::scan()?);
    if guard.is_none() && missing_guard::is_expected(state_dir) {
        let cause = missing_guard::not_running(state_dir).cause;
        writeln!(io::stderr(), "warning: {}", guard_text::printable(&cause))?;
    }
    let (mut listing, mut rows) = (guard.as_mut().map(list_runs).transpose()?, Vec::new());
    if let Some(RunList { runs, verified, .. }) = &mut listing {
        rows.extend(runs.drain(..).map(|run| PsRow::of_run(run, *verified)));
    }
    rows.extend(stand_alone_runs(&tree).map(|run| PsRow::of_run(run, true)));
    for row in rows.iter_mut().filter(|it| it.guarded) {
        mark_hand_off(row, &tree, guard.as_mut());
    }
    let mut agents = Vec::new();
    for agent in guard_agents::find_running(&tree)? {
        agents.extend(split_launcher(agent, guard.as_mut())?);
    }
    // A watcher has the variables of the agent that started it.
    let watchers = Vec::from_iter(rows.iter().filter_map(|it| it.status.as_ref()?.watcher));
    agents.retain(|it| !watchers.contains(&it.process.pid.cast_unsigned()));
    for agent in agents {
        let pid = agent.process.pid;
        let count = tree.descendants(pid).len() + 1;
        let Some(processes) = visible_processes(agent.process, count) else {
            continue;
        };
        if is_unselected(processes.pid, guard.as_mut())? {
            let (uid, listing) = (processes.uid, listing.as_ref());
            let servers = HandOff::of_process(agent.process)
                .map(|it| hand_off::servers(it, uid, &tree, guard.as_mut()));
            let is_unsure = matches!(servers, Some(Servers::AllGuarded))
                || KeeperClient::may_be_hidden_above(pid);
            rows.push(match is_unsure {
                true => PsRow::new(PsState::Unsure, processes),
                false => PsRow {
                    suggestion: Some(GuardCommand::for_agent(&agent, uid, listing, state_dir)),
                    ..PsRow::new(PsState::Unguarded, processes)
                },
            });
        }
        let is_theirs = |row: &&mut PsRow| row.processes.pid.cast_signed() == pid;
        (rows.iter_mut().filter(is_theirs))
            .for_each(|row| row.agent = Some(agent.selector.clone()));
    }
    Ok(rows)
}

fn mark_hand_off(row: &mut PsRow, tree: &ProcessTree, mut guard: Option<&mut Client>) {
    let Ok(oldest) = inspect::process(row.processes.pid) else {
        return;
    };
    let processes = [&oldest].into_iter().chain(tree.descendants(oldest.pid));
    for hand_off in processes.filter_map(HandOff::of_process) {
        let servers = hand_off::servers(hand_off, row.processes.uid, tree, guard.as_deref_mut());
        if let Servers::Unguarded(server) = servers {
            (row.guarded, row.state) = (false, PsState::Unsure);
            row.server = Some(server.pid.cast_unsigned());
        }
    }
}

/// A start-up hook guards the process that runs the tools, and not a launcher or supervisor above
/// it. So an unguarded agent that has a guarded copy of itself beneath it stands for its copies.
fn split_launcher<'a>(
    agent: RunningAgent<'a>,
    mut guard: Option<&mut Client>,
) -> Result<Vec<RunningAgent<'a>>> {
    if agent.copies.is_empty()
        || !is_unselected(agent.process.pid.cast_unsigned(), guard.as_deref_mut())?
    {
        return Ok(vec![agent]);
    }
    let (mut parts, mut has_guarded_part) = (Vec::new(), false);
    for copy in agent.copies.clone() {
        parts.extend(split_launcher(copy, guard.as_deref_mut())?);
    }
    for part in &parts {
        has_guarded_part |= !is_unselected(part.process.pid.cast_unsigned(), guard.as_deref_mut())?;
    }
    Ok(if has_guarded_part { parts } else { vec![agent] })
}

fn list_runs(guard: &mut Client) -> Result<RunList> {
    match guard.ask(&Request::Runs)? {
        Reply::Runs(runs) => Ok(runs),
        _ => bail!("the guard gave no list"),
    }
}

fn stand_alone_runs(tree: &ProcessTree) -> impl Iterator<Item = (RunStatus, RunProcesses)> {
    tree.descendants(0).into_iter().filter_map(|keeper| {
        let mut exec = KeeperClient::connect(keeper).filter(KeeperClient::is_stand_alone)?;
        let processes = match exec.status.watcher {
            None => visible_processes(
                inspect::command_of(keeper, tree)?,
                tree.descendants(keeper.pid).len(),
            ),
            Some(_) => attached_processes(&mut exec.client),
        };
        Some((exec.status, processes?))
    })
}

fn attached_processes(watcher: &mut Client) -> Option<RunProcesses> {
    let Reply::Processes(Some(all)) = watcher.ask(&Request::Processes).ok()? else {
        return None;
    };
    let living = all.iter().flat_map(|&pid| inspect::process(pid));
    visible_processes(&living.min_by_key(|it| (it.starttime, it.pid))?, all.len())
}

/// `None` if the process has ended, or belongs to another user and the viewer is not root.
fn visible_processes(oldest: &Stat, processes: usize) -> Option<RunProcesses> {
    let (pid, viewer) = (oldest.pid.cast_unsigned(), rustix::process::geteuid());
    let uid = Thread(pid).real_uid().ok()?;
    (viewer.is_root() || viewer.as_raw() == uid).then(|| RunProcesses {
        pid,
        uid,
        comm: oldest.comm.clone(),
        processes,
    })
}

/// Whether no policy selects a process. If one only audits it, its run has a row already.
fn is_unselected(pid: u32, guard: Option<&mut Client>) -> Result<bool> {
    let Ok(pid) = inspect::resolve_exec(pid) else {
        return Ok(false);
    };
    let workload = inspect::workload(pid, guard)?;
    Ok(!workload.is_selected())
}
