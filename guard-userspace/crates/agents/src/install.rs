//! `hook install` and `hook uninstall`: only the hook that explains refusals.

use std::path::Path;

use anyhow::{Result, ensure};
use guard_error::Failure;

use crate::{
    Agent, SettingsScope,
    change::FileChange,
    command::HookCommand,
    entries::{self, HookRole},
    settings::SettingsFile,
};

impl SettingsScope {
    /// Installs for the `named` agents, or else for those on this machine. Nothing is written unless
    /// every file can be used.
    pub fn install(
        &self,
        named: &[Agent],
        state_dir: &Path,
        mut print: impl FnMut(String),
    ) -> Result<()> {
        ensure!(
            named.iter().all(|it| it.has_json_hooks()),
            Failure::new(
                "hook.no-agent",
                "opencode has a plugin in place of hooks",
                "run `readguard enable opencode`"
            )
        );
        let agents = self.named_or_installed(named, with_json_hooks(), "hook install")?;
        let (command, mut changes) = (HookCommand::new(state_dir, self.is_system)?, Vec::new());
        for &agent in &agents {
            let settings = SettingsFile::read(self.settings_path(agent))?;
            let line = command.line(agent, HookRole::Explain)?;
            entries::add(&settings, agent, HookRole::Explain, &line)?;
            changes.push(settings.change());
        }
        FileChange::apply_all(&changes, self.is_system)?;
        for (agent, change) in agents.into_iter().zip(changes) {
            let (name, file) = (agent.program(), change.path.display());
            print(match change.is_needed() {
                true => format!("{name}: wrote the hook to {file}"),
                false => format!("{name}: the hook is already in {file}"),
            });
            (self.status(agent).note.into_iter()).for_each(|note| print(format!("  {note}")));
        }
        Ok(())
    }

    pub fn uninstall(&self, named: &[Agent], mut print: impl FnMut(String)) -> Result<()> {
        let (mut changes, mut is_left) = (Vec::new(), false);
        for agent in with_json_hooks().filter(|it| named.is_empty() || named.contains(it)) {
            let settings = SettingsFile::read(self.settings_path(agent))?;
            let (name, file) = (agent.program(), settings.path.display());
            if !entries::remove(&settings, agent, HookRole::Explain) {
                is_left = true;
                print(format!(
                    "{name}: a command of your own in {file} runs the hook, and was left"
                ));
            }
            if entries::installed(&settings, agent, HookRole::Attach).is_some() {
                print(format!(
                    "{name}: it is still guarded; `readguard disable` ends that"
                ));
            }
            changes.extend(settings.is_changed().then(|| (agent, settings.change())));
        }
        if changes.is_empty() && !is_left {
            print("the hook is not installed".into());
        }
        FileChange::apply_all(changes.iter().map(|it| &it.1), self.is_system)?;
        for (agent, change) in changes {
            let (name, file) = (agent.program(), change.path.display());
            print(format!("{name}: removed the hook from {file}"));
        }
        Ok(())
    }
}

fn with_json_hooks() -> impl Iterator<Item = Agent> {
    Agent::all().filter(|it| it.has_json_hooks())
}
