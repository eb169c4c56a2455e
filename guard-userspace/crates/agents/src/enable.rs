//! `enable` and `disable`: the hook that explains refusals, and the one that attaches at start-up.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;
use guard_error::Failure;

use crate::{
    Agent, SettingsScope,
    change::FileChange,
    command::HookCommand,
    entries::{self, HookRole},
    opencode,
    settings::{self, SettingsFile},
    undo::{Undo, UndoRecord},
};

impl SettingsScope {
    /// Enables the `named` agents, or else those on this machine. Nothing is written unless every
    /// file can be used.
    pub fn enable(
        &self,
        named: &[Agent],
        state_dir: &Path,
        mut print: impl FnMut(String),
    ) -> Result<()> {
        let agents = self.named_or_installed(named, Agent::all(), "enable")?;
        let command = HookCommand::new(state_dir, self.is_system)?;
        let (mut record, mut record_change) = UndoRecord::read(self.undo_path()?);
        let mut changes = Vec::new();
        for &agent in &agents {
            let path = self.settings_path(agent);
            let before = settings::read_text(&path)?;
            let original = without_hooks(agent, &path, before.clone(), record.files.get(&path))?;
            let after = with_hooks(agent, &path, before.as_deref(), &command)?;
            let had_hook = has_explaining_hook(agent, &path, original.as_deref());
            let undo = Undo::new(agent, original.as_deref(), &after, had_hook);
            record.files.insert(path.clone(), undo);
            changes.push(FileChange {
                path,
                before,
                after: Some(after),
            });
        }
        (changes.iter().chain([&record_change])).for_each(|it| record.note_missing_dirs(it));
        record_change.after = record.text();
        FileChange::apply_all(changes.iter().chain([&record_change]), self.is_system)?;
        for (agent, change) in agents.into_iter().zip(changes) {
            let (name, file, status) = (agent.program(), change.path.display(), self.status(agent));
            print(match status.enabled {
                true => format!("{name}: enabled, in {file}"),
                false => format!("{name}: NOT GUARDED YET, though the hooks are in {file}"),
            });
            status
                .note
                .into_iter()
                .for_each(|note| print(format!("  {note}")));
        }
        Ok(())
    }

    /// Also covers the files that were enabled with the agents' directories elsewhere. Returns all
    /// the files that now have no hook.
    pub fn disable(&self, agents: &[Agent], mut print: impl FnMut(String)) -> Result<Vec<PathBuf>> {
        let (mut record, mut record_change) = UndoRecord::read(self.undo_path()?);
        let mut files = BTreeMap::from_iter(agents.iter().map(|&it| (self.settings_path(it), it)));
        let recorded = record
            .files
            .iter()
            .map(|(path, undo)| (path.clone(), undo.agent));
        files.extend(recorded.filter(|it| agents.contains(&it.1)));
        let mut changes = Vec::new();
        for (path, agent) in files.clone() {
            let undo = record.files.remove(&path);
            let before = match settings::read_text(&path) {
                Err(_) if undo.is_none() => continue,
                before => before?,
            };
            let after = without_hooks(agent, &path, before.clone(), undo.as_ref())?;
            changes.push((
                agent,
                FileChange {
                    path,
                    before,
                    after,
                },
            ));
        }
        changes.retain(|(_, change)| change.is_needed());
        record_change.after = record.text();
        FileChange::apply_all(
            changes.iter().map(|it| &it.1).chain([&record_change]),
            self.is_system,
        )?;
        record.remove_new_dirs();
        if changes.is_empty() {
            print("no agent was enabled".into());
        }
        for (agent, change) in changes {
            print(format!(
                "{}: disabled, in {}",
                agent.program(),
                change.path.display()
            ));
        }
        Ok(files.into_keys().collect())
    }
}

fn with_hooks(
    agent: Agent,
    path: &Path,
    text: Option<&str>,
    command: &HookCommand,
) -> Result<String> {
    if !agent.has_json_hooks() {
        return Ok(opencode::plugin(path, text, command)?);
    }
    let settings = SettingsFile::parse(path.into(), text.map(Into::into))?;
    for role in HookRole::ALL {
        entries::add(&settings, agent, role, &command.line(agent, role)?)?;
    }
    Ok(settings.text())
}

/// The file as it would be had `enable` never run. `None` if there would be no file.
fn without_hooks(
    agent: Agent,
    path: &Path,
    text: Option<String>,
    undo: Option<&Undo>,
) -> Result<Option<String>, Failure> {
    let Some(text) = text else {
        return Ok(None);
    };
    if !agent.has_json_hooks() {
        return Ok(Some(text).filter(|it| !opencode::is_our_plugin(it)));
    }
    let was_missing = undo.is_some_and(|it| it.was_missing);
    if let Some(original) = undo.and_then(|it| it.revert(&text)) {
        return Ok(Some(original).filter(|_| !was_missing));
    }
    let settings = match SettingsFile::parse(path.into(), Some(text.clone())) {
        Ok(settings) if undo.is_some() || entries::has_any(&settings, agent, HookRole::Attach) => {
            settings
        }
        Err(failure) if undo.is_some() => return Err(failure),
        // The broken settings of an agent that was never enabled must not hold up the others.
        _ => return Ok(Some(text)),
    };
    entries::remove(&settings, agent, HookRole::Attach);
    if undo.is_none_or(|it| !it.had_hook) {
        entries::remove(&settings, agent, HookRole::Explain);
    }
    let is_empty = settings
        .root
        .object_value()
        .is_some_and(|it| it.properties().is_empty());
    let is_only_ours = was_missing && is_empty && !settings.text().contains('/');
    Ok(settings.change().after.filter(|_| !is_only_ours))
}

fn has_explaining_hook(agent: Agent, path: &Path, text: Option<&str>) -> bool {
    SettingsFile::parse(path.into(), text.map(Into::into))
        .is_ok_and(|it| entries::installed(&it, agent, HookRole::Explain).is_some())
}
