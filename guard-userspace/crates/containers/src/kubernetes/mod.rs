//! Everything Kubernetes: this node's view of a cluster, its ReadPolicy objects and
//! switches, and what the guard writes back. Only `client` talks to the API server.

#[cfg_attr(not(feature = "kubernetes"), path = "client/absent.rs")]
mod client;
mod messages;
mod policies;
mod warnings;

pub use self::{
    client::{look_up_daemon_set, start, unload_everywhere},
    messages::{ClusterRequest, ClusterUpdate, DaemonSetState, GuardPod, Switches},
    policies::{ClusterPolicies, PolicyObject},
    warnings::{PodWarning, WarningLimiter},
};
