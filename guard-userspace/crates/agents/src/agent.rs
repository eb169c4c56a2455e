//! The supported agents, and all that differs between their settings.

use std::{
    env,
    path::{Path, PathBuf},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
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
}

/// Whose form of hook settings and messages an agent uses.
#[derive(PartialEq)]
pub enum HookFormat {
    Claude,
    Copilot,
}

pub struct AgentSpec {
    pub program: &'static str,
    pub format: HookFormat,
    /// Those that follow a tool call. A search that was cut short may succeed or fail, so both count.
    pub events: &'static [&'static str],
    /// The hook's timeout of five seconds, in the agent's unit.
    pub timeout: u32,
    /// The variable that moves the agent's directory from `~/.PROGRAM`, and what to append to its value.
    dir_variable: (&'static str, &'static str),
    /// Relative to the agent's directory.
    user_file: &'static str,
    pub system_file: &'static str,
    /// The JSON pointer of the setting that turns every hook off, and the value that does so.
    pub off_switch: (&'static str, bool),
    pub accepts_comments: bool,
    pub accepts_byte_order_mark: bool,
    /// What a user must do before a hook in their own settings runs.
    pub manual_step: Option<&'static str>,
}

const CLAUDE: AgentSpec = AgentSpec {
    program: "claude",
    format: HookFormat::Claude,
    events: &["PostToolUse", "PostToolUseFailure"],
    timeout: 5,
    dir_variable: ("CLAUDE_CONFIG_DIR", ""),
    user_file: "settings.json",
    system_file: "/etc/claude-code/managed-settings.d/readguard.json",
    off_switch: ("/disableAllHooks", true),
    accepts_comments: false,
    accepts_byte_order_mark: true,
    manual_step: None,
};

impl Agent {
    pub(crate) fn spec(self) -> AgentSpec {
        match self {
            Self::Claude => CLAUDE,
            Self::Codex => AgentSpec {
                program: "codex",
                events: &["PostToolUse"],
                dir_variable: ("CODEX_HOME", ""),
                user_file: "hooks.json",
                system_file: "/etc/codex/hooks.json",
                accepts_byte_order_mark: false,
                manual_step: Some(
                    "Codex skips it until you trust it: start `codex`, and review it in `/hooks`",
                ),
                ..CLAUDE
            },
            Self::Gemini => AgentSpec {
                program: "gemini",
                events: &["AfterTool"],
                timeout: 5000,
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
                dir_variable: ("COPILOT_HOME", ""),
                user_file: "hooks/readguard.json",
                system_file: "/etc/github-copilot/policy.d/readguard.json",
                ..CLAUDE
            },
        }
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
            None => home.join(format!(".{}", self.program())),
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
