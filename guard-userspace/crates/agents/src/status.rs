//! Whether each agent has the hooks, and will run them.

use std::path::PathBuf;

use guard_error::Failure;
use serde::Serialize;

use crate::{
    Agent, SettingsScope, codex_trust,
    entries::{self, HookRole},
    opencode, settings,
    settings::SettingsFile,
};

#[derive(Serialize)]
pub struct HookStatus {
    pub agent: Agent,
    pub hook: HookState,
    /// Whether the agent will attach readguard to itself as it starts.
    pub enabled: bool,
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

/// What an agent's settings hold, if they have the hook that explains.
struct InstalledHooks {
    programs: Vec<PathBuf>,
    attaches: bool,
    /// What keeps the agent from running any hook in the file.
    obstacle: Option<String>,
    is_trusted: bool,
}

impl SettingsScope {
    /// Each installed agent's hooks, in the host's settings or in the user's, whichever do more.
    pub fn hook_statuses(&self) -> Vec<HookStatus> {
        let host = Self {
            is_system: true,
            ..self.clone()
        };
        let best = |agent| match (host.status(agent), self.status(agent)) {
            (host, own) if host.hook == HookState::Installed && host.enabled >= own.enabled => host,
            (_, own) => own,
        };
        Agent::all()
            .filter(|agent| agent.is_installed(&self.home))
            .map(best)
            .collect()
    }

    pub(crate) fn status(&self, agent: Agent) -> HookStatus {
        let enable = format!("`readguard enable {}`", agent.program());
        let file = Some(self.settings_path(agent).display().to_string());
        let status = |hook, file, note| HookStatus {
            agent,
            hook,
            enabled: false,
            file,
            note,
        };
        let hooks = match self.installed_hooks(agent) {
            Ok(Some(hooks)) => hooks,
            Ok(None) => return status(HookState::Missing, None, Some(format!("{enable} adds it"))),
            Err(failure) => return status(HookState::Broken, None, Some(failure.cause)),
        };
        let again = match hooks.attaches {
            true => enable,
            false => format!("`readguard hook install {}`", agent.program()),
        };
        let gone = hooks.programs.iter().find(|it| which::which(it).is_err());
        let gone = gone.map(|it| format!("{} is gone; {again} fixes that", it.display()));
        if let Some(problem) = gone.or(hooks.obstacle) {
            return status(HookState::Broken, file, Some(problem));
        }
        let note = match hooks.is_trusted {
            true if agent == Agent::Opencode && !self.is_system => {
                opencode::caveat(&self.settings_path(agent))
            }
            true => agent.spec().caveat.filter(|_| hooks.attaches),
            false => {
                Some("Codex skips it until you trust it: start `codex`, and review it in `/hooks`")
            }
        };
        HookStatus {
            enabled: hooks.attaches && hooks.is_trusted,
            ..status(HookState::Installed, file, note.map(Into::into))
        }
    }

    /// True only if the settings can be read, and lack the start-up hook.
    pub(crate) fn is_disabled(&self, agent: Agent) -> bool {
        let path = self.settings_path(agent);
        match agent.has_json_hooks() {
            true => SettingsFile::read(path)
                .is_ok_and(|it| !entries::has_any(&it, agent, HookRole::Attach)),
            false => !path.exists(),
        }
    }

    fn installed_hooks(&self, agent: Agent) -> Result<Option<InstalledHooks>, Failure> {
        let path = self.settings_path(agent);
        let text = settings::read_text(&path)?;
        if !agent.has_json_hooks() {
            return Ok(text
                .as_deref()
                .and_then(opencode::program)
                .map(|it| InstalledHooks {
                    programs: vec![it],
                    attaches: true,
                    obstacle: self.is_system.then(opencode::system_obstacle).flatten(),
                    is_trusted: true,
                }));
        }
        let settings = SettingsFile::parse(path, text)?;
        let [explain, attach] = HookRole::ALL.map(|it| entries::installed(&settings, agent, it));
        Ok(explain.map(|explain| {
            let all = || explain.iter().chain(attach.iter().flatten());
            let needs_trust = agent == Agent::Codex && !self.is_system;
            InstalledHooks {
                programs: all().map(|(_, entry)| entry.program.clone()).collect(),
                attaches: attach.is_some(),
                obstacle: why_inactive(agent, &settings),
                is_trusted: !needs_trust
                    || all().all(|(event, it)| codex_trust::is_trusted(&settings.path, event, it)),
            }
        }))
    }
}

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
