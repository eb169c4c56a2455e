//! The guard's event loop.

use std::{os::fd::AsFd, time::Instant};

use anyhow::Result;
use guard_events::writer::EventWriter;
use guard_linux::{lookup, wait};
use tokio::signal::unix::{SignalKind, signal};

use super::{
    changes::{ChangeMonitor, HostChange},
    config::DaemonConfig,
    inputs::Inputs,
    queries::PendingQueries,
    reconciler::SyncPhase,
    requests::RequestHandler,
    state::Daemon,
};

/// Enforces until a signal says to stop, or the cluster says to unload.
pub async fn serve(
    config: &DaemonConfig,
    inputs: &mut Inputs,
    open_outlets: impl FnOnce() -> Result<Vec<EventWriter>>,
) -> Result<()> {
    let mut hang_up = signal(SignalKind::hangup())?;
    // The files are watched before they are loaded, so that no change is missed.
    let mut changes = ChangeMonitor::new(&config.policy_paths);
    let mut daemon = Daemon::start(config, &mut inputs.sources, open_outlets)?;
    let event_loop = async {
        let (mut requests, mut queries) = (RequestHandler::default(), PendingQueries::default());
        let records = wait::register(daemon.pipeline.as_fd().try_clone_to_owned()?)?;
        daemon.reconciler.step(Instant::now())?;
        while !daemon.reconciler.sources.wants_unload() {
            daemon.sync_with_reconciler();
            // Events and clients wait until the names of workloads are known.
            let has_started = daemon.reconciler.has_started();
            if daemon.reconciler.phase() == SyncPhase::Live {
                lookup::enable_timeouts();
            }
            let deadline = daemon.reconciler.deadline();
            tokio::select! {
                ready = records.readable(), if has_started => {
                    let mut ready = ready?;
                    if daemon.pump() {
                        ready.clear_ready();
                    }
                }
                () = wait::until(daemon.pipeline.deadline()), if has_started => drop(daemon.pump()),
                Some(message) = daemon.socket.messages.recv(), if has_started => {
                    requests.handle(&mut daemon, &mut queries, message);
                }
                Some(scanned) = queries.next_scanned() => queries.answer(&mut daemon, scanned),
                Some(scrape) = inputs.scrapes.recv() => queries.serve_scrape(&mut daemon, scrape),
                () = daemon.reconciler.sources.changed() => daemon.reconciler.step(Instant::now())?,
                () = wait::until(deadline) => daemon.reconciler.step(Instant::now())?,
                change = changes.next() => match change {
                    HostChange::Policies => daemon.reconciler.reload(Instant::now()),
                    HostChange::Devices => daemon.reconciler.follow_devices(Instant::now()),
                },
                _ = hang_up.recv() => {
                    changes.refresh();
                    daemon.reconciler.reload(Instant::now());
                }
                () = lookup::late_result() => daemon.reconciler.reload(Instant::now()),
                () = daemon.adoption.finished() => {}
                () = daemon.maintenance.due() => daemon.repair(),
                () = wait::until(daemon.pauses.deadline()) => daemon.repair(),
                _ = inputs.terminate.recv() => break,
                _ = inputs.interrupt.recv() => break,
            }
        }
        Ok(())
    };
    let outcome = event_loop.await;
    daemon.stop();
    // Lets each connection write the last events to its client.
    tokio::task::yield_now().await;
    outcome
}
