//! Stands in for the Kubernetes source in a build without it.

use std::time::Duration;

use guard_error::Failure;
use tokio::sync::mpsc;

use super::{ClusterRequest, ClusterUpdate, DaemonSetState, GuardPod};

pub async fn start(
    _identity: &GuardPod,
    _updates: &mpsc::Sender<ClusterUpdate>,
) -> Result<mpsc::UnboundedSender<ClusterRequest>, Failure> {
    Err(not_built())
}

pub async fn unload_everywhere(
    _namespace: &str,
    _selector: &str,
    _limit: Duration,
) -> Result<(), Failure> {
    Err(not_built())
}

pub async fn look_up_daemon_set(_own: &GuardPod, _name: &str) -> DaemonSetState {
    DaemonSetState::Stays
}

fn not_built() -> Failure {
    Failure::new(
        "kubernetes.not-built",
        "this readguard was built without Kubernetes support",
        "build it with `--features kubernetes`",
    )
}
