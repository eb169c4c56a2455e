//! Real programs under `baseline`.

mod memory_tools;
mod python_package;
mod runtimes;
mod utilities;

use std::{process::Command, time::Duration};

use serde_json::Value;

use crate::support::{
    Case, Finished, Launch, Role, STEP_TIMEOUT, Scratch, Shared, events, host, skip,
};

pub fn cases() -> Vec<Case> {
    let modules = [
        utilities::cases(),
        runtimes::cases(),
        memory_tools::cases(),
        python_package::cases(),
    ];
    modules.into_iter().flatten().collect()
}

/// A shell script, and the files that it finds in its working directory.
pub struct Script {
    text: String,
    files: Vec<(&'static str, &'static str)>,
    timeout: Duration,
    needs_root: bool,
}

impl Script {
    /// Skips the test unless all of `programs` are installed.
    pub fn new(programs: &[&str], text: &str) -> Self {
        let dirs = programs
            .iter()
            .map(|name| host::program(name).parent().unwrap().display().to_string());
        let path: String = dirs.map(|dir| format!("'{dir}':")).collect();
        Self {
            text: format!("set -e; PATH={path}$PATH; {text}"),
            files: Vec::new(),
            timeout: 5 * STEP_TIMEOUT,
            needs_root: false,
        }
    }

    /// Gives more time, for a script that moves gigabytes.
    pub fn slow(mut self) -> Self {
        self.timeout *= 4;
        self
    }

    /// Keeps root, for a script that an ordinary user could not run.
    pub fn privileged(mut self) -> Self {
        self.needs_root = true;
        self
    }

    /// `readguard exec FLAGS --`. In a guest the watch engine runs as `nobody`, so that Yama
    /// applies to it.
    fn exec(&self, role: Role, log: &Scratch) -> Command {
        let exec = Shared::guard().exec_in(role, &["--events", &log.path("events")]);
        if host::is_exact() || !host::is_guest() || self.needs_root {
            return exec;
        }
        log.open_to_all();
        let mut as_user = host::as_nobody();
        as_user.args(exec.words());
        as_user
    }

    pub fn with_file(mut self, name: &'static str, contents: &'static str) -> Self {
        self.files.push((name, contents));
        self
    }

    fn run(&self, mut shell: Command) -> Finished {
        let dir = Scratch::new();
        dir.open_to_all();
        for (name, contents) in &self.files {
            dir.write(name, contents);
        }
        shell
            .args(["-c", &self.text])
            .current_dir(dir.dir())
            .env("LC_ALL", "C")
            .start()
            .wait_up_to(self.timeout)
    }

    pub fn unguarded(&self) -> Finished {
        self.run(Command::new("sh"))
    }

    pub fn guarded(&self, role: Role) -> (Finished, Vec<Value>) {
        let log = Scratch::new();
        let mut exec = self.exec(role, &log);
        exec.arg("sh");
        (self.run(exec), events::parse(&log.read("events")))
    }

    /// Runs it unguarded, with the words that guard a command in `$GUARD`.
    pub fn as_harness(&self, role: Role) -> (Finished, Vec<Value>) {
        let (log, mut shell) = (Scratch::new(), Command::new("sh"));
        shell.env("GUARD", self.exec(role, &log).words().join(" ".as_ref()));
        (self.run(shell), events::parse(&log.read("events")))
    }

    /// Succeeds under `baseline`, prints `expected`, and causes no event.
    #[track_caller]
    pub fn works(&self, expected: &str) {
        let (finished, log) = self.guarded(Role::Baseline);
        events::assert_none(&log);
        finished.succeeds().says(expected);
    }

    /// The same, for a program that some kernels and processors cannot run at all.
    #[track_caller]
    fn works_if_it_does_unguarded(&self, expected: &str) {
        let control = self.unguarded();
        if !control.status.success() {
            skip(format!(
                "fails here unguarded: {}",
                control.stderr.lines().last().unwrap_or_default()
            ));
        }
        self.works(expected);
    }
}
