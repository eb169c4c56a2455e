//! One row of `ps`, in the form that its JSON has.

use guard_control::runs::{RunProcesses, RunStatus};
use serde::Serialize;

use super::suggestion::GuardCommand;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PsState {
    Guarded,
    Audited,
    /// Its guard's self-test fails.
    Failing,
    /// An `exclude` may spare it, its `exec` cannot be asked, or it may hand its work to a
    /// server that is guarded otherwise than it is.
    Unsure,
    Unguarded,
}

#[derive(Serialize)]
pub struct PsRow {
    pub guarded: bool,
    pub state: PsState,
    #[serde(flatten)]
    pub processes: RunProcesses,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// An unguarded process to which it may hand its work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<u32>,
    #[serde(flatten)]
    pub status: Option<RunStatus>,
    #[serde(flatten)]
    pub suggestion: Option<GuardCommand>,
}

impl PsRow {
    pub fn new(state: PsState, processes: RunProcesses) -> Self {
        Self {
            guarded: state == PsState::Guarded,
            state,
            processes,
            agent: None,
            server: None,
            status: None,
            suggestion: None,
        }
    }

    pub fn of_run((status, processes): (RunStatus, RunProcesses), is_verified: bool) -> Self {
        let state = match &status.enforced[..] {
            _ if !is_verified => PsState::Failing,
            [] if status.audited.is_empty() => PsState::Unguarded,
            [] => PsState::Audited,
            all if all.iter().all(|it| status.with_exclusions.contains(it)) => PsState::Unsure,
            _ => PsState::Guarded,
        };
        Self {
            status: Some(status),
            ..Self::new(state, processes)
        }
    }
}
