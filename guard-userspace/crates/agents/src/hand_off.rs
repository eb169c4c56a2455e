//! Programs that hand their work to a server, which may have been running before their run began.

use std::path::Path;

use guard_linux::tree::ProcessTree;
use procfs::process::{Process, Stat};

pub struct HandOff {
    pub program: &'static str,
    /// With one of these arguments, the program does its own work.
    unless: &'static [&'static str],
    /// If there are any, it hands off only with one of these.
    only_with: &'static [&'static str],
    /// The server has all of these arguments, or this one name.
    server: &'static [&'static str],
}

const CODEX_SERVER: &[&str] = &["app-server", "--listen"];
const HAND_OFFS: [HandOff; 5] = [
    HandOff {
        program: "codex",
        unless: &[],
        only_with: &["--remote"],
        server: CODEX_SERVER,
    },
    HandOff {
        program: "codex",
        unless: &["--no-daemon", "app-server", "exec"],
        only_with: &[],
        server: CODEX_SERVER,
    },
    HandOff {
        program: "claude",
        unless: &[],
        only_with: &["--bg", "--background", "agents", "attach"],
        server: &["daemon", "run"],
    },
    HandOff {
        program: "opencode",
        unless: &["--standalone"],
        only_with: &[],
        server: &["serve"],
    },
    HandOff {
        program: "tmux",
        unless: &[],
        only_with: &[],
        server: &["tmux: server"],
    },
];

impl HandOff {
    pub fn of_command(words: &[String]) -> Option<&'static Self> {
        let has_any = |wanted: &[&str]| wanted.iter().any(|it| has_argument(words, it));
        HAND_OFFS.iter().find(|it| {
            it.is_run_by(words)
                && !has_any(it.unless)
                && (it.only_with.is_empty() || has_any(it.only_with))
        })
    }

    pub fn of_process(process: &Stat) -> Option<&'static Self> {
        Self::of_command(&command_line(process)).filter(|it| !it.is_server(process))
    }

    /// The running servers of every user.
    pub fn servers<'a>(&self, tree: &'a ProcessTree) -> Vec<&'a Stat> {
        let mut servers = tree.descendants(0);
        servers.retain(|it| self.is_server(it));
        servers
    }

    fn is_server(&self, process: &Stat) -> bool {
        let words = command_line(process);
        self.server == [&process.comm]
            || self.is_run_by(&words) && self.server.iter().all(|it| has_argument(&words, it))
    }

    /// The program may be a script, and so follow its interpreter.
    fn is_run_by(&self, words: &[String]) -> bool {
        let is_program = |word: &String| {
            Path::new(word)
                .file_stem()
                .is_some_and(|it| it == self.program)
        };
        match words {
            [first, second, ..] if first.ends_with("node") => is_program(second),
            _ => words.first().is_some_and(is_program),
        }
    }
}

fn has_argument(words: &[String], name: &str) -> bool {
    words
        .iter()
        .any(|word| word.split('=').next() == Some(name))
}

pub(crate) fn command_line(process: &Stat) -> Vec<String> {
    Process::new(process.pid)
        .and_then(|it| it.cmdline())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_some_ways_of_starting_hand_the_work_off() {
        for (line, expected) in [
            ("codex", Some("codex")),
            ("/usr/bin/node /a/codex.js resume", Some("codex")),
            ("codex --no-daemon", None),
            ("codex exec hello", None),
            ("codex exec --remote=unix:// hello", Some("codex")),
            ("claude -p hello", None),
            ("/a/claude.exe --bg hello", Some("claude")),
            ("tmux new make", Some("tmux")),
            ("cat codex", None),
        ] {
            let words = Vec::from_iter(line.split(' ').map(String::from));
            assert_eq!(
                HandOff::of_command(&words).map(|it| it.program),
                expected,
                "{line}"
            );
        }
    }
}
