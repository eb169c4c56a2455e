//! The supported agents, and all that differs between their settings.

use std::{
    env,
    path::{Path, PathBuf},
};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Agent {
    /// Claude Code
    Claude,
    /// Codex
    Codex,
    /// Gemini CLI
    Gemini,
    /// Copilot CLI
    Copilot,
    /// opencode
    Opencode,
}

/// Whose form of hook settings and messages an agent uses.
#[derive(PartialEq)]
pub enum HookFormat {
    Claude,
    Copilot,
    /// A JavaScript plugin, which speaks to the hooks as Claude Code does.
    Plugin,
}

pub struct AgentSpec {
    pub program: &'static str,
    pub format: HookFormat,
    /// Those that follow a tool call. A search that was cut short may succeed or fail, so both count.
    pub events: &'static [&'static str],
    /// Those that come before the first tool call, in the process that makes it. The one for each
    /// prompt replaces a watcher that has died.
    pub start_events: &'static [&'static str],
    /// The hook's timeout of five seconds, in the agent's unit.
    pub timeout: u32,
    /// Relative to the home directory.
    dir: &'static str,
    /// The variable that moves that directory, and what to append to its value.
    dir_variable: (&'static str, &'static str),
    /// Relative to the agent's directory.
    user_file: &'static str,
    pub system_file: &'static str,
    /// The JSON pointer of the setting that turns every hook off, and the value that does so.
    pub off_switch: (&'static str, bool),
    pub accepts_comments: bool,
    pub accepts_byte_order_mark: bool,
    /// When the agent skips its hooks although it is enabled.
    pub caveat: Option<&'static str>,
}

const CLAUDE: AgentSpec = AgentSpec {
    program: "claude",
    format: HookFormat::Claude,
    events: &["PostToolUse", "PostToolUseFailure"],
    start_events: &["SessionStart", "UserPromptSubmit"],
    timeout: 5,
    dir: ".claude",
    dir_variable: ("CLAUDE_CONFIG_DIR", ""),
    user_file: "settings.json",
    system_file: "/etc/claude-code/managed-settings.d/readguard.json",
    off_switch: ("/disableAllHooks", true),
    accepts_comments: false,
    accepts_byte_order_mark: true,
    caveat: None,
};

impl Agent {
    pub(crate) fn spec(self) -> AgentSpec {
        match self {
            Self::Claude => CLAUDE,
            Self::Codex => AgentSpec {
                program: "codex",
                events: &["PostToolUse"],
                dir: ".codex",
                dir_variable: ("CODEX_HOME", ""),
                user_file: "hooks.json",
                system_file: "/etc/codex/hooks.json",
                accepts_byte_order_mark: false,
                ..CLAUDE
            },
            Self::Gemini => AgentSpec {
                program: "gemini",
                events: &["AfterTool"],
                timeout: 5000,
                start_events: &["SessionStart", "BeforeAgent"],
                caveat: Some(
                    "Gemini CLI runs no hook in a directory that you have not trusted, so it is unguarded there",
                ),
                dir: ".gemini",
                dir_variable: ("GEMINI_CLI_HOME", ".gemini"),
                system_file: "/etc/gemini-cli/settings.json",
                off_switch: ("/hooksConfig/enabled", false),
                accepts_comments: true,
                ..CLAUDE
            },
            Self::Copilot => AgentSpec {
                program: "copilot",
                format: HookFormat::Copilot,
                events: &["postToolUse", "postToolUseFailure"],
                start_events: &["sessionStart", "userPromptSubmitted"],
                dir: ".copilot",
                dir_variable: ("COPILOT_HOME", ""),
                user_file: "hooks/readguard.json",
                system_file: "/etc/github-copilot/policy.d/readguard.json",
                ..CLAUDE
            },
            Self::Opencode => AgentSpec {
                program: "opencode",
                format: HookFormat::Plugin,
                dir: ".config/opencode",
                dir_variable: ("XDG_CONFIG_HOME", "opencode"),
                user_file: "plugins/readguard.js",
                system_file: "/etc/opencode/plugins/readguard.js",
                ..CLAUDE
            },
        }
    }

    pub fn has_json_hooks(self) -> bool {
        self.spec().format != HookFormat::Plugin
    }

    pub fn all() -> impl Iterator<Item = Self> {
        <Self as clap::ValueEnum>::value_variants().iter().copied()
    }

    pub fn program(self) -> &'static str {
        self.spec().program
    }

    fn dir(self, home: &Path) -> PathBuf {
        let (variable, suffix) = self.spec().dir_variable;
        match env::var_os(variable).filter(|it| !it.is_empty()) {
            Some(dir) => Path::new(&dir).join(suffix),
            None => home.join(self.spec().dir),
        }
    }

    pub(crate) fn user_file(self, home: &Path) -> PathBuf {
        self.dir(home).join(self.spec().user_file)
    }

    /// An agent that `npx` or an editor starts is not on `PATH`, so its directory counts too.
    pub(crate) fn is_installed(self, home: &Path) -> bool {
        which::which(self.program()).is_ok() || self.dir(home).is_dir()
    }
}
