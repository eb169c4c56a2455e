//! The running guard.
//!
//! Three parts do its work, and none needs a kernel to be tested: the [`reconciler`] keeps the
//! policies in force, the [`fanout`] hands events on, and the [`socket`] takes requests.
//! One loop, in [`serve`], passes between them, and waits for nothing that a workload can slow.

mod adoption;
pub mod cluster;
mod fanout;
mod inquiries;
pub mod memory_limit;
mod pauses;
mod reconciler;
mod removal;
mod requests;
mod serve;
mod socket;
mod sources;
mod standby;
mod status;
mod stop;
mod survey;
mod upkeep;
mod watch;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Result;
use guard_bpf::Capacities;
use guard_containers::kubernetes::GuardPod;
use guard_error::{Blame, Failure};
use guard_events::outlet::Outlet;
use tokio::sync::mpsc;

use self::{sources::Sources, stop::Stop};
use crate::{metrics, metrics::Scrape};

const PENDING_SCRAPES: usize = 64;

#[derive(Default)]
pub struct Config {
    pub policy_paths: Vec<PathBuf>,
    pub audit: bool,
    pub state_dir: PathBuf,
    pub persist: bool,
    pub capacities: Capacities,
    /// The engine's address.
    pub docker: Option<String>,
    pub kubernetes: Option<GuardPod>,
    pub hold: Option<Duration>,
    pub remove_taint: Option<String>,
    /// The DaemonSet whose deletion ends enforcement.
    pub unload_with: Option<String>,
    pub stay_up: bool,
    pub metrics: Option<SocketAddr>,
}

/// What the guard listens to whether or not it enforces.
struct Inputs {
    stop: Stop,
    sources: Sources,
    scrapes: mpsc::Receiver<Scrape>,
}

/// Guards the host until `SIGTERM` or `SIGINT`. `open_outlets` is called once
/// the policies have passed, so a bad one creates no file.
pub fn run(config: Config, open_outlets: impl FnOnce() -> Result<Vec<Outlet>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(supervise(&config, open_outlets))
}

async fn supervise(
    config: &Config,
    open_outlets: impl FnOnce() -> Result<Vec<Outlet>>,
) -> Result<()> {
    let (scraper, scrapes) = mpsc::channel(PENDING_SCRAPES);
    let mut inputs = Inputs {
        stop: Stop::listen()?,
        sources: Sources::start(config).await?,
        scrapes,
    };
    if let Some(address) = config.metrics {
        let address = metrics::serve(address, scraper).await?;
        tracing::info!("serving metrics and probes on {address}");
    }
    let outcome = serve::serve(config, &mut inputs, open_outlets).await;
    match outcome.as_ref().err().map(Failure::from_error) {
        None if inputs.sources.wants_unload() => standby::stand_by(config, &mut inputs, None).await,
        // A restart would not cure these.
        Some(failure) if config.stay_up && matches!(failure.blame(), Blame::Host | Blame::Pins) => {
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
