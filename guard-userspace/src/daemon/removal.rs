//! Decides, as the guard's pod stops, whether the guard is being removed or only replaced.
//!
//! Some tools delete a Helm release without running its uninstall hook. A node would then go on
//! enforcing with no guard and no pause switch.

use std::time::Duration;

use guard_containers::{kubernetes, kubernetes::DaemonSetState};
use tokio::time::{sleep, timeout};

use super::{config::DaemonConfig, sources::Sources};

/// Well within a pod's grace period. Without an answer by then, enforcement stays.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough for `kubectl replace --force` to create the DaemonSet again.
const RECHECK_DELAY: Duration = Duration::from_secs(2);
/// A release's objects are deleted within this time of each other.
const REMOVAL_WINDOW: Duration = Duration::from_secs(120);

pub async fn is_being_removed(config: &DaemonConfig, sources: &mut Sources) -> bool {
    let (Some(own), Some(name)) = (&config.kubernetes, &config.unload_with) else {
        return false;
    };
    let look_up = || kubernetes::look_up_daemon_set(own, name);
    let verdict = timeout(TIMEOUT, decide(look_up, switches_deleted(sources))).await;
    verdict.unwrap_or_else(|_| {
        tracing::warn!(
            "cannot tell whether the DaemonSet has been deleted, so what is in force stays"
        );
        false
    })
}

async fn decide(
    mut look_up: impl AsyncFnMut() -> DaemonSetState,
    switches_deleted: impl Future,
) -> bool {
    loop {
        match look_up().await {
            DaemonSetState::Stays => return false,
            DaemonSetState::Unknown => sleep(RECHECK_DELAY).await,
            DaemonSetState::Gone => {
                sleep(RECHECK_DELAY).await;
                return look_up().await != DaemonSetState::Stays;
            }
            // A pod that is deleted by force loses its token too. But only a removal also deletes
            // the ConfigMap, and the watch on that is already open, so it needs no token.
            DaemonSetState::Forbidden => {
                switches_deleted.await;
                return true;
            }
        }
    }
}

async fn switches_deleted(sources: &mut Sources) {
    let deleted_at = |sources: &Sources| sources.cluster.as_ref()?.switches_deleted();
    while deleted_at(sources).is_none_or(|time| time.elapsed() >= REMOVAL_WINDOW) {
        sources.changed().await;
    }
}

#[cfg(test)]
mod tests {
    use super::{DaemonSetState::*, *};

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
            let switches = sleep(if loses_switches {
                RECHECK_DELAY
            } else {
                REMOVAL_WINDOW
            });
            let verdict = timeout(TIMEOUT, decide(look_up, switches)).await;
            assert_eq!(verdict.ok(), expected, "{case}");
        }
    }
}
