//! Stands in for the Docker source in a build without it.

use guard_error::Failure;
use tokio::sync::mpsc;

use crate::workloads::WorkloadUpdate;

pub fn start(
    _host: &str,
    _updates: &mpsc::Sender<impl From<WorkloadUpdate>>,
) -> Result<(), Failure> {
    Err(Failure::new(
        "docker.not-built",
        "this readguard was built without Docker support",
        "build it with `--features docker`",
    ))
}
