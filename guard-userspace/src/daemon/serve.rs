//! The loop that passes between the daemon's parts.

use std::{collections::HashMap, os::fd::AsFd, time::Instant};

use anyhow::Result;
use guard_bpf::{Guard, Pipeline, Settings, pins::Pins};
use guard_containers::kubernetes::Report;
use guard_control::{state_dir::StateDir, ticket::TicketNumber};
use guard_events::{outlet::Outlet, render};
use guard_linux::{look_up, process, wait};
use guard_policy::{tables, tables::Options};
use sd_notify::NotifyState;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::mpsc,
    task::JoinSet,
};
use tracing::{info, warn};

use super::{
    Config, Inputs,
    adoption::Adoption,
    cluster::Cluster,
    fanout::Fanout,
    inquiries::Surveyed,
    pauses::Pauses,
    reconciler::{Phase, Reconciler, prepare},
    socket::Socket,
    stop::Stop,
    upkeep::Upkeep,
    watch::{Change, Watch},
};
use crate::metrics::Scrape;

pub struct Daemon<'a> {
    pub config: &'a Config,
    pub reconciler: Reconciler<'a, Guard>,
    pub pipeline: Pipeline,
    pub fanout: Fanout,
    pub socket: Socket,
    pub upkeep: Upkeep,
    pub adoption: Adoption,
    pauses: Pauses,
    /// The ticket of each connection that is about to ask for its run's refusals.
    pub askers: HashMap<u64, TicketNumber>,
    pub surveys: JoinSet<Surveyed>,
    pub announced: Announced,
    /// The generation that the other parts have been told of.
    generation: u64,
}

/// How far the start has been made known.
#[derive(Clone, Copy, PartialEq)]
pub enum Announced {
    Nothing,
    /// To systemd, so that an engine that is ordered after the guard can start.
    Started,
    Ready,
}

pub async fn serve(
    config: &Config,
    inputs: &mut Inputs,
    open_outlets: impl FnOnce() -> Result<Vec<Outlet>>,
) -> Result<()> {
    let hang_up = signal(SignalKind::hangup())?;
    // Watching starts first, so that no change falls between it and the load.
    let watch = Watch::new(&config.policy_paths);
    // Pinned rules stay in force if the load fails, so a blank file must not lift them.
    let has_pins = Pins::of(&config.state_dir).exist();
    let load = if has_pins {
        guard_resolve::load
    } else {
        guard_resolve::load_at_start
    };
    let loaded = prepare::load_files(config, load)?;
    loaded.warnings.print();
    // A bad policy is refused before anything is attached.
    let known = guard_resolve::selectors::catalog(&prepare::prepare(&loaded.policies, config)?);
    let mut state_dir = StateDir::claim(&config.state_dir)?;
    let fanout = Fanout::new(open_outlets()?);
    // Callers queue from here on, so that an `exec` during a restart waits for this guard.
    let listener = state_dir.listen()?;

    let settings = Settings {
        state_dir: Some(&config.state_dir),
        persist: config.persist,
        capacities: config.capacities,
    };
    let guard = Guard::start(settings, &tables::compile(&[], &Options::default())?)?;
    let (inherited, generation) = (guard.catalog(&known)?, guard.generation());
    let mut daemon = Daemon {
        config,
        pipeline: Pipeline::new(guard.records()?),
        reconciler: Reconciler::new(
            config,
            guard,
            &mut inputs.sources,
            loaded.policies,
            inherited,
            Instant::now(),
        ),
        fanout,
        socket: Socket::serve(listener),
        upkeep: Upkeep::new(state_dir),
        adoption: Adoption::default(),
        pauses: Pauses::default(),
        askers: HashMap::new(),
        surveys: JoinSet::new(),
        announced: Announced::Nothing,
        generation,
    };
    daemon.learn_names();

    let outcome = daemon
        .run(watch, hang_up, &mut inputs.stop, &mut inputs.scrapes)
        .await;
    daemon.stop();
    // Lets each connection write the last events to its client.
    tokio::task::yield_now().await;
    outcome
}

