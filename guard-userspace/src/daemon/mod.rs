//! The running guard, which is `readguard run`.
//!
//! Start at the event loop in [`serve`]. Each layer calls only those after it:
//!
//! 1. [`serve`] waits for the next input, and never for anything that a workload can slow down.
//! 2. [`requests`] carries out what clients ask for. [`queries`] holds back the requests that
//!    need a [`scan`] of all processes, and [`status`] builds their answers.
//! 3. [`state`] owns the loaded guard and its parts.
//! 4. The parts do the work. The [`reconciler`] keeps the policies in force, the [`fanout`] hands
//!    events on, and the [`socket`] takes requests. These three are tested without a kernel.

mod adoption;
mod changes;
mod config;
mod fanout;
mod inputs;
mod maintenance;
mod pauses;
mod queries;
mod reconciler;
mod removal;
mod requests;
mod scan;
mod serve;
mod socket;
mod sources;
mod standby;
mod state;
mod status;

use anyhow::Result;
use guard_error::{Failure, FailureKind};
use guard_events::writer::EventWriter;

pub use self::config::DaemonConfig;
use self::inputs::Inputs;

/// Guards the host until `SIGTERM` or `SIGINT`. `open_outlets` is called only after the policies
/// have been checked, so a bad policy creates no file.
pub async fn run(
    config: &DaemonConfig,
    open_outlets: impl FnOnce() -> Result<Vec<EventWriter>>,
) -> Result<()> {
    let mut inputs = Inputs::open(config).await?;
    let outcome = serve::serve(config, &mut inputs, open_outlets).await;
    match outcome.as_ref().err().map(Failure::from_error) {
        None if inputs.sources.wants_unload() => standby::stand_by(config, &mut inputs, None).await,
        // A restart would not cure these failures.
        Some(failure)
            if config.stay_up
                && matches!(failure.kind(), FailureKind::Host | FailureKind::Pins) =>
        {
            standby::stand_by(config, &mut inputs, Some(failure)).await
        }
        _ => outcome,
    }?;
    if removal::is_being_removed(config, &mut inputs.sources).await {
        standby::unload(config)?;
        tracing::warn!(
            "unloaded, since the guard's DaemonSet has been deleted, or no longer covers this node"
        );
    }
    Ok(())
}
