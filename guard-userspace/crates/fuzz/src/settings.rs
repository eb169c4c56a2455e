//! An agent's settings file: adding the hook leaves valid JSON, adding it again changes nothing,
//! and removing it loses nothing else. The same bytes serve as a hook's input.

use guard_agents::{
    Agent,
    entries::{self, HookRole},
    protocol::HookInput,
    settings::SettingsFile,
};
use serde_json::Value;

const COMMAND: &str = "/usr/bin/readguard hook || true";

pub fn run(input: &[u8]) -> bool {
    if let Some(hook) = HookInput::parse(input) {
        serde_json::from_str::<Value>(&hook.reply(Some("context"), None)).unwrap();
    }
    let Ok(text) = str::from_utf8(input) else {
        return false;
    };
    Agent::all()
        .filter_map(|it| add_and_remove(text, it))
        .count()
        > 0
}

fn add_and_remove(text: &str, agent: Agent) -> Option<()> {
    let parse = |text: String| SettingsFile::parse("settings.json".into(), Some(text));
    let settings = parse(text.into()).ok()?;
    let before = apart_from_hooks(&settings);
    entries::add(&settings, agent, HookRole::Explain, COMMAND).ok()?;

    let installed = parse(settings.text()).unwrap();
    entries::add(&installed, agent, HookRole::Explain, COMMAND).unwrap();
    assert!(!installed.is_changed());

    entries::remove(&installed, agent, HookRole::Explain);
    let removed = parse(installed.text()).unwrap();
    assert!(text.contains("readguard") || text.contains('\\') || !removed.text().contains(COMMAND));
    assert_eq!(apart_from_hooks(&removed), before);
    Some(())
}

/// Every setting but those that installing may add.
fn apart_from_hooks(settings: &SettingsFile) -> Vec<(String, Value)> {
    let Some(Value::Object(all)) = settings.root.to_serde_value() else {
        return Vec::new();
    };
    (all.into_iter()
        .filter(|it| it.0 != "hooks" && it.0 != "version"))
    .collect()
}
