//! What passes between the guard and its client of the API server.

use std::sync::Arc;

use guard_policy::model::Labels;

use super::{
    notices::Notice,
    policies::{PolicyObject, Verdict},
};
use crate::{workloads, workloads::model::PodRef};

/// Where in a cluster the guard itself runs.
#[derive(Clone, Debug)]
pub struct GuardPod {
    pub node: String,
    pub pod: PodRef,
}

#[derive(Debug, PartialEq)]
pub enum Update {
    Workloads(workloads::Update),
    NodeLabels(Labels),
    Policies(Vec<Arc<PolicyObject>>),
    /// `None` when the cluster has no ConfigMap for them.
    Switches(Option<Switches>),
    /// Whether the ConfigMap `readguard-pause` exists.
    Pause(bool),
    /// The guard's role does not let it see that ConfigMap.
    PauseHidden,
}

impl From<workloads::Update> for Update {
    fn from(update: workloads::Update) -> Self {
        Self::Workloads(update)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Switches {
    pub paused: bool,
    pub unload: bool,
}

/// What has become of the guard's DaemonSet.
#[derive(Debug, PartialEq)]
pub enum Owner {
    Stays,
    /// It or its namespace is deleted, or it no longer covers this node.
    Gone,
    /// The API server did not say.
    Unknown,
    /// The guard has lost its account or its role.
    Forbidden,
}

/// What the guard writes to a cluster.
#[derive(Debug)]
pub enum Report {
    Warning(Notice),
    /// Replaces the verdicts that are waiting to be written.
    Verdicts(Vec<Verdict>),
    /// Sets or clears the annotation that the uninstall hook waits for.
    Unloaded(bool),
    RemoveTaint(String),
    /// The node has a pod that the guard has not heard of, so the API server is to be asked at once.
    UnknownPod,
}
