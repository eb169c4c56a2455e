//! Installs the hook, removes it, and says where it stands.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use guard_error::Failure;
use guard_linux::{account::Account, user::User};
use rustix::process::getuid;
use serde::Serialize;

use crate::{Agent, command, entries, entries::Entry, settings::SettingsFile};

/// Whose settings are meant.
pub struct Owner {
    home: PathBuf,
    is_system: bool,
}

impl Owner {
    /// Under `sudo`, a user's settings are those of whoever called it, and are touched with their rights.
    pub fn act<T: Send>(
        is_system: bool,
        work: impl FnOnce(&Self) -> Result<T> + Send,
    ) -> Result<T> {
        let user = User::behind_sudo()?;
        let home = match &user {
            Some(user) => user.home().map(Path::to_owned),
            None => env::home_dir().or_else(|| Some(Account::with_id(getuid().as_raw())?.home)),
        };
        let owner = Self {
            home: path::absolute(home.context("this user has no home directory: set HOME")?)?,
            is_system,
        };
        match user.filter(|_| !is_system) {
            Some(user) => user.act(|| work(&owner)),
            None => work(&owner),
        }
    }

    fn settings(&self, agent: Agent) -> Result<SettingsFile, Failure> {
        SettingsFile::read(match self.is_system {
            true => agent.system_file(),
            false => agent.user_file(&self.home),
        })
    }

    fn installed(&self) -> impl Iterator<Item = Agent> {
        Agent::ALL
            .into_iter()
            .filter(|agent| agent.is_installed(&self.home))
    }

    /// Nothing is written unless every file can be used. `tell` is given a line for each.
    pub fn install(
        &self,
        named: &[Agent],
        state_dir: &Path,
        mut tell: impl FnMut(String),
    ) -> Result<()> {
        let agents = match named {
            [] => self.installed().collect(),
            _ => Vec::from_iter(Agent::ALL.into_iter().filter(|it| named.contains(it))),
        };
        if agents.is_empty() {
            bail!(Failure::new(
                "hook.no-agent",
                "none of claude, codex, gemini and copilot is installed for this user",
                "name the agent, as in `readguard hook install claude`",
            ));
        }
        let (command, mut edits) = (command::line(state_dir, self.is_system)?, Vec::new());
        for agent in agents {
            let settings = self.settings(agent)?;
            entries::add(&settings, agent, &command)?;
            edits.push((agent, settings));
        }
        SettingsFile::save_all(edits.iter().map(|it| &it.1), self.is_system)?;
        for (agent, settings) in edits {
            let outcome = match settings.is_changed() {
                true => "wrote the hook to",
                false => "the hook is already in",
            };
            tell(format!(
                "{}: {outcome} {}",
                agent.program(),
                settings.path.display()
            ));
            (self.left_to_do(agent, &settings).iter()).for_each(|step| tell(format!("  {step}")));
        }
        Ok(())
    }

    pub fn uninstall(&self, named: &[Agent], mut tell: impl FnMut(String)) -> Result<()> {
        let (mut edits, mut is_left) = (Vec::new(), false);
        for agent in Agent::ALL
            .into_iter()
            .filter(|it| named.is_empty() || named.contains(it))
        {
            let settings = self.settings(agent)?;
            if !entries::remove(&settings, agent) {
                is_left = true;
                tell(format!(
                    "{}: a command of your own in {} runs the hook, and was left",
                    agent.program(),
                    settings.path.display()
                ));
            }
            edits.extend(settings.is_changed().then_some((agent, settings)));
        }
        if edits.is_empty() && !is_left {
            tell("the hook is not installed".into());
        }
        SettingsFile::save_all(edits.iter().map(|it| &it.1), self.is_system)?;
        for (agent, settings) in edits {
            tell(format!(
                "{}: removed the hook from {}",
                agent.program(),
                settings.path.display()
            ));
        }
        Ok(())
    }

    fn left_to_do(&self, agent: Agent, settings: &SettingsFile) -> Option<String> {
        let needs_trust = agent == Agent::Codex && !self.is_system;
        let trust = "Codex skips it until you trust it: start `codex`, and review it in `/hooks`";
        obstacle(agent, settings).or(needs_trust.then(|| trust.into()))
    }

    /// Each installed agent's hook, in the host's settings or else in the user's.
    pub fn survey(&self) -> Vec<HookStatus> {
        let host = Self {
            home: self.home.clone(),
            is_system: true,
        };
        let status = |agent| Some(host.status(agent)).filter(|it| it.hook == Hook::Installed);
        (self.installed())
            .map(|agent| status(agent).unwrap_or_else(|| self.status(agent)))
            .collect()
    }

    fn status(&self, agent: Agent) -> HookStatus {
        let install = format!("`readguard hook install {}`", agent.program());
        let with = |hook, file, note| HookStatus {
            agent,
            hook,
            file,
            note,
        };
        let settings = match self.settings(agent) {
            Ok(settings) => settings,
            Err(failure) => return with(Hook::Broken, None, Some(failure.cause)),
        };
        let first = |event: &&str| {
            entries::under(&settings, event)
                .into_iter()
                .find(Entry::is_for_all_tools)
        };
        let Some(found) = agent.events().iter().map(first).collect::<Option<Vec<_>>>() else {
            return with(Hook::Missing, None, Some(format!("{install} adds it")));
        };
        let file = Some(settings.path.display().to_string());
        match found
            .iter()
            .find(|entry| which::which(&entry.program).is_err())
        {
            Some(gone) => with(
                Hook::Broken,
                file,
                Some(format!(
                    "{} is gone; {install} fixes that",
                    gone.program.display()
                )),
            ),
            None if let Some(obstacle) = obstacle(agent, &settings) => {
                with(Hook::Broken, file, Some(obstacle))
            }
            None => with(Hook::Installed, file, self.left_to_do(agent, &settings)),
        }
    }
}

#[derive(Serialize)]
pub struct HookStatus {
    pub agent: Agent,
    pub hook: Hook,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Hook {
    Installed,
    Missing,
    Broken,
}

/// What in a file keeps the agent from running any hook there.
fn obstacle(agent: Agent, settings: &SettingsFile) -> Option<String> {
    if let Some(part) = settings.unreadable_part(agent) {
        return Some(format!(
            "{} cannot read that file, since it has {part}: remove that",
            agent.program()
        ));
    }
    let (key, off) = agent.off_switch();
    let is_off = settings.root.to_serde_value()?.pointer(key) == Some(&off.into());
    is_off.then(|| {
        format!(
            "`{}` in that file turns every hook off: remove it",
            key[1..].replace('/', ".")
        )
    })
}