impl Daemon<'_> {
    async fn run(
        &mut self,
        mut watch: Watch,
        mut hang_up: Signal,
        stop: &mut Stop,
        scrapes: &mut mpsc::Receiver<Scrape>,
    ) -> Result<()> {
        let records = wait::readable(self.pipeline.as_fd().try_clone_to_owned()?)?;
        self.reconciler.step(Instant::now())?;
        while !self.reconciler.sources.wants_unload() {
            self.follow_the_reconciler()?;
            // Events and callers wait for the names of workloads.
            let has_started = !matches!(self.reconciler.phase(), Phase::Starting { .. });
            if self.reconciler.phase() == Phase::Live {
                look_up::stop_waiting();
            }
            let deadline = self.reconciler.deadline();
            tokio::select! {
                ready = records.readable(), if has_started => {
                    let mut ready = ready?;
                    if self.pump() {
                        ready.clear_ready();
                    }
                }
                () = wait::until(self.pipeline.deadline()), if has_started => drop(self.pump()),
                Some(call) = self.socket.calls.recv(), if has_started => self.answer(call),
                Some(Ok(surveyed)) = self.surveys.join_next() => self.conclude(surveyed),
                Some(scrape) = scrapes.recv() => self.answer_probe(scrape),
                () = self.reconciler.sources.changed() => self.reconciler.step(Instant::now())?,
                () = wait::until(deadline) => self.reconciler.step(Instant::now())?,
                change = watch.next() => match change {
                    Change::Policies => self.reconciler.reload(Instant::now()),
                    Change::Devices => self.reconciler.follow_devices(Instant::now()),
                },
                _ = hang_up.recv() => {
                    watch.refresh();
                    self.reconciler.reload(Instant::now());
                }
                () = look_up::late_answer() => self.reconciler.reload(Instant::now()),
                () = self.adoption.finished() => {}
                () = self.upkeep.due() => self.mend(),
                () = wait::until(self.pauses.deadline()) => self.mend(),
                () = stop.requested() => break,
            }
        }
        Ok(())
    }

    /// Publishes what is ready. Returns false if records are still waiting.
    pub fn pump(&mut self) -> bool {
        self.pipeline
            .pump(&mut self.fanout.with(self.reconciler.sources))
    }

    pub fn mend(&mut self) {
        let paused_by_cluster =
            (self.reconciler.sources.cluster.as_ref()).is_some_and(Cluster::wants_pause);
        (self.upkeep).mend(&mut self.reconciler.kernel, &self.socket, paused_by_cluster);
        let position = self.reconciler.kernel.switch().ok();
        for event in position
            .into_iter()
            .flat_map(|now| self.pauses.since_last_look(now))
        {
            warn!("{}", render::switch(&event));
            self.fanout.announce(event);
        }
    }

    /// Whether enforcement would outlast this process.
    pub fn is_persistent(&mut self) -> bool {
        self.config.persist && {
            self.mend();
            self.upkeep.is_pinned()
        }
    }

    fn follow_the_reconciler(&mut self) -> Result<()> {
        if self.generation != self.reconciler.kernel.generation() {
            self.generation = self.reconciler.kernel.generation();
            self.learn_names();
            // The next switch forgets the names that the waiting records may need.
            self.pump();
            self.adoption.want(&self.reconciler.in_force().programs);
        }
        self.adoption.start_if_due(&mut self.reconciler.kernel);
        if self.announced != Announced::Ready && !self.adoption.is_searching() {
            self.announce()?;
        }
        Ok(())
    }

    fn learn_names(&mut self) {
        let in_force = self.reconciler.in_force();
        self.pipeline
            .learn(in_force.catalog.clone(), in_force.devices.clone());
    }

    fn announce(&mut self) -> Result<()> {
        let (phase, sources) = (self.reconciler.phase(), &self.reconciler.sources);
        if self.announced == Announced::Nothing && !matches!(phase, Phase::Starting { .. }) {
            self.announced = Announced::Started;
            let _ = sd_notify::notify(&[NotifyState::Ready]);
        }
        // An engine that is away runs nothing new, but a cluster that is away does.
        if phase != Phase::Live || sources.cluster.is_some() && !sources.awaited().is_empty() {
            return Ok(());
        }
        self.announced = Announced::Ready;
        if let (Some(cluster), Some(key)) = (&sources.cluster, &self.config.remove_taint) {
            cluster.report(Report::RemoveTaint(key.clone()));
        }
        process::release_free_memory();
        self.mend();
        info!(
            "ready: a denial and a cap are proven through {}; {}",
            self.reconciler.kernel.mechanism(),
            self.reconciler.summary()
        );
        Ok(())
    }

    /// Writes the last events, however the loop has ended.
    fn stop(mut self) {
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
        let hooks_stay = !self.reconciler.sources.wants_unload() && self.is_persistent();
        let Reconciler {
            kernel, sources, ..
        } = self.reconciler;
        drop(kernel);
        let mut sink = self.fanout.with(sources);
        if hooks_stay {
            info!("stopping; enforcement goes on until `readguard unload`");
            self.pipeline.hand_over(&mut sink);
        } else {
            info!("stopping; nothing stays in the kernel");
            self.pipeline.flush(None, &mut sink);
        }
        drop(sink);
        self.fanout.close();
    }
}
