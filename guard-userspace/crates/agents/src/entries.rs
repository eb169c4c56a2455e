//! Finds, adds and removes readguard's entries in the `hooks` of an agent's settings.

use std::path::{Path, PathBuf};

use guard_error::Failure;
use jsonc_parser::{
    cst::{CstArray, CstNode, CstObject, CstObjectProp},
    json,
};

use crate::{
    agent::{Agent, HookFormat},
    settings::SettingsFile,
};

#[derive(Clone, Copy, PartialEq)]
pub enum HookRole {
    /// After each tool call, tells of refusals.
    Explain,
    /// At start-up, attaches a watcher to the agent.
    Attach,
}

impl HookRole {
    pub const ALL: [Self; 2] = [Self::Explain, Self::Attach];

    fn events(self, agent: Agent) -> &'static [&'static str] {
        match self {
            Self::Explain => agent.spec().events,
            Self::Attach => agent.spec().start_events,
        }
    }
}

/// One hook that runs `readguard hook`.
pub struct HookEntry {
    pub program: PathBuf,
    /// Whether the command does nothing else. One that does more was written by the user, and is left alone.
    pub is_plain: bool,
    /// The item of the event's list that holds the hook, or is it.
    pub(crate) group: CstObject,
    pub(crate) object: CstObject,
    command: CstObjectProp,
}

impl HookEntry {
    /// Whether it runs for every tool, or at every kind of start.
    fn is_unconditional(&self) -> bool {
        let matcher = self.group.get("matcher");
        let matcher = matcher.and_then(|it| it.to_serde_value());
        matcher.is_none_or(|it| ["", "*", ".*"].iter().any(|all| it == *all))
    }

    fn parse(group: CstObject, object: CstObject) -> Option<Self> {
        let command = object.get("command").or_else(|| object.get("bash"))?;
        let line = command.value()?.as_string_lit()?.decoded_value().ok()?;
        let words = shlex::split(&line)?;
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let [program, verb, ref rest @ ..] = words[..] else {
            return None;
        };
        let name = Path::new(program).file_name()?.to_str()?;
        (name.starts_with("readguard") && verb == "hook").then(|| Self {
            program: program.into(),
            is_plain: matches!(
                rest.strip_suffix(&["||", "true"]).unwrap_or(rest),
                [] | ["--state-dir", _]
                    | ["attach", _, "--from", _]
                    | ["attach", _, "--from", _, "--state-dir", _]
            ),
            group,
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
fn for_event(settings: &SettingsFile, event: &str) -> Vec<HookEntry> {
    let listed = objects(settings.hooks().and_then(|it| it.array_value(event)));
    let hooks_in = |group: CstObject| {
        let all = objects(group.array_value("hooks")).chain([group.clone()]);
        all.filter_map(move |it| HookEntry::parse(group.clone(), it))
    };
    listed.flat_map(hooks_in).collect()
}

/// The hook for each of the role's events. `None` if any lacks one.
pub fn installed(
    settings: &SettingsFile,
    agent: Agent,
    role: HookRole,
) -> Option<Vec<(&'static str, HookEntry)>> {
    let find = |&event| {
        Some((
            event,
            for_event(settings, event)
                .into_iter()
                .find(HookEntry::is_unconditional)?,
        ))
    };
    role.events(agent).iter().map(find).collect()
}

pub fn has_any(settings: &SettingsFile, agent: Agent, role: HookRole) -> bool {
    (role.events(agent).iter()).any(|event| !for_event(settings, event).is_empty())
}

/// Adds the hook for each event that lacks it, and brings the command of the others up to date.
pub fn add(
    settings: &SettingsFile,
    agent: Agent,
    role: HookRole,
    command: &str,
) -> Result<(), Failure> {
    let malformed = |what: &str| settings.invalid(format_args!("{what}, or is given twice"));
    let root = (settings.root.object_value_or_create())
        .ok_or_else(|| settings.invalid("it holds no JSON object"))?;
    let spec = agent.spec();
    if spec.format == HookFormat::Copilot && root.get("version").is_none() {
        root.append("version", 1.into());
    }
    let hooks = (root.object_value_or_create("hooks"))
        .filter(|_| has_one(&root, "hooks"))
        .ok_or_else(|| malformed("`hooks` is not an object"))?;
    for event in role.events(agent) {
        let list = (hooks.array_value_or_create(event))
            .filter(|_| has_one(&hooks, event))
            .ok_or_else(|| malformed(&format!("`{event}` is not a list")))?;
        let present = for_event(settings, event);
        for entry in present.iter().filter(|it| it.is_plain) {
            entry.command.set_value(command.into());
        }
        if !present.iter().any(HookEntry::is_unconditional) {
            let timeout = spec.timeout;
            let hooks = json!([{"type": "command", "command": command, "timeout": timeout}]);
            list.append(match role {
                _ if spec.format == HookFormat::Copilot => {
                    json!({"type": "command", "bash": command, "timeoutSec": timeout})
                }
                HookRole::Explain => json!({"matcher": "*", "hooks": hooks}),
                HookRole::Attach => json!({"hooks": hooks}),
            });
        }
    }
    Ok(())
}

/// If a key is given twice, the agent uses the last, but an edit would go to the first.
fn has_one(object: &CstObject, key: &str) -> bool {
    let names = (object.properties().into_iter()).filter_map(|it| it.decoded_name());
    names.filter(|name| name == key).count() == 1
}

/// Removes our hooks, and each list or object that held nothing else. Returns false if a command
/// that the user wrote is left.
pub fn remove(settings: &SettingsFile, agent: Agent, role: HookRole) -> bool {
    let all = role
        .events(agent)
        .iter()
        .flat_map(|event| for_event(settings, event));
    let (plain, others): (Vec<_>, Vec<_>) = all.partition(|it| it.is_plain);
    for entry in plain {
        let mut node = CstNode::from(entry.object);
        while let Some(container) = container_to_remove(&node) {
            node = container;
        }
        node.remove();
    }
    others.is_empty()
}

/// The property or group around `node`, if removing `node` would leave that empty.
fn container_to_remove(node: &CstNode) -> Option<CstNode> {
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
