//! Builds the shell command that `ps` suggests for an unguarded agent.

use std::{
    env,
    path::{self, Path},
};

use guard_agents::RunningAgent;
use guard_control::{runs::RunList, state_dir};
use guard_linux::file;
use guard_policy::builtin::CODING_AGENTS;
use procfs::process::Process;
use serde::Serialize;

/// A longer command line is probably a prompt.
const MAX_COMMAND_BYTES: usize = 400;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GuardCommand {
    /// Quoted for a shell.
    pub guard_with: String,
    /// Whether the command restarts the agent.
    pub restarts: bool,
}

impl GuardCommand {
    pub fn for_agent(
        agent: &RunningAgent,
        uid: u32,
        guard: Option<&RunList>,
        state_dir: &Path,
    ) -> Self {
        let by_policy = guard.and_then(add_policy_command);
        Self {
            restarts: by_policy.is_none(),
            guard_with: by_policy.unwrap_or_else(|| restart_command(agent, uid, state_dir)),
        }
    }
}

/// This program's name as it was typed, or its full path if it was started by a path.
fn own_program() -> String {
    let typed = env::args_os()
        .next()
        .filter(|it| !it.as_encoded_bytes().contains(&b'/'));
    let name = typed.or_else(|| Some(env::current_exe().ok()?.into()));
    quoted(name.and_then(|it| it.into_string().ok())).unwrap_or_else(|| "readguard".into())
}

/// `None` for words that a terminal would not show as they are.
fn quoted(words: impl IntoIterator<Item = String>) -> Option<String> {
    let words = Vec::from_iter(words);
    let line = shlex::try_join(words.iter().map(String::as_str)).ok()?;
    (!line.is_empty()
        && line.len() <= MAX_COMMAND_BYTES
        && !line.contains(guard_text::needs_escaping))
    .then_some(line)
}

fn quoted_path(path: &Path) -> Option<String> {
    quoted([path.to_str()?.to_owned()])
}

/// No restart is needed, since a guard loads a new file in its policy directory, and marks the
/// programs that are already running.
fn add_policy_command(guard: &RunList) -> Option<String> {
    let ((dir, identity), name) = (guard.policy_dir.as_ref()?, CODING_AGENTS.name);
    let path = dir.join(format!("{name}.yaml"));
    let is_taken = path.symlink_metadata().is_ok() || guard.policies.iter().any(|it| it == name);
    // A guard in a container may see another directory at that path.
    if is_taken || file::identity(dir) != Some(*identity) {
        return None;
    }
    let is_root = rustix::process::geteuid().is_root() && env::var_os("SUDO_UID").is_none();
    let sudo = if is_root { "" } else { "sudo " };
    let (program, path) = (own_program(), quoted_path(&path)?);
    Some(format!(
        "{program} rules {name} | {sudo}tee {path} >/dev/null"
    ))
}

fn restart_command(agent: &RunningAgent, uid: u32, state_dir: &Path) -> String {
    // A user must not be told to run a command line that another user controls.
    let process = Process::new(agent.process.pid)
        .ok()
        .filter(|_| uid == rustix::process::getuid().as_raw());
    let command = (process.iter().flat_map(Process::cmdline).flatten()).collect::<Vec<_>>();
    let shortened = || Some(quoted(command.first().cloned())? + " ...");
    let command = (quoted(command.clone()).or_else(shortened)).unwrap_or_else(|| "AGENT".into());

    let dir = process.and_then(|it| it.cwd().ok());
    let dir = dir.filter(|it| env::current_dir().ok().as_ref() != Some(it));
    let change_dir = dir.and_then(|it| Some(format!("cd {} && ", quoted_path(&it)?)));
    let elsewhere = Some(state_dir).filter(|&it| it != Path::new(state_dir::DEFAULT));
    let elsewhere = elsewhere.and_then(|it| quoted_path(&path::absolute(it).ok()?));
    let flag = elsewhere.map(|it| format!(" --state-dir {it}"));
    let (change_dir, flag) = (change_dir.unwrap_or_default(), flag.unwrap_or_default());
    format!("{change_dir}{} exec{flag} -- {command}", own_program())
}
