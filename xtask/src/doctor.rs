//! What `readguard doctor` says about this machine.

use std::process::{Command, Stdio};

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DoctorReport {
    pub can_enforce: bool,
    /// `guard`, `bpf`, `watch` or `seccomp`.
    pub exec_engine: Option<String>,
    pub findings: Vec<DoctorAdvice>,
}

#[derive(Deserialize)]
pub struct DoctorAdvice {
    pub code: String,
    pub cause: String,
    pub cure: String,
}

impl DoctorReport {
    /// If `readguard` cannot be started, as when `sudo` is missing, the report says that no
    /// engine works.
    pub fn of(mut readguard: Command) -> Self {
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
