//! A running guard.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use rustix::process::Signal;
use serde_json::Value;

use super::{Finished, Launch, Process, STEP_TIMEOUT, Setup, host, wait_until};
use crate::probe::Probe;

pub struct Guard {
    pub process: Process,
    setup: Setup,
    binary: PathBuf,
    persistent: bool,
}

impl Guard {
    /// Starts a guard that applies the usual rules to its tag.
    #[track_caller]
    pub fn start(flags: &[&str]) -> Self {
        Self::start_from(host::readguard(), flags)
    }

    #[track_caller]
    pub fn start_from(binary: &Path, flags: &[&str]) -> Self {
        let setup = Setup::new();
        let process = Command::new(binary)
            .args(setup.run(flags).get_args())
            .start();
        let mut guard = Self::when_ready(setup, process);
        guard.binary = binary.into();
        guard.persistent = flags.contains(&"--persist");
        guard
    }

    /// Starts a guard from a shell that has first run `script`.
    #[track_caller]
    pub fn start_after(script: &str, flags: &[&str]) -> Self {
        let (setup, mut shell) = (
            Setup::new(),
            host::shell(&format!(r#"{script} && exec "$@""#)),
        );
        let process = shell.arg("sh").args(setup.run(flags).words()).start();
        Self::when_ready(setup, process)
    }

    #[track_caller]
    pub fn when_ready(setup: Setup, process: Process) -> Self {
        let mut guard = Self {
            process,
            setup,
            binary: host::readguard().into(),
            persistent: false,
        };
        guard.await_ready();
        guard
    }

    #[track_caller]
    fn await_ready(&mut self) {
        wait_until("the guard to be ready", || {
            assert!(!self.process.has_ended(), "the guard ended");
            self.process
                .stderr()
                .split(|c: char| !c.is_alphabetic())
                .any(|word| word == "ready")
        });
    }

    /// Starts the guard again, from `binary`, after it has ended.
    #[track_caller]
    pub fn restart(&mut self, binary: &Path, flags: &[&str]) {
        self.process = Command::new(binary)
            .args(self.run(flags).get_args())
            .start();
        self.binary = binary.into();
        self.await_ready();
    }

    /// Asks with the guard's own binary, since an old guard may not serve this build's client.
    #[track_caller]
    pub fn status(&self) -> Value {
        let mut status = Command::new(&self.binary);
        status
            .args(self.command("status").get_args())
            .args(["--output", "json"]);
        status.finish().succeeds().json()
    }

    /// A probe that carries the guard's tag.
    #[track_caller]
    pub fn probe(&self) -> Probe {
        Probe::under(self.exec(&[]))
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        wait_until(&format!("the log to say {text:?}"), || {
            self.process.stderr().contains(text)
        });
    }

    /// Makes a change, and waits until a reload has been applied.
    #[track_caller]
    pub fn await_reload(&self, change: impl FnOnce()) {
        let before = self.generation();
        change();
        wait_until("a reload", || self.generation() > before);
    }

    pub fn generation(&self) -> u64 {
        self.status()["generation"].as_u64().unwrap()
    }

    /// Ends the guard with SIGTERM, which flushes its events.
    #[track_caller]
    pub fn stop(&mut self) -> Finished {
        self.process.signal(Signal::TERM);
        assert!(
            self.process.ends_within(STEP_TIMEOUT),
            "the guard ignores SIGTERM"
        );
        self.process.wait().succeeds()
    }

    pub fn kill(&mut self) {
        self.process.signal(Signal::KILL);
        self.process.wait();
    }

    /// Shows what the guard said last, to explain a failure.
    pub fn show_logs(&self) {
        for log in [self.process.stderr(), self.scratch.read("events.jsonl")] {
            let lines: Vec<_> = log.lines().collect();
            for line in &lines[lines.len().saturating_sub(8)..] {
                eprintln!("  guard: {line}");
            }
        }
    }
}

impl Deref for Guard {
    type Target = Setup;

    fn deref(&self) -> &Setup {
        &self.setup
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if thread::panicking() {
            self.show_logs();
        }
        if self.persistent {
            if !self.process.has_ended() {
                self.kill();
            }
            self.command("unload").start().ends_within(STEP_TIMEOUT);
        }
    }
}
