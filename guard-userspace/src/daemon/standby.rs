//! Keeps a guard running that enforces nothing, so that it can say why.
//!
//! Either its host cannot enforce, or the cluster has told it to unload. Exiting would only get it
//! restarted.

use anyhow::Result;
use guard_bpf::{pause, pins::Pins};
use guard_containers::{
    kubernetes::{ClusterRequest, PodWarning},
    workloads::WorkloadRegistry,
};
use guard_control::state_dir::StateDir;
use guard_error::Failure;
use tracing::{error, info, warn};

use super::{config::DaemonConfig, inputs::Inputs};
use crate::metrics::{Endpoint, Refusals, Snapshot};

const UNLOADED: &str = "unloaded, since the ConfigMap readguard-control has `unload: \"true\"`";

/// `failure` is why the host cannot enforce. Without one, the cluster has asked for an unload.
pub async fn stand_by(
    config: &DaemonConfig,
    inputs: &mut Inputs,
    failure: Option<Failure>,
) -> Result<()> {
    let sources = &mut inputs.sources;
    if let Some(failure) = &failure {
        error!("NOT enforcing on this host: {failure}");
        if Pins::of(&config.state_dir).exist() {
            warn!(
                "an earlier guard's policies stay in force, and follow no change, until `readguard unload`"
            );
        }
        if let (Some(cluster), Some(own)) = (&mut sources.cluster, &config.kubernetes) {
            let pod = own.pod.clone();
            cluster.warn(PodWarning::of_failure(pod, "CannotEnforce", failure));
        }
    }
    let reason = failure.map_or(UNLOADED.to_owned(), |failure| failure.one_line());
    let mut has_unloaded = false;
    sources.stop_watching_cgroups();
    loop {
        sources.registry = WorkloadRegistry::default();
        match &sources.cluster {
            Some(cluster) if cluster.wants_unload() && !has_unloaded => {
                unload(config)?;
                warn!("{UNLOADED}; nothing is enforced until that is removed");
                cluster.report(ClusterRequest::Unloaded(true));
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
            Some(scrape) = inputs.scrapes.recv() => {
                let snapshot = Snapshot { sources: sources.followed(), ..Snapshot::default() };
                let answer = match scrape.endpoint {
                    Endpoint::Health => Ok("ok".to_owned()),
                    Endpoint::Readiness => Err(reason.clone()),
                    Endpoint::Metrics => Ok(snapshot.render(&Refusals::default())),
                };
                scrape.answer(answer);
            }
            _ = inputs.terminate.recv() => return Ok(()),
            _ = inputs.interrupt.recv() => return Ok(()),
        }
    }
}

pub fn unload(config: &DaemonConfig) -> Result<()> {
    let pins = Pins::of(&config.state_dir);
    if pins.exist() {
        let _claim = StateDir::claim(&config.state_dir)?;
        pins.unload()?;
    }
    // A later guard must not start paused by surprise.
    pause::resume(&config.state_dir).map(drop)
}
