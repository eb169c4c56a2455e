//! `readguard enable` and `disable`: make coding agents guard themselves as they start.

use std::{
    io::{self, Write},
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use guard_agents::{Agent, SettingsScope};
use guard_control::run_socket::KeeperClient;
use guard_engine::Scope;
use guard_error::Failure;
use guard_linux::{tree, tree::ProcessTree};
use rustix::process::Signal;

use super::flags::{SettingsFlags, StateDirArg};
use crate::choose::{self, EngineChoice};

/// A watcher ends at once, unless it is in the middle of failing a read.
const END_TIMEOUT: Duration = Duration::from_secs(5);

/// Guard coding agents from now on, however they are started
///
/// It adds two hooks to each agent's settings. One attaches readguard as the agent
/// starts, and the other tells you and the model of each refusal.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  readguard enable
  sudo readguard enable --system claude codex")]
pub struct EnableArgs {
    #[command(flatten)]
    flags: SettingsFlags,

    #[command(flatten)]
    state_dir: StateDirArg,
}

/// Undo `enable`, and stop guarding the agents that are running
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  readguard disable
  sudo readguard disable --system codex")]
pub struct DisableArgs {
    #[command(flatten)]
    flags: SettingsFlags,
}

pub fn print(line: String) {
    let _ = writeln!(io::stdout(), "{}", guard_text::printable(&line));
}

pub fn enable(EnableArgs { flags, state_dir }: EnableArgs) -> Result<()> {
    SettingsScope::enter(flags.system, |it| {
        it.enable(&flags.agents, &state_dir.path, print)
    })?;
    // This is no error, since the settings may be for an image that will run elsewhere.
    match choose::try_without_ebpf(EngineChoice::Watch, Scope::built_in("agent", false)?) {
        Ok(_) => print("An agent that is running now is guarded from its next start. `readguard ps` shows which are.".into()),
        Err(error) => print(format!(
            "But no agent can be guarded here: {}",
            Failure::from_error(&error).one_line()
        )),
    }
    Ok(())
}

pub fn disable(DisableArgs { flags }: DisableArgs) -> Result<()> {
    let is_chosen = |agent: &Agent| flags.agents.is_empty() || flags.agents.contains(agent);
    let agents = Vec::from_iter(Agent::all().filter(is_chosen));
    end_watchers(&SettingsScope::enter(flags.system, |it| {
        it.disable(&agents, print)
    })?)
}

/// Ends the watchers that the hooks in these files have started.
fn end_watchers(files: &[PathBuf]) -> Result<()> {
    let is_wanted = |keeper: KeeperClient| {
        keeper
            .status
            .settings
            .is_some_and(|it| files.contains(&it.into()))
    };
    let processes = ProcessTree::scan()?;
    let mut watchers = processes.descendants(0);
    watchers.retain(|it| KeeperClient::connect(it).is_some_and(is_wanted));
    watchers.retain(|it| tree::send_signal(it.pid, it.starttime, Signal::TERM).is_some());
    let deadline = Instant::now() + END_TIMEOUT;
    for watcher in watchers {
        let is_alive = || tree::stat_of(watcher.pid, watcher.starttime).is_some();
        while is_alive() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
        print(match is_alive() {
            true => format!("the watcher {} has yet to end", watcher.pid),
            false => format!("ended the watcher {}", watcher.pid),
        });
    }
    Ok(())
}
