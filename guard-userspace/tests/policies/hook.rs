//! `hook install` and `hook uninstall` on real-world settings, and the agent hook's silence with no guard.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    process::Command,
};

use serde_json::{Value, json};

use crate::support::{CommandResult, ScratchDir};

pub const CLAUDE: &str = ".claude/settings.json";
pub const GEMINI: &str = ".gemini/settings.json";
const COPILOT: &str = ".copilot/hooks/readguard.json";

/// Runs with `home` as `HOME` and an empty environment, so that no real settings are touched.
pub fn at_home(home: &ScratchDir, args: &str) -> CommandResult {
    let mut command = home.command(args);
    command
        .env_clear()
        .env("HOME", home.path(""))
        .env("PATH", home.path("bin"));
    command.output().unwrap().into()
}

pub fn text(home: &ScratchDir, name: &str) -> String {
    fs::read_to_string(home.path(name)).unwrap()
}

pub fn parsed(home: &ScratchDir, name: &str) -> Value {
    serde_json::from_str(&text(home, name)).unwrap()
}

#[test]
fn a_setting_called_matcher_does_not_hide_the_hook() {
    let home = ScratchDir::new().with(CLAUDE, r#"{"matcher": "Edit"}"#);
    at_home(&home, "hook install claude").clean();
    assert!(
        at_home(&home, "hook install claude")
            .clean()
            .contains("already")
    );
}

#[test]
fn each_agent_gets_the_form_that_it_reads() {
    let home = ScratchDir::new();
    at_home(&home, "hook install").assert_refused("hook.no-agent");
    let output = at_home(&home, "hook install claude codex gemini copilot").clean();
    assert!(
        output.contains("/hooks"),
        "Codex must be told to trust it: {output}"
    );

    let command = format!("{} hook || true", env!("CARGO_BIN_EXE_readguard"));
    let group = |timeout| json!([{"matcher": "*", "hooks": [{"type": "command", "command": command, "timeout": timeout}]}]);
    let flat = json!([{"type": "command", "bash": command, "timeoutSec": 5}]);
    for (name, expected) in [
        (
            CLAUDE,
            json!({"hooks": {"PostToolUse": group(5), "PostToolUseFailure": group(5)}}),
        ),
        (
            ".codex/hooks.json",
            json!({"hooks": {"PostToolUse": group(5)}}),
        ),
        (GEMINI, json!({"hooks": {"AfterTool": group(5000)}})),
        (
            COPILOT,
            json!({"version": 1, "hooks": {"postToolUse": flat, "postToolUseFailure": flat}}),
        ),
    ] {
        assert_eq!(parsed(&home, name), expected, "{name}");
    }
    at_home(&home, "hook uninstall").clean();
    assert_eq!(parsed(&home, CLAUDE), json!({}));
    assert!(!home.path(COPILOT).exists());
}

#[test]
fn all_else_stays_as_it_was() {
    let other = r#"{ "matcher": "Edit", "hooks": [{ "type": "command", "command": "fmt" }] }"#;
    for original in [
        "{\n  \"z\": 1.50,\n  \"a\": \"\\u00e9\"\n}\n".to_owned(),
        "\u{feff}// mine\r\n{\r\n\t/* why */\r\n\t\"theme\": \"dark\", // this\r\n}\r\n".to_owned(),
        format!(
            "{{\n    \"hooks\": {{\n        \"AfterTool\": [\n            {other}\n        ]\n    }}\n}}"
        ),
        format!("{{\n  \"hooks\": {{\n    \"BeforeTool\": [{other}]\n  }}\n}}\n"),
    ] {
        let home = ScratchDir::new().with(GEMINI, &original);
        assert!(
            at_home(&home, "hook install")
                .clean()
                .starts_with("gemini: wrote")
        );
        let installed = text(&home, GEMINI);
        assert_eq!(
            installed.matches("readguard hook").count(),
            1,
            "{installed}"
        );
        assert!(at_home(&home, "hook install").clean().contains("already"));
        assert_eq!(text(&home, GEMINI), installed);
        for _ in 0..2 {
            at_home(&home, "hook uninstall").clean();
            assert_eq!(text(&home, GEMINI), original);
        }
    }
}

#[test]
fn a_link_and_a_mode_are_kept() {
    let home = ScratchDir::new()
        .with("dotfiles/claude.json", "")
        .with(".claude/x", "");
    fs::set_permissions(
        home.path("dotfiles/claude.json"),
        Permissions::from_mode(0o640),
    )
    .unwrap();
    symlink("../dotfiles/claude.json", home.path(CLAUDE)).unwrap();
    at_home(&home, "hook install").clean();
    assert!(home.path(CLAUDE).is_symlink());
    assert!(parsed(&home, "dotfiles/claude.json")["hooks"].is_object());
    assert_eq!(
        home.path(CLAUDE).metadata().unwrap().permissions().mode() & 0o777,
        0o640
    );
}

#[test]
fn a_hook_in_a_shared_group_is_updated_and_removed_alone() {
    let hooks = |commands: &[&str]| {
        let hooks: Vec<_> = commands
            .iter()
            .map(|it| json!({"type": "command", "command": it}))
            .collect();
        json!({"hooks": {"AfterTool": [{"matcher": "*", "hooks": hooks}]}})
    };
    let others = ["fmt", "echo readguard hook"];
    let home = ScratchDir::new().with(
        GEMINI,
        hooks(&[others[0], "/gone/readguard hook", others[1]]).to_string(),
    );
    at_home(&home, "hook install").clean();
    let own = format!("{} hook || true", env!("CARGO_BIN_EXE_readguard"));
    assert_eq!(parsed(&home, GEMINI), hooks(&[others[0], &own, others[1]]));
    at_home(&home, "hook uninstall gemini").clean();
    assert_eq!(parsed(&home, GEMINI), hooks(&others));
}

#[test]
fn settings_that_cannot_be_used_change_nothing() {
    for broken in [
        &b"{\n  \"a\": 1\n  \"b\": 2\n}"[..],
        b"{\"a\": ",
        b"[]",
        b"{\"hooks\": []}",
        b"{\"hooks\": {\"AfterTool\": {}}}",
        b"{\"hooks\": {}, \"hooks\": {}}",
        b"\xff\xfe{\0}\0",
        &[b'['; 100_000],
    ] {
        let home = ScratchDir::new().with(GEMINI, broken).with(CLAUDE, "{}");
        let outcome = at_home(&home, "hook install");
        outcome.assert_refused("hook.invalid-settings");
        assert!(outcome.stderr.contains(GEMINI));
        assert_eq!(fs::read(home.path(GEMINI)).unwrap(), broken);
        assert_eq!(text(&home, CLAUDE), "{}");
    }
}

#[test]
fn an_agent_is_never_given_an_error() {
    let dir = ScratchDir::new().with("file", "");
    let large =
        json!({"hook_event_name": "PostToolUse", "tool_response": "x".repeat(1 << 20)}).to_string();
    // A readguard that these tests run under may have something to tell.
    dir.feed("hook", large.as_bytes()).clean();
    for args in [
        "hook",
        "hook --state-dir file",
        "hook --no-such-flag",
        "hook extra",
        "hook --state-dir",
    ] {
        for message in [&b""[..], b"[1]", b"\xff{", large.as_bytes()] {
            let mut hook = dir.command(args).spawn().unwrap();
            std::io::Write::write_all(&mut hook.stdin.take().unwrap(), message)
                .expect("it reads all of stdin");
            assert_eq!(
                CommandResult::from(hook.wait_with_output().unwrap()).clean(),
                ""
            );
        }
    }
}

#[test]
fn the_hook_times_out_on_input_that_never_ends() {
    let mut hook = ScratchDir::new()
        .command("hook")
        .current_dir("/")
        .spawn()
        .unwrap();
    let _open = hook.stdin.take();
    assert_eq!(
        CommandResult::from(hook.wait_with_output().unwrap()).clean(),
        ""
    );
}

#[test]
fn the_installed_command_succeeds_after_the_program_is_removed() {
    let home = ScratchDir::new().with("my bin/x", "");
    let program = home.path("my bin/readguard");
    // Written by another process, so that no thread here holds it open.
    let copied = Command::new("cp")
        .arg(env!("CARGO_BIN_EXE_readguard"))
        .arg(&program)
        .status();
    assert!(copied.unwrap().success());
    let mut install = Command::new(&program);
    install
        .args(["hook", "install", "gemini"])
        .env_clear()
        .env("HOME", home.path(""));
    assert!(install.output().unwrap().status.success());
    let settings = parsed(&home, GEMINI);
    let line = settings["hooks"]["AfterTool"][0]["hooks"][0]["command"]
        .as_str()
        .unwrap();
    let run = || CommandResult::from(Command::new("sh").args(["-c", line]).output().unwrap());
    run().clean();
    fs::remove_file(program).unwrap();
    assert_eq!(run().status, Some(0));
}

#[test]
fn a_command_of_the_users_own_is_left_alone() {
    let original =
        json!({"hooks": {"AfterTool": [{"hooks": [{"command": "readguard hook && fmt"}]}]}});
    let home = ScratchDir::new().with(GEMINI, original.to_string());
    assert!(at_home(&home, "hook install").clean().contains("already"));
    assert!(
        at_home(&home, "hook uninstall")
            .clean()
            .contains("was left")
    );
    assert_eq!(parsed(&home, GEMINI), original);
}

#[test]
fn a_hook_for_some_tools_is_not_enough() {
    let narrow = json!({"matcher": "edit", "hooks": [{"command": "readguard hook"}]});
    let home = ScratchDir::new().with(
        GEMINI,
        json!({"hooks": {"AfterTool": [narrow]}}).to_string(),
    );
    at_home(&home, "hook install").clean();
    assert_eq!(
        parsed(&home, GEMINI)["hooks"]["AfterTool"][1]["matcher"],
        "*"
    );
}

#[test]
fn what_the_agent_itself_cannot_parse_is_pointed_out() {
    let home = ScratchDir::new()
        .with(CLAUDE, "// mine\n{}")
        .with(GEMINI, "// mine\n{}");
    let output = at_home(&home, "hook install").clean();
    assert!(
        output.contains("claude cannot read that file, since it has a comment"),
        "{output}"
    );
    assert!(!output.contains("gemini cannot"), "{output}");
}

#[test]
fn a_dangling_link_gets_no_dir_made_for_it() {
    let home = ScratchDir::new().with(".claude/x", "");
    symlink("../unmounted/claude.json", home.path(CLAUDE)).unwrap();
    at_home(&home, "hook install").assert_refused("hook.cannot-write");
    assert!(!home.path("unmounted").exists());
}

#[test]
fn no_file_changes_unless_all_can() {
    let home = ScratchDir::new();
    for name in [".claude", ".gemini"] {
        fs::create_dir(home.path(name)).unwrap();
    }
    fs::write(home.path(CLAUDE), "{}").unwrap();
    // Not even root can make a file there.
    symlink("/proc/self/settings.json", home.path(GEMINI)).unwrap();
    at_home(&home, "hook install claude codex gemini").assert_refused("hook.cannot-write");
    assert_eq!(text(&home, CLAUDE), "{}");
    assert_eq!(fs::read_dir(home.path(".claude")).unwrap().count(), 1);
    assert!(!fs::exists(home.path(".codex")).unwrap());
}

#[test]
fn a_hard_link_stays_one_file() {
    let home = ScratchDir::new();
    fs::create_dir(home.path(".claude")).unwrap();
    fs::write(home.path("dotfile"), "{}").unwrap();
    fs::hard_link(home.path("dotfile"), home.path(CLAUDE)).unwrap();
    at_home(&home, "hook install claude").clean();
    assert!(text(&home, "dotfile").contains("PostToolUse"));
    at_home(&home, "hook uninstall").clean();
    assert_eq!([text(&home, "dotfile"), text(&home, CLAUDE)], ["{}", "{}"]);
}
