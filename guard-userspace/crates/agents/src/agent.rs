//! The agents that have hooks, and where each keeps them.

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

/// The name of a settings file that holds nothing but our hook.
pub const OWN_FILE: &str = "readguard.json";

impl Agent {
    pub const ALL: [Self; 4] = [Self::Claude, Self::Codex, Self::Gemini, Self::Copilot];

    pub fn program(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Copilot => "copilot",
        }
    }

    /// A search that was cut short may still succeed, so both outcomes of a call are hooked.
    pub fn events(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &["PostToolUse", "PostToolUseFailure"],
            Self::Codex => &["PostToolUse"],
            Self::Gemini => &["AfterTool"],
            Self::Copilot => &["postToolUse", "postToolUseFailure"],
        }
    }

    fn folder(self, home: &Path) -> PathBuf {
        let given = |name| {
            env::var_os(name)
                .filter(|it| !it.is_empty())
                .map(PathBuf::from)
        };
        let usual = home.join(format!(".{}", self.program()));
        match self {
            Self::Claude => given("CLAUDE_CONFIG_DIR"),
            Self::Codex => given("CODEX_HOME"),
            Self::Gemini => given("GEMINI_CLI_HOME").map(|home| home.join(".gemini")),
            Self::Copilot => given("COPILOT_HOME"),
        }
        .unwrap_or(usual)
    }

    pub fn user_file(self, home: &Path) -> PathBuf {
        self.folder(home).join(match self {
            Self::Claude | Self::Gemini => "settings.json".into(),
            Self::Codex => "hooks.json".into(),
            Self::Copilot => Path::new("hooks").join(OWN_FILE),
        })
    }

    pub fn system_file(self) -> PathBuf {
        match self {
            Self::Claude => Path::new("/etc/claude-code/managed-settings.d").join(OWN_FILE),
            Self::Codex => "/etc/codex/hooks.json".into(),
            Self::Gemini => "/etc/gemini-cli/settings.json".into(),
            Self::Copilot => Path::new("/etc/github-copilot/policy.d").join(OWN_FILE),
        }
    }

    /// One that is started by `npx` or an editor shows only by its folder.
    pub fn is_installed(self, home: &Path) -> bool {
        which::which(self.program()).is_ok() || self.folder(home).is_dir()
    }

    /// The setting that turns every hook off, and the value that does so.
    pub fn off_switch(self) -> (&'static str, bool) {
        match self {
            Self::Gemini => ("/hooksConfig/enabled", false),
            _ => ("/disableAllHooks", true),
        }
    }
}
