//! What the guard listens to whether it enforces or only stands by.

use anyhow::Result;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::mpsc,
};

use super::{config::DaemonConfig, sources::Sources};
use crate::metrics::{self, Scrape};

const PENDING_SCRAPES: usize = 64;

pub struct Inputs {
    pub terminate: Signal,
    pub interrupt: Signal,
    pub sources: Sources,
    pub scrapes: mpsc::Receiver<Scrape>,
}

impl Inputs {
    pub async fn open(config: &DaemonConfig) -> Result<Self> {
        let (sender, scrapes) = mpsc::channel(PENDING_SCRAPES);
        let inputs = Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            sources: Sources::start(config).await?,
            scrapes,
        };
        if let Some(address) = config.metrics {
            let address = metrics::serve(address, sender).await?;
            tracing::info!("serving metrics and probes on {address}");
        }
        Ok(inputs)
    }
}
