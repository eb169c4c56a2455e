//! A guard that enforces nothing, and stays to say so: its host cannot, or the
//! cluster has told it to unload. Exiting would only get it restarted.

use anyhow::Result;
use guard_bpf::{pins::Pins, switch};
use guard_containers::{
    kubernetes::{Notice, Report},
    workloads::Registry,
};
use guard_control::state_dir::StateDir;
use guard_error::Failure;
use tracing::{error, info, warn};

use super::{Config, Inputs};
use crate::metrics::{Probe, Refusals, Snapshot};

const UNLOADED: &str = "unloaded, since the ConfigMap readguard-control has `unload: \"true\"`";

/// Without a `failure`, the guard is here to unload.
pub async fn stand_by(
    config: &Config,
    inputs: &mut Inputs,
    failure: Option<Failure>,
) -> Result<()> {
    let Inputs {
        sources,
        scrapes,
        stop,
    } = inputs;
    if let Some(failure) = &failure {
        error!("NOT enforcing on this host: {failure}");
        if Pins::of(&config.state_dir).exist() {
            warn!(
                "an earlier guard's policies stay in force, and follow no change, until `readguard unload`"
            );
        }
        if let (Some(cluster), Some(own)) = (&mut sources.cluster, &config.kubernetes) {
            cluster.warn(Notice::of_failure(
                own.pod.clone(),
                "CannotEnforce",
                failure,
            ));
        }
    }
    let reason = failure
        .as_ref()
        .map_or(UNLOADED.to_owned(), Failure::one_line);
    let mut has_unloaded = false;
    sources.ignore_arrivals();
    loop {
        sources.registry = Registry::default();
        match &sources.cluster {
            Some(cluster) if cluster.wants_unload() && !has_unloaded => {
                unload(config)?;
                warn!("{UNLOADED}; nothing is enforced until that is removed");
                cluster.report(Report::Unloaded(true));
                has_unloaded = true;
            }
            Some(cluster) if !cluster.wants_unload() && has_unloaded => {
                info!("the unload was called off; exiting, to be started afresh");
                return Ok(());
            }
            _ => {}
        }
        tokio::select! {
            () = sources.changed() => {}
            Some(scrape) = scrapes.recv() => {
                let snapshot = Snapshot { sources: sources.followed(), ..Snapshot::default() };
                let answer = match scrape.probe {
                    Probe::Health => Ok("ok".to_owned()),
                    Probe::Readiness => Err(reason.clone()),
                    Probe::Metrics => Ok(snapshot.render(&Refusals::default())),
                };
                scrape.answer(answer);
            }
            () = stop.requested() => return Ok(()),
        }
    }
}

pub fn unload(config: &Config) -> Result<()> {
    let pins = Pins::of(&config.state_dir);
    if pins.exist() {
        let _claim = StateDir::claim(&config.state_dir)?;
        pins.unload()?;
    }
    // A later guard must not start paused by surprise.
    switch::resume(&config.state_dir).map(drop)
}
