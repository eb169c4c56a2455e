//! The command that would guard an agent.

use std::{
    env,
    path::{self, Path},
};

use guard_agents::running::RunningAgent;
use guard_control::{runs::Runs, state_dir};
use guard_linux::file;
use guard_policy::builtin::CODING_AGENTS;
use procfs::process::Process;
use serde::Serialize;

/// A longer command line is probably a prompt.
const MAX_COMMAND_BYTES: usize = 400;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    /// For a shell.
    pub guard_with: String,
    /// Whether that starts the agent anew.
    pub restarts: bool,
}

impl Offer {
    pub fn to(agent: &RunningAgent, uid: u32, guard: Option<&Runs>, state_dir: &Path) -> Self {
        let by_policy = guard.and_then(add_the_policy);
        Self {
            restarts: by_policy.is_none(),
            guard_with: by_policy.unwrap_or_else(|| restart(agent, uid, state_dir)),
        }
    }
}

/// As it was typed, unless that depends on the working directory.
fn myself() -> String {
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
    (!line.is_empty() && line.len() <= MAX_COMMAND_BYTES && !line.contains(guard_text::is_active))
        .then_some(line)
}

/// A guard notices a new file in its directory, and marks what is running already.
fn add_the_policy(guard: &Runs) -> Option<String> {
    let ((folder, identity), name) = (guard.policy_folder.as_ref()?, CODING_AGENTS.name);
    let path = folder.join(format!("{name}.yaml"));
    let is_taken = path.symlink_metadata().is_ok() || guard.policies.iter().any(|it| it == name);
    // In a container, the guard may mean another folder by that path.
    if is_taken || file::identity(folder) != Some(*identity) {
        return None;
    }
    let sudo = if rustix::process::geteuid().is_root() && env::var_os("SUDO_UID").is_none() {
        ""
    } else {
        "sudo "
    };
    let path = quoted([path.to_str()?.to_owned()])?;
    Some(format!(
        "{} rules {name} | {sudo}tee {path} >/dev/null",
        myself()
    ))
}

fn restart(agent: &RunningAgent, uid: u32, state_dir: &Path) -> String {
    // Nobody should be handed another user's words to run.
    let process = Process::new(agent.process.pid)
        .ok()
        .filter(|_| uid == rustix::process::getuid().as_raw());
    let command = (process.iter().flat_map(Process::cmdline).flatten()).collect::<Vec<_>>();
    let shortened = || Some(quoted(command.first().cloned())? + " ...");
    let command = (quoted(command.clone()).or_else(shortened)).unwrap_or_else(|| "AGENT".into());

    let folder = process.and_then(|it| it.cwd().ok());
    let folder = folder.filter(|it| env::current_dir().ok().as_ref() != Some(it));
    let word = |path: &Path| quoted([path.to_str()?.to_owned()]);
    let go = folder.and_then(|it| Some(format!("cd {} && ", word(&it)?)));
    let elsewhere = Some(state_dir).filter(|&it| it != Path::new(state_dir::DEFAULT));
    let flag =
        elsewhere.and_then(|it| Some(format!(" --state-dir {}", word(&path::absolute(it).ok()?)?)));
    let (go, flag) = (go.unwrap_or_default(), flag.unwrap_or_default());
    format!("{go}{} exec{flag} -- {command}", myself())
}
