//! Installs the agent hook, removes it, and checks it for `doctor`.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use guard_error::Failure;
use guard_linux::{passwd::PasswdEntry, user::SudoUser};
use rustix::process::getuid;
use serde::Serialize;

use crate::{Agent, command, entries, entries::HookEntry, settings::SettingsFile};

/// Whose settings to use: one user's, or the host's in `/etc`.
pub struct SettingsScope {
    home: PathBuf,
    is_system: bool,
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
            is_system,
        };
        match user.filter(|_| !is_system) {
            Some(user) => user.run_as(|| work(&scope)),
            None => work(&scope),
        }
    }

    fn settings(&self, agent: Agent) -> Result<SettingsFile, Failure> {
        SettingsFile::read(match self.is_system {
            true => agent.spec().system_file.into(),
            false => agent.user_file(&self.home),
        })
    }

    /// Installs for the `named` agents, or else for those on this machine. Nothing is written unless
    /// every file can be used.
    pub fn install(
        &self,
        named: &[Agent],
        state_dir: &Path,
        mut print: impl FnMut(String),
    ) -> Result<()> {
        let agents = Vec::from_iter(Agent::all().filter(|agent| match named {
            [] => agent.is_installed(&self.home),
            _ => named.contains(agent),
        }));
        if agents.is_empty() {
            let mut names = Vec::from_iter(Agent::all().map(Agent::program));
            let (last, others) = (names.pop().unwrap_or_default(), names.join(", "));
            bail!(Failure::new(
                "hook.no-agent",
                format_args!("none of {others} and {last} is installed for this user"),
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
            let (name, file) = (agent.program(), settings.path.display());
            print(match settings.is_changed() {
                true => format!("{name}: wrote the hook to {file}"),
                false => format!("{name}: the hook is already in {file}"),
            });
            if let Some(step) = why_inactive(agent, &settings).or(self.manual_step(agent)) {
                print(format!("  {step}"));
            }
        }
        Ok(())
    }

    pub fn uninstall(&self, named: &[Agent], mut print: impl FnMut(String)) -> Result<()> {
        let (mut edits, mut is_left) = (Vec::new(), false);
        for agent in Agent::all().filter(|it| named.is_empty() || named.contains(it)) {
            let settings = self.settings(agent)?;
            if !entries::remove(&settings, agent) {
                is_left = true;
                let (name, file) = (agent.program(), settings.path.display());
                print(format!(
                    "{name}: a command of your own in {file} runs the hook, and was left"
                ));
            }
            edits.extend(settings.is_changed().then_some((agent, settings)));
        }
        if edits.is_empty() && !is_left {
            print("the hook is not installed".into());
        }
        SettingsFile::save_all(edits.iter().map(|it| &it.1), self.is_system)?;
        for (agent, settings) in edits {
            let (name, file) = (agent.program(), settings.path.display());
            print(format!("{name}: removed the hook from {file}"));
        }
        Ok(())
    }

    fn manual_step(&self, agent: Agent) -> Option<String> {
        let step = agent.spec().manual_step.filter(|_| !self.is_system);
        step.map(str::to_owned)
    }

    /// Each installed agent's hook, in the host's settings or else in the user's.
    pub fn hook_statuses(&self) -> Vec<HookStatus> {
        let host = Self {
            home: self.home.clone(),
            is_system: true,
        };
        let on_host = |agent| Some(host.status(agent)).filter(|it| it.hook == HookState::Installed);
        (Agent::all().filter(|agent| agent.is_installed(&self.home)))
            .map(|agent| on_host(agent).unwrap_or_else(|| self.status(agent)))
            .collect()
    }

    fn status(&self, agent: Agent) -> HookStatus {
        let install = format!("`readguard hook install {}`", agent.program());
        let status = |hook, file, note| HookStatus {
            agent,
            hook,
            file,
            note,
        };
        let settings = match self.settings(agent) {
            Ok(settings) => settings,
            Err(failure) => return status(HookState::Broken, None, Some(failure.cause)),
        };
        let found = agent.spec().events.iter().map(|event| {
            (entries::for_event(&settings, event).into_iter()).find(HookEntry::is_for_all_tools)
        });
        let Some(found) = found.collect::<Option<Vec<_>>>() else {
            return status(HookState::Missing, None, Some(format!("{install} adds it")));
        };
        let file = Some(settings.path.display().to_string());
        let problem = (found.iter().find(|it| which::which(&it.program).is_err()))
            .map(|gone| format!("{} is gone; {install} fixes that", gone.program.display()))
            .or_else(|| why_inactive(agent, &settings));
        match problem {
            Some(_) => status(HookState::Broken, file, problem),
            None => status(HookState::Installed, file, self.manual_step(agent)),
        }
    }
}

#[derive(Serialize)]
pub struct HookStatus {
    pub agent: Agent,
    pub hook: HookState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum HookState {
    Installed,
    Missing,
    Broken,
}

/// What keeps the agent from running any hook in this file.
fn why_inactive(agent: Agent, settings: &SettingsFile) -> Option<String> {
    if let Some(part) = settings.unreadable_part(agent) {
        let name = agent.program();
        return Some(format!(
            "{name} cannot read that file, since it has {part}: remove that"
        ));
    }
    let (pointer, off) = agent.spec().off_switch;
    let is_off = settings.root.to_serde_value()?.pointer(pointer) == Some(&off.into());
    let key = pointer[1..].replace('/', ".");
    is_off.then(|| format!("`{key}` in that file turns every hook off: remove it"))
}
