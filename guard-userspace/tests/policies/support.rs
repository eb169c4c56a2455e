//! Runs the real binary in a scratch directory, and writes small policies for it.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    thread,
};

use serde_json::{Value, json};
use tempfile::TempDir;

#[derive(Debug)]
pub struct CommandResult {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandResult {
    /// The output of a run that succeeded with nothing on stderr.
    #[track_caller]
    pub fn clean(self) -> String {
        assert_eq!((self.status, self.stderr.as_str()), (Some(0), ""));
        self.stdout
    }

    #[track_caller]
    pub fn assert_refused(&self, code: &str) {
        assert_eq!(
            (self.status, self.stdout.as_str()),
            (Some(1), ""),
            "{self:#?}"
        );
        assert!(
            self.stderr.starts_with(&format!("error[{code}]: ")),
            "wanted {code}:\n{}",
            self.stderr
        );
        assert!(self.stderr.contains("\nhelp: "), "{}", self.stderr);
    }
}

/// A scratch directory to run `readguard` in.
pub struct ScratchDir(TempDir);

impl ScratchDir {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_readguard"));
        command
            .args(args.split(' '))
            .current_dir(self.0.path())
            .env("READGUARD_STATE_DIR", self.path("no-guard"))
            .env("XDG_CONFIG_HOME", self.path("config"))
            .env("XDG_STATE_HOME", self.path("state"))
            .env_remove("CLICOLOR_FORCE");
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn run(&self, args: &str) -> CommandResult {
        self.feed(args, b"")
    }

    pub fn feed(&self, args: &str, input: &[u8]) -> CommandResult {
        let mut child = self.command(args).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let output = thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap()
        });
        output.into()
    }
}

impl From<Output> for CommandResult {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

pub fn check(text: impl AsRef<[u8]>) -> CommandResult {
    ScratchDir::new().with("p.yaml", text).run("check p.yaml")
}

/// A policy whose `spec` starts on line 5.
pub fn named(name: &str, spec: &str) -> String {
    let spec: String = spec.lines().map(|line| format!("  {line}\n")).collect();
    format!(
        "apiVersion: readguard.dev/v1alpha1\nkind: ReadPolicy\nmetadata: {{ name: {name} }}\nspec:\n{spec}"
    )
}

/// A policy whose first rule is on line 7.
pub fn with_rules(rules: &[&str]) -> String {
    let rules: String = rules
        .iter()
        .map(|rule| format!("- {{ {rule} }}\n"))
        .collect();
    named("p", &format!("workloads: [{{ tag: t }}]\nrules:\n{rules}"))
}

pub fn minimal(name: &str) -> String {
    named(name, "workloads: [{ tag: t }]\ninclude: [baseline]")
}

/// A line of an event log: an audited denial, with `fields` replacing its own.
pub fn event(fields: Value) -> String {
    let mut event = json!({
        "time": "2026-01-31T09:15:02.114Z", "action": "deny", "enforced": false, "policy": "p",
        "rule": "r", "path": "/proc/version", "comm": "python3", "workload": "w", "count": 1,
    });
    let all = event.as_object_mut().unwrap();
    all.extend(fields.as_object().unwrap().clone());
    all.retain(|_, value| !value.is_null());
    format!("{event}\n")
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}
