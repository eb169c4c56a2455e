//! `enable` and `disable` on real-world settings.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::{
    hook::{CLAUDE, GEMINI, at_home, parsed, text},
    support::ScratchDir,
};

const ALL: &str = "enable claude codex gemini copilot opencode";

/// Every file and directory, with the files' contents.
fn snapshot(dir: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let paths = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .map(|it| it.unwrap().path());
    let with_contents = |path: PathBuf| {
        snapshot(&path)
            .into_iter()
            .chain([(path.clone(), fs::read(path).ok())])
    };
    paths.flat_map(with_contents).collect()
}

fn is_enabled(home: &ScratchDir, name: &str) -> bool {
    let doctor = at_home(home, "doctor --engine=watch --output=json").stdout;
    let doctor: Value = serde_json::from_str(&doctor).unwrap();
    let agents = doctor["agents"].as_array().unwrap();
    agents
        .iter()
        .any(|it| it["agent"] == name && it["enabled"] == true)
}

#[test]
fn disable_leaves_the_home_as_it_was() {
    for original in [
        "",
        "{}",
        "{ \"hooks\": {} }\n",
        "{\"hooks\":{\"SessionStart\":[],\"AfterTool\":[ ]},\"env\":{\"KEY\":\"secret\"}}",
        "\u{feff}// mine\r\n{\r\n\t\"theme\": \"dark\", // this\r\n}\r\n",
    ] {
        let home = ScratchDir::new().with(GEMINI, original);
        let before = snapshot(&home.path(""));
        at_home(&home, ALL).clean();
        let enabled = snapshot(&home.path(""));
        assert!(text(&home, GEMINI).contains("hook attach gemini"));
        assert!(!text(&home, ".local/state/readguard/enabled.json").contains("secret"));
        at_home(&home, ALL).clean();
        assert_eq!(snapshot(&home.path("")), enabled);
        at_home(&home, "disable codex").clean();
        at_home(&home, "disable").clean();
        assert_eq!(snapshot(&home.path("")), before, "{original:?}");
    }
}

#[test]
fn what_changes_meanwhile_is_kept() {
    for had_hook in [false, true] {
        let home = ScratchDir::new().with(CLAUDE, "{}");
        if had_hook {
            at_home(&home, "hook install").clean();
        }
        let mut expected = parsed(&home, CLAUDE);
        at_home(&home, "enable").clean();
        let mut edited = parsed(&home, CLAUDE);
        (edited["model"], expected["model"]) = (json!("m"), json!("m"));
        fs::write(home.path(CLAUDE), edited.to_string()).unwrap();
        at_home(&home, "disable").clean();
        assert_eq!(parsed(&home, CLAUDE), expected);
    }
}

#[test]
fn only_an_agent_that_will_run_the_hook_is_called_enabled() {
    let home = ScratchDir::new().with(GEMINI, r#"{"hooksConfig": {"enabled": false}}"#);
    let printed = at_home(&home, ALL).clean();
    for (name, expected) in [
        ("claude", true),
        ("codex", false),
        ("gemini", false),
        ("opencode", true),
    ] {
        assert_eq!(is_enabled(&home, name), expected, "{name}");
        assert_eq!(
            printed.contains(&format!("{name}: NOT GUARDED")),
            !expected,
            "{printed}"
        );
    }
    at_home(&home, "disable").clean();
    at_home(&home, "hook install claude").clean();
    assert!(!is_enabled(&home, "claude"));
}

#[test]
fn a_file_that_cannot_be_used_changes_nothing() {
    for (name, contents, code) in [
        (GEMINI, "{\"a\": ", "hook.invalid-settings"),
        (
            ".config/opencode/plugins/readguard.js",
            "// mine",
            "hook.invalid-settings",
        ),
        (".local/state", "a file is in the way", "hook.cannot-write"),
    ] {
        let home = ScratchDir::new().with(CLAUDE, "{}").with(name, contents);
        let before = snapshot(&home.path(""));
        at_home(&home, ALL).assert_refused(code);
        at_home(&home, "disable").clean();
        assert_eq!(snapshot(&home.path("")), before, "{name}");
    }
}

#[test]
fn a_link_stays_and_a_moved_directory_is_found_again() {
    let home = ScratchDir::new()
        .with("work/keep", "")
        .with(".claude/keep", "");
    symlink("../work/linked.json", home.path(CLAUDE)).unwrap();
    let before = snapshot(&home.path(""));
    at_home(&home, "enable claude").clean();
    let mut moved = home.command("enable claude");
    moved
        .env_clear()
        .env("HOME", home.path(""))
        .env("CLAUDE_CONFIG_DIR", home.path("work"));
    assert!(moved.output().unwrap().status.success() && home.path("work/settings.json").exists());
    at_home(&home, "disable").clean();
    assert_eq!(snapshot(&home.path("")), before);
}

#[test]
fn the_plugin_hooks_the_same_events() {
    let events = |settings: Value| {
        let names = settings["hooks"].as_object().unwrap().keys();
        BTreeSet::from_iter(names.cloned())
    };
    let plugin = include_str!("../../../packaging/claude-plugin/hooks/hooks.json");
    let home = ScratchDir::new();
    at_home(&home, "enable claude").clean();
    assert_eq!(
        events(serde_json::from_str(plugin).unwrap()),
        events(parsed(&home, CLAUDE))
    );
}
