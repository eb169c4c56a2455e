//! What a guard or an `exec` reports about the runs that it guards.

use std::{fmt, path::PathBuf};

use guard_error::Failure;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineName {
    /// The running guard.
    Guard,
    Bpf,
    Watch,
    Seccomp,
}

impl fmt::Display for EngineName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Guard => "guard",
            Self::Bpf => "bpf",
            Self::Watch => "watch",
            Self::Seccomp => "seccomp",
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunStatus {
    pub run: String,
    pub engine: EngineName,
    /// The policies that refuse its reads, and those that only report them.
    pub enforced: Vec<String>,
    pub audited: Vec<String>,
    /// The policies of a stand-alone `exec` that have an `exclude`. Which processes it spares
    /// cannot be seen from outside.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub with_exclusions: Vec<String>,
    /// How many of its processes the watch engine may not inspect, such as those under `sudo`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub out_of_sight: Option<usize>,
    /// For `attach`, the process to end in order to stop watching.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watcher: Option<u32>,
    /// The agent whose start-up hook began the run, or `python` for `protect()`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_by: Option<String>,
    /// The file that holds that hook, if `enable` wrote it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<String>,
    /// Why the user's policies are not in force, or the history cannot be written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// The pod or container that it is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
}

/// The oldest process of a run, and how many processes the run has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunProcesses {
    pub pid: u32,
    pub uid: u32,
    pub comm: String,
    pub processes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunList {
    pub runs: Vec<(RunStatus, RunProcesses)>,
    /// Whether the guard's self-test passes.
    pub verified: bool,
    pub policies: Vec<String>,
    /// A directory from which the guard loads policies, with its device and inode as the guard sees
    /// them.
    #[serde(rename = "policyFolder")]
    pub policy_dir: Option<(PathBuf, (u64, u64))>,
}
