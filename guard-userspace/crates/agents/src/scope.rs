//! Whose agents to set up: one user's, or through `/etc` every user's.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result};
use guard_error::Failure;
use guard_linux::{passwd::PasswdEntry, user::SudoUser, user_dirs};
use rustix::process::getuid;

use crate::Agent;

const SYSTEM_STATE: &str = "/var/lib/readguard";

/// Which settings `enable` has put a start-up hook in.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum HookOrigin {
    User,
    System,
}

#[derive(Clone)]
pub struct SettingsScope {
    pub(crate) home: PathBuf,
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) is_system: bool,
}

impl SettingsScope {
    /// Under `sudo`, the user is the one who ran `sudo`, and `work` on their settings has only their rights.
    pub fn enter<T: Send>(
        is_system: bool,
        work: impl FnOnce(&Self) -> Result<T> + Send,
    ) -> Result<T> {
        let user = SudoUser::from_env()?;
        let home = match &user {
            Some(user) => user.home().map(Path::to_owned),
            None => env::home_dir().or_else(|| Some(PasswdEntry::by_uid(getuid().as_raw())?.home)),
        };
        let scope = Self {
            home: path::absolute(home.context("this user has no home directory: set HOME")?)?,
            state_dir: user_dirs::state(user.as_ref()),
            is_system,
        };
        SudoUser::run_as_or_self(user.as_ref().filter(|_| !is_system), || work(&scope))
    }

    pub(crate) fn settings_path(&self, agent: Agent) -> PathBuf {
        match self.is_system {
            true => agent.spec().system_file.into(),
            false => agent.user_file(&self.home),
        }
    }

    pub(crate) fn undo_path(&self) -> Result<PathBuf> {
        let dir = match self.is_system {
            true => Path::new(SYSTEM_STATE),
            false => self
                .state_dir
                .as_deref()
                .context("this user has no home directory: set HOME")?,
        };
        Ok(dir.join("enabled.json"))
    }

    /// `command` is the one that the error tells the user to run again.
    pub(crate) fn named_or_installed(
        &self,
        named: &[Agent],
        known: impl Iterator<Item = Agent>,
        command: &str,
    ) -> Result<Vec<Agent>, Failure> {
        let (chosen, others): (Vec<_>, Vec<_>) = known.partition(|agent| match named {
            [] => agent.is_installed(&self.home),
            _ => named.contains(agent),
        });
        if chosen.is_empty() {
            let mut names = Vec::from_iter(others.into_iter().map(Agent::program));
            let (last, others) = (names.pop().unwrap_or_default(), names.join(", "));
            return Err(Failure::new(
                "hook.no-agent",
                format_args!("none of {others} and {last} is installed for this user"),
                format_args!("name the agent, as in `readguard {command} claude`"),
            ));
        }
        Ok(chosen)
    }
}
