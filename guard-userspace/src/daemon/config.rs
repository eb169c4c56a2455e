//! The guard's settings, from the flags of `run`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use guard_bpf::Capacities;
use guard_containers::kubernetes::GuardPod;

#[derive(Default)]
pub struct DaemonConfig {
    pub policy_paths: Vec<PathBuf>,
    pub audit: bool,
    pub state_dir: PathBuf,
    pub persist: bool,
    pub capacities: Capacities,
    /// The address of the Docker daemon.
    pub docker: Option<String>,
    pub kubernetes: Option<GuardPod>,
    pub hold: Option<Duration>,
    pub remove_taint: Option<String>,
    /// The DaemonSet whose deletion ends enforcement.
    pub unload_with: Option<String>,
    pub stay_up: bool,
    pub metrics: Option<SocketAddr>,
}
