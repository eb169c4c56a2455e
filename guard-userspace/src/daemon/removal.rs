//! Tells a guard that is being removed from one that is being replaced.
//!
//! Some tools delete a release without running its uninstall hook. A node would then go on
//! enforcing with no guard and no pause switch.

use std::time::Duration;

use guard_containers::{kubernetes, kubernetes::Owner};
use tokio::time::{sleep, timeout};

use super::{Config, cluster::Cluster, sources::Sources};

/// Well within a pod's grace period. In doubt, enforcement stays.
const PATIENCE: Duration = Duration::from_secs(10);
/// Long enough for `kubectl replace --force` to create the DaemonSet again.
const PAUSE: Duration = Duration::from_secs(2);
/// A release's objects are deleted within this time of each other.
const ONE_REMOVAL: Duration = Duration::from_secs(120);

pub async fn is_being_removed(config: &Config, sources: &mut Sources) -> bool {
    let (Some(own), Some(name)) = (&config.kubernetes, &config.unload_with) else {
        return false;
    };
    let look_up = || kubernetes::look_up_owner(own, name);
    let verdict = timeout(PATIENCE, decide(look_up, switches_deleted(sources))).await;
    verdict.unwrap_or_else(|_| {
        tracing::warn!(
            "cannot tell whether the DaemonSet has been deleted, so what is in force stays"
        );
        false
    })
}

async fn decide(mut look_up: impl AsyncFnMut() -> Owner, switches_deleted: impl Future) -> bool {
    loop {
        match look_up().await {
            Owner::Stays => return false,
            Owner::Unknown => sleep(PAUSE).await,
            Owner::Gone => {
                sleep(PAUSE).await;
                return look_up().await != Owner::Stays;
            }
            // A pod that is deleted by force loses its token too, but only a removal also takes
            // the ConfigMap, whose open watch needs no rights.
            Owner::Forbidden => {
                switches_deleted.await;
                return true;
            }
        }
    }
}

async fn switches_deleted(sources: &mut Sources) {
    let is_recent = |cluster: &Cluster| {
        (cluster.switches_deleted()).is_some_and(|time| time.elapsed() < ONE_REMOVAL)
    };
    while !sources.cluster.as_ref().is_some_and(is_recent) {
        sources.changed().await;
    }
}

#[cfg(test)]
mod tests {
    use super::{Owner::*, *};

    #[tokio::test(start_paused = true)]
    async fn only_a_deletion_that_lasts_is_a_removal() {
        for (answers, loses_switches, expected) in [
            (vec![Stays], true, Some(false)),
            (vec![Gone, Gone], false, Some(true)),
            (vec![Gone, Forbidden], false, Some(true)),
            (vec![Gone, Stays], false, Some(false)),
            (vec![Unknown, Gone, Gone], false, Some(true)),
            (vec![Forbidden], true, Some(true)),
            (vec![Forbidden], false, None),
            (vec![], true, None),
        ] {
            let case = format!("{answers:?}");
            let mut answers = answers.into_iter();
            let look_up = async || answers.next().unwrap_or(Unknown);
            let switches = sleep(if loses_switches { PAUSE } else { ONE_REMOVAL });
            let verdict = timeout(PATIENCE, decide(look_up, switches)).await;
            assert_eq!(verdict.ok(), expected, "{case}");
        }
    }
}
