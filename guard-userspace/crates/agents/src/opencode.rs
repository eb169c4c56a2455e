//! opencode has no hook settings, so it gets a plugin that runs the same two commands.

use std::path::{Path, PathBuf};

use guard_error::Failure;

use crate::{Agent, command::HookCommand, entries::HookRole, settings};

const TEMPLATE: &str = include_str!("opencode.js");
const PLACEHOLDER: &str = "const COMMANDS = {};";
const DEFINITION: &str = "const COMMANDS = ";

/// `existing` is the text of the file that it would replace.
pub fn plugin(
    path: &Path,
    existing: Option<&str>,
    command: &HookCommand,
) -> Result<String, Failure> {
    if existing.is_some_and(|it| !is_our_plugin(it)) {
        return Err(settings::invalid(
            path,
            "readguard did not write it; move it away",
        ));
    }
    let [explain, attach] = HookRole::ALL.map(|role| command.words(Agent::Opencode, role));
    let commands = serde_json::json!({ "explain": explain, "attach": attach });
    Ok(TEMPLATE.replace(PLACEHOLDER, &format!("{DEFINITION}{commands};")))
}

pub fn is_our_plugin(text: &str) -> bool {
    text.lines().next() == TEMPLATE.lines().next()
}

/// The `readguard` that a plugin runs.
pub fn program(text: &str) -> Option<PathBuf> {
    let line = text.lines().find_map(|it| it.strip_prefix(DEFINITION))?;
    let commands: serde_json::Value = serde_json::from_str(line.strip_suffix(';')?).ok()?;
    Some(commands["attach"][0].as_str()?.into())
}

/// opencode 1 installs its own plugin library once, beside the `plugins` directory.
pub fn caveat(plugin: &Path) -> Option<&'static str> {
    let has_library = plugin.parent()?.with_file_name("node_modules").exists();
    (!has_library).then_some(
        "with any plugin, opencode 1 waits at its start for an npm install, which takes over a minute until it has once been online",
    )
}

/// Version 2 installs the program `opencode2` as well.
pub fn system_obstacle() -> Option<String> {
    which::which("opencode2").is_err().then(|| {
        "opencode 1 loads no plugin from /etc, so each user must run `readguard enable opencode`".into()
    })
}
