//! The running guard: wiring, reloads and the control socket.

mod audience;
mod connection;
mod containers;
mod enforcer;
mod listeners;
mod probes;
mod reload;
mod requests;
mod standby;
mod status;
mod stop;
mod watch;

use std::{
    net::SocketAddr,
    os::fd::AsFd,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use self::{
    audience::Everyone,
    containers::Containers,
    enforcer::Enforcer,
    listeners::Listeners,
    stop::Stop,
    watch::{Change, Watch},
};
use crate::{
    control::state_dir::StateDir,
    engine::bpf::{Capacities, Pipeline},
    error::Failure,
    event::outlet::Outlet,
    metrics::{self, Refusals, Scrape},
    policy::model::Policy,
    sys::{process, wait},
    workload::containers::model::Identity,
};

const PENDING_CALLS: usize = 64;

pub struct Config {
    pub policy_paths: Vec<PathBuf>,
    pub audit: bool,
    pub state_dir: PathBuf,
    pub persist: bool,
    pub capacities: Capacities,
    /// The engine's address.
    pub docker: Option<String>,
    pub kubernetes: Option<Identity>,
    pub hold: Option<Duration>,
    pub remove_taint: Option<String>,
    pub stay_up: bool,
    pub metrics: Option<SocketAddr>,
}

/// What the guard listens to whether or not it enforces.
struct Inputs {
    stop: Stop,
    containers: Containers,
    scrapes: mpsc::Receiver<Scrape>,
}

struct Daemon<'a> {
    config: &'a Config,
    enforcer: Enforcer,
    pipeline: Pipeline,
    listeners: Listeners,
    containers: &'a mut Containers,
    refusals: Refusals,
    /// The last policies from files that passed.
    files: Vec<Policy>,
    /// Why the last reload changed nothing.
    reload_error: Option<Failure>,
    /// Why the cluster's last change is not in force.
    switch_error: Option<Failure>,
    announced: bool,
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
    let (scraper, scrapes) = mpsc::channel(PENDING_CALLS);
    let mut inputs = Inputs {
        stop: Stop::listen()?,
        containers: Containers::start(config).await?,
        scrapes,
    };
    if let Some(address) = config.metrics {
        let address = metrics::serve(address, scraper).await?;
        tracing::info!("serving metrics and probes on {address}");
    }
    match serve(config, &mut inputs, open_outlets).await {
        Ok(()) if inputs.containers.wants_unload() => {
            standby::stand_by(config, &mut inputs, None).await
        }
        Err(error) if config.stay_up && standby::is_hosts_fault(&error) => {
            standby::stand_by(config, &mut inputs, Some(Failure::from_error(&error))).await
        }
        outcome => outcome,
    }
}

async fn serve(
    config: &Config,
    inputs: &mut Inputs,
    open_outlets: impl FnOnce() -> Result<Vec<Outlet>>,
) -> Result<()> {
    let mut hang_up = signal(SignalKind::hangup())?;
    // Watching starts first, so that no change falls between it and the load.
    let mut watch = Watch::new(&config.policy_paths);
    let loaded = reload::load_files(config)?;
    loaded.warnings.print();
    // A bad policy is refused before anything is attached.
    enforcer::prepare(&loaded.policies, config)?;
    let state_dir = StateDir::claim(&config.state_dir)?;
    let listeners = Listeners::new(open_outlets()?);
    // Callers queue from here on, so that an `exec` during a restart waits for this guard.
    let socket = state_dir.listen()?;
    let enforcer = Enforcer::start(config)?;
    let pipeline = Pipeline::new(enforcer.guard.records()?);
    let mut daemon = Daemon {
        config,
        enforcer,
        pipeline,
        listeners,
        containers: &mut inputs.containers,
        refusals: Refusals::default(),
        files: loaded.policies,
        reload_error: None,
        switch_error: None,
        announced: false,
    };

    let records = wait::readable(daemon.pipeline.as_fd().try_clone_to_owned()?)?;
    let (caller, mut calls) = mpsc::channel(PENDING_CALLS);
    tokio::spawn(connection::accept(socket, caller));
    daemon.containers.begin_waiting();
    daemon.follow_containers()?;

    while !daemon.containers.wants_unload() {
        // Events and callers wait for the names of policies and workloads.
        let has_started = !daemon.containers.is_starting();
        tokio::select! {
            ready = records.readable(), if has_started => {
                let mut ready = ready?;
                if daemon.pump() {
                    ready.clear_ready();
                }
            }
            () = sleep_until(daemon.pipeline.deadline()), if has_started => drop(daemon.pump()),
            Some(call) = calls.recv(), if has_started => daemon.answer(call),
            () = daemon.containers.changed() => daemon.follow_containers()?,
            Some(scrape) = inputs.scrapes.recv() => daemon.answer_probe(scrape),
            change = watch.next() => match change {
                Change::Policies => daemon.reload(),
                Change::Devices => daemon.follow_devices(),
            },
            _ = hang_up.recv() => {
                watch.refresh();
                daemon.reload();
            }
            () = inputs.stop.requested() => break,
        }
    }
    daemon.stop();
    // Lets each connection write the last events to its client.
    tokio::task::yield_now().await;
    Ok(())
}

async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

impl Daemon<'_> {
    fn announce(&self) -> Result<()> {
        process::release_free_memory();
        let guard = &self.enforcer.guard;
        if guard.is_paused()? {
            tracing::warn!("paused: nothing is refused until `readguard resume`");
        }
        tracing::info!(
            "ready: a denial and a cap are proven through {}; {}",
            guard.mechanism(),
            self.enforcer.summary()
        );
        Ok(())
    }

    fn stop(mut self) {
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
        let hooks_stay = self.config.persist && !self.containers.wants_unload();
        if hooks_stay {
            tracing::info!("stopping; enforcement goes on until `readguard unload`");
        } else {
            tracing::info!("stopping; nothing stays in the kernel");
        }
        drop(self.enforcer);
        let mut everyone = Everyone {
            listeners: &mut self.listeners,
            containers: self.containers,
            refusals: &mut self.refusals,
        };
        if hooks_stay {
            self.pipeline.hand_over(&mut everyone);
        } else {
            self.pipeline.flush(None, &mut everyone);
        }
        self.listeners.close();
    }
}
