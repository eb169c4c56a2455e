//! A running guard, and its policies.

use std::{
    io::Write,
    os::unix::net::UnixDatagram,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

/// Every set-up that confines the worker denies this file, so opening it shows whether the set-up
/// is in force.
pub const CANARY: &str = "/dev/full";
pub const SELECTED_CGROUP: &str = "bench-agents.slice";
const START_LIMIT: Duration = Duration::from_secs(120);

pub struct BenchGuard {
    process: Child,
    state_flag: String,
    _files: (TempDir, NamedTempFile),
}

impl BenchGuard {
    /// Returns once the guard enforces. `launcher` is a wrapper command that `exec`s the guard.
    pub fn start(policies: usize, launcher: &[&str]) -> Result<Self> {
        let (state, policy) = (tempfile::tempdir()?, policy_file(policies)?);
        let state_flag = format!("--state-dir={}/state", state.path().display());
        let ready_path = state.path().join("ready");
        let ready = UnixDatagram::bind(&ready_path)?;
        ready.set_read_timeout(Some(START_LIMIT))?;
        let process = Command::new("env")
            .args(launcher)
            .args(["readguard", "run", &state_flag, "--policy"])
            .arg(policy.path())
            .env("NOTIFY_SOCKET", ready_path)
            .env("READGUARD_LOG", "error")
            .stdout(Stdio::null())
            .spawn()?;
        let guard = Self {
            process,
            state_flag,
            _files: (state, policy),
        };
        let mut message = [0; 256];
        while !message.starts_with(b"READY=1") {
            (ready.recv(&mut message)).context("the guard did not start")?;
        }
        Ok(guard)
    }

    pub fn pid(&self) -> i32 {
        self.process.id().cast_signed()
    }

    /// The words to put before a command, to tag it.
    pub fn exec(&self) -> [&str; 6] {
        let (state, events) = (&self.state_flag, "--events=/dev/null");
        ["readguard", "exec", state, "--engine=bpf", events, "--"]
    }

    pub fn mechanism(&self) -> Result<String> {
        let status = Command::new("readguard")
            .args(["status", "--output=json", &self.state_flag])
            .output()?;
        let status: Value = serde_json::from_slice(&status.stdout)?;
        Ok((status["mechanism"].as_str())
            .context("the guard names no mechanism")?
            .to_owned())
    }
}

impl Drop for BenchGuard {
    fn drop(&mut self) {
        // SAFETY: the call takes no address, and the pid is that of our unreaped child.
        unsafe { libc::kill(self.pid(), libc::SIGTERM) };
        let _ = self.process.wait();
    }
}

/// Each policy selects by tag, by cgroup and by executable, and has `baseline` and rules of its own.
pub fn policy_file(policies: usize) -> Result<NamedTempFile> {
    let mut file = NamedTempFile::with_suffix(".yaml")?;
    for index in 0..policies {
        write!(
            file,
            "---
apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata: {{ name: bench-{index} }}
spec:
  workloads:
    - tag: agent
    - cgroup: /{SELECTED_CGROUP}
    - executable: bench-agent-{index}
  rules:
    - {{ name: canary, paths: [{CANARY}], action: deny }}
    - {{ name: own, paths: [/sys/kernel/bench/secret-{index:03}], action: deny }}
  include: [baseline]
"
        )?;
    }
    Ok(file)
}
