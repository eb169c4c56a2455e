//! Stands in for the Docker source in a build without it.

use tokio::sync::mpsc;

use super::containers::Update;
use crate::error::Failure;

pub fn start(_host: &str, _updates: &mpsc::Sender<impl From<Update>>) -> Result<(), Failure> {
    Err(Failure::new(
        "docker.not-built",
        "this readguard was built without Docker support",
        "build it with `--features docker`",
    ))
}
