//! Our entries among an agent's hooks.

use std::path::{Path, PathBuf};

use guard_error::Failure;
use jsonc_parser::{
    cst::{CstArray, CstNode, CstObject, CstObjectProp},
    json,
};

use crate::{Agent, settings::SettingsFile};

const TIMEOUT_SECONDS: u32 = 5;

/// One hook that runs `readguard hook`.
pub struct Entry {
    pub program: PathBuf,
    /// Whether its command does nothing else. Any other is the user's to edit.
    pub is_plain: bool,
    object: CstObject,
    command: CstObjectProp,
}

impl Entry {
    /// Whether it runs after every tool.
    pub fn is_for_all_tools(&self) -> bool {
        let group = self
            .object
            .ancestors()
            .find_map(|it| it.as_object()?.get("matcher"));
        let matcher = group.and_then(|it| it.to_serde_value());
        matcher.is_none_or(|it| ["", "*", ".*"].iter().any(|all| it == *all))
    }

    fn parse(object: CstObject) -> Option<Self> {
        let command = object.get("command").or_else(|| object.get("bash"))?;
        let line = command.value()?.as_string_lit()?.decoded_value().ok()?;
        let words = shlex::split(&line)?;
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let [program, verb, ref rest @ ..] = words[..] else {
            return None;
        };
        let is_ours = Path::new(program)
            .file_name()?
            .to_str()?
            .starts_with("readguard")
            && verb == "hook";
        is_ours.then(|| Self {
            program: program.into(),
            is_plain: matches!(
                rest.strip_suffix(&["||", "true"]).unwrap_or(rest),
                [] | ["--state-dir", _]
            ),
            object,
            command,
        })
    }
}

fn objects(array: Option<CstArray>) -> impl Iterator<Item = CstObject> {
    let elements = array.into_iter().flat_map(|it| it.elements());
    elements.filter_map(|it| it.as_object())
}

/// Copilot CLI lists hooks right under the event, and the others in groups.
pub fn under(settings: &SettingsFile, event: &str) -> Vec<Entry> {
    let hooks = settings
        .root
        .object_value()
        .and_then(|it| it.object_value("hooks"));
    let listed = objects(hooks.and_then(|it| it.array_value(event)));
    let all = listed.flat_map(|it| objects(it.array_value("hooks")).chain([it]));
    all.filter_map(Entry::parse).collect()
}

/// Adds the hook for each event that lacks it, and brings the command of the others up to date.
pub fn add(settings: &SettingsFile, agent: Agent, command: &str) -> Result<(), Failure> {
    let misshapen = |what: &str| settings.invalid(format_args!("{what}, or is given twice"));
    let root = (settings.root.object_value_or_create())
        .ok_or_else(|| settings.invalid("it holds no JSON object"))?;
    if agent == Agent::Copilot && root.get("version").is_none() {
        root.append("version", 1.into());
    }
    let hooks = (root.object_value_or_create("hooks"))
        .filter(|_| has_one(&root, "hooks"))
        .ok_or_else(|| misshapen("`hooks` is not an object"))?;
    for event in agent.events() {
        let list = (hooks.array_value_or_create(event))
            .filter(|_| has_one(&hooks, event))
            .ok_or_else(|| misshapen(&format!("`{event}` is not a list")))?;
        let present = under(settings, event);
        present
            .iter()
            .filter(|it| it.is_plain)
            .for_each(|it| it.command.set_value(command.into()));
        if !present.iter().any(Entry::is_for_all_tools) {
            let timeout = TIMEOUT_SECONDS * if agent == Agent::Gemini { 1000 } else { 1 };
            list.append(match agent {
                Agent::Copilot => json!({"type": "command", "bash": command, "timeoutSec": timeout}),
                _ => json!({"matcher": "*", "hooks": [{"type": "command", "command": command, "timeout": timeout}]}),
            });
        }
    }
    Ok(())
}

/// Of two, the agent would heed the last, and we the first.
fn has_one(object: &CstObject, key: &str) -> bool {
    let names = object
        .properties()
        .into_iter()
        .filter_map(|it| it.decoded_name());
    names.filter(|name| name == key).count() == 1
}

/// Removes our hooks, and each list or object that held nothing else. Says whether all could go.
pub fn remove(settings: &SettingsFile, agent: Agent) -> bool {
    let all = agent
        .events()
        .iter()
        .flat_map(|event| under(settings, event));
    let (plain, others): (Vec<_>, Vec<_>) = all.partition(|it| it.is_plain);
    for entry in plain {
        let mut doomed = CstNode::from(entry.object);
        while let Some(holder) = emptied_holder(&doomed) {
            doomed = holder;
        }
        doomed.remove();
    }
    others.is_empty()
}

/// What to remove instead of `node`, if that is all that it has.
fn emptied_holder(node: &CstNode) -> Option<CstNode> {
    let parent = node.parent()?;
    let has_comments = parent.children().iter().any(CstNode::is_comment);
    if has_comments || parent.children_exclude_trivia_and_tokens().len() > 1 {
        return None;
    }
    let property = parent.parent()?.as_object_prop()?;
    // A group's `matcher` means nothing without its hooks.
    let group = property
        .parent()
        .filter(|it| it.parent().is_some_and(|list| list.is_array()));
    Some(group.map_or_else(|| property.into(), Into::into))
}
