//! A state directory, a policy file and a tag, and the commands that use them.

use std::process::{Command, Stdio};

use serde_json::Value;

use super::{Guard, Launch, STEP_TIMEOUT, Scratch, events, host, kernel, policy, poll, scratch};

pub struct Setup {
    pub scratch: Scratch,
    pub tag: String,
}

impl Setup {
    /// Applies [`policy::rules`] to a new tag.
    pub fn new() -> Self {
        let setup = Self {
            scratch: Scratch::new(),
            tag: scratch::unique(),
        };
        setup.scratch.make_dir("policies");
        setup.set_rules(policy::rules());
        setup
    }

    pub fn set_rules(&self, rules: Value) {
        self.set_policy(&policy::for_tag(&self.tag, rules));
    }

    pub fn set_policy(&self, text: &str) {
        self.scratch.write("policies/policy.yaml", text);
    }

    pub fn policy_file(&self) -> String {
        self.scratch.path("policies/policy.yaml")
    }

    pub fn event_file(&self) -> String {
        self.scratch.path("events.jsonl")
    }

    pub fn events(&self) -> Vec<Value> {
        events::parse(&self.scratch.read("events.jsonl"))
    }

    #[track_caller]
    pub fn await_event(&self, fields: Value) -> Value {
        poll(STEP_TIMEOUT / 3, || {
            self.events()
                .into_iter()
                .find(|event| events::has(event, &fields))
        })
        .unwrap_or_else(|| panic!("no event has {fields}"))
    }

    /// `readguard SUBCOMMAND`, for this state directory.
    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = Command::new(host::readguard());
        command.args([subcommand, "--state-dir", &self.scratch.path("state")]);
        // Or a failure of one engine would be hidden by another.
        if subcommand == "exec" {
            command.args(["--engine", &host::engine().name()]);
        }
        command
    }

    pub fn run(&self, flags: &[&str]) -> Command {
        let mut command = self.command("run");
        command
            .args([
                "--policy",
                &self.policy_file(),
                "--events",
                &self.event_file(),
            ])
            .args(flags);
        command
    }

    /// `readguard exec FLAGS --`, to which the caller appends a command.
    pub fn exec_as(&self, tag: &str, flags: &[&str]) -> Command {
        let mut command = self.command("exec");
        command.args(["--tag", tag]).args(flags).arg("--");
        command
    }

    pub fn exec(&self, flags: &[&str]) -> Command {
        self.exec_as(&self.tag, flags)
    }

    /// An `exec` with an engine of its own.
    pub fn exec_alone(&self, flags: &[&str]) -> Command {
        self.exec(
            &[
                &[
                    "--policy",
                    &self.policy_file(),
                    "--events",
                    &self.event_file(),
                ],
                flags,
            ]
            .concat(),
        )
    }

    /// The programs and maps held by any process that was given this state directory.
    pub fn kernel_objects(&self) -> kernel::Objects {
        let state = self.scratch.path("state");
        let processes = procfs::process::all_processes().unwrap().flatten();
        let ours =
            processes.filter(|process| process.cmdline().is_ok_and(|words| words.contains(&state)));
        ours.flat_map(|process| kernel::held_by(process.pid as u32))
            .collect()
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.command("status")
            .args(["--output", "json"])
            .finish()
            .succeeds()
            .json()
    }

    #[track_caller]
    pub fn start(self, flags: &[&str]) -> Guard {
        let process = self.run(flags).start();
        Guard::when_ready(self, process)
    }

    #[track_caller]
    pub fn start_writing_to(self, stdout: impl Into<Stdio>, flags: &[&str]) -> Guard {
        let process = self
            .run(flags)
            .start_with(Stdio::null(), Some(stdout.into()));
        Guard::when_ready(self, process)
    }
}
