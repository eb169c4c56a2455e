//! What a guard reports about itself. `readguard status --output json` prints these types.

use std::{collections::BTreeMap, fmt};

use guard_error::Failure;
use guard_events::model::TableKind;
use guard_policy::model::Condition;
use serde::{Deserialize, Serialize};

use crate::runs::RunStatus;

/// A workload to ask about.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StatusTarget {
    Pid(u32),
    Container(String),
    /// `namespace/name`.
    Pod(String),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The guard's self-test has passed within the last second.
    pub verified: bool,
    pub mechanism: Mechanism,
    pub paused: bool,
    /// When the pause ends by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_until: Option<String>,
    pub persistent: bool,
    pub generation: u64,
    pub pid: u32,
    pub version: String,
    /// The latest version of the control protocol that it speaks.
    pub protocol: u32,
    pub policies: Vec<PolicyStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reload_error: Option<Failure>,
    /// Policies whose latest version is not in force.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub refused_policies: BTreeMap<String, Failure>,
    /// Whether each source of workloads or policies is followed now.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sources: BTreeMap<String, bool>,
    /// An earlier guard's policies are in force, until every source has answered.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inherited: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unguardable: Vec<Unguardable>,
    /// What is wrong with the guard itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Failure>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leakers: Vec<Leaker>,
    pub counters: GuardCounters,
    pub tables: BTreeMap<String, TableUse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<WorkloadStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PolicyStatus {
    pub name: String,
    /// `enforce` or `audit`.
    pub mode: String,
    /// The file and line that it came from.
    pub source: String,
    pub processes: usize,
    /// Its process rules, which the guard leaves to each `exec` and `attach`.
    #[serde(
        default,
        rename = "onlyUnderExec",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub only_under_exec: Vec<Condition>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadStatus {
    pub running: bool,
    /// The policies that refuse its reads, and those that only report them.
    pub enforced: Vec<String>,
    pub audited: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit: Option<u64>,
    /// The stand-alone runs that a process is in, nearest first. The guard knows nothing of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub execs: Vec<RunStatus>,
}

impl WorkloadStatus {
    /// Whether any policy applies to it, even one that only audits or that may exclude it.
    pub fn is_selected(&self) -> bool {
        !(self.enforced.is_empty() && self.audited.is_empty() && self.execs.is_empty())
    }
}

impl Status {
    /// Whether new containers and changed policies reach the kernel.
    pub fn is_current(&self) -> bool {
        self.verified && !self.inherited && self.sources.values().all(|&up| up)
    }
}

/// How the LSM hooks are attached to the kernel's security checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mechanism {
    Lsm,
    /// The fallback where BPF LSM is off. The kernel may skip a call.
    FmodRet,
}

impl fmt::Display for Mechanism {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Lsm => "lsm",
            Self::FmodRet => "fmod_ret",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GuardCounters {
    pub refused: u64,
    pub audited: u64,
    pub lost: u64,
    pub table_full: u64,
    pub missed_calls: u64,
    pub holds: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TableUse {
    pub used: usize,
    pub capacity: u32,
}

/// A workload that is selected, and on which no policy can take effect.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unguardable {
    pub name: String,
    pub reason: Failure,
}

/// A run that has used up its quota of a kernel table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leaker {
    pub run: String,
    pub table: TableKind,
    /// How many slots it holds.
    pub slots: u64,
    pub workload: String,
    pub uid: u32,
    /// The process that was last refused. Only root and its own user see this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comm: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
}
