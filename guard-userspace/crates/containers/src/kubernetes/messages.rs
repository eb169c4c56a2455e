//! What passes between the guard and its client of the API server.

use std::sync::Arc;

use guard_policy::model::Labels;

use super::{
    policies::{PolicyObject, StatusPatch},
    warnings::PodWarning,
};
use crate::workloads::{PodRef, WorkloadUpdate};

/// Where in a cluster the guard itself runs.
#[derive(Clone, Debug)]
pub struct GuardPod {
    pub node: String,
    pub pod: PodRef,
}

/// From the watches to the guard.
#[derive(Debug, PartialEq)]
pub enum ClusterUpdate {
    Workloads(WorkloadUpdate),
    NodeLabels(Labels),
    Policies(Vec<Arc<PolicyObject>>),
    /// `None` when the ConfigMap `readguard-control` does not exist.
    Switches(Option<Switches>),
    /// Whether the ConfigMap `readguard-pause` exists.
    Pause(bool),
    /// The guard's role does not let it see that ConfigMap.
    PauseHidden,
}

impl From<WorkloadUpdate> for ClusterUpdate {
    fn from(update: WorkloadUpdate) -> Self {
        Self::Workloads(update)
    }
}

/// The keys of the ConfigMap `readguard-control`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Switches {
    pub paused: bool,
    pub unload: bool,
}

/// What has become of the guard's DaemonSet.
#[derive(Debug, PartialEq)]
pub enum DaemonSetState {
    Stays,
    /// It or its namespace is deleted, or it no longer covers this node.
    Gone,
    /// The API server did not say.
    Unknown,
    /// The guard has lost its account or its role.
    Forbidden,
}

/// From the guard to the client.
#[derive(Debug)]
pub enum ClusterRequest {
    Warning(PodWarning),
    /// Replaces the patches that are waiting to be written.
    StatusPatches(Vec<StatusPatch>),
    /// Sets or clears the annotation that Helm's uninstall hook waits for.
    Unloaded(bool),
    RemoveTaint(String),
    /// The node has a pod that the guard has not heard of, so list again at once.
    UnknownPod,
}
