//! What `readguard doctor` says about this machine.

use std::process::{Command, Stdio};

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub can_enforce: bool,
    /// `guard`, `bpf`, `watch` or `seccomp`.
    pub exec_engine: Option<String>,
    pub findings: Vec<Finding>,
}

#[derive(Deserialize)]
pub struct Finding {
    pub code: String,
    pub cause: String,
    pub cure: String,
}

impl Diagnosis {
    /// If `readguard` cannot be started, as without `sudo`, nothing works.
    pub fn by(mut readguard: Command) -> Self {
        let output = readguard
            .args(["doctor", "--output=json"])
            .stderr(Stdio::inherit())
            .output();
        output
            .ok()
            .and_then(|output| serde_json::from_slice(&output.stdout).ok())
            .unwrap_or_default()
    }
}
