//! The loaded guard with all its parts, from start to stop.

use std::time::Instant;

use anyhow::Result;
use guard_bpf::{BpfGuard, Pipeline, Settings, pins::Pins};
use guard_containers::kubernetes::ClusterRequest;
use guard_control::state_dir::StateDir;
use guard_engine::Scope;
use guard_events::{render, writer::EventWriter};
use guard_linux::process;
use guard_policy::{tables, tables::CompileOptions};
use guard_resolve::selectors;
use sd_notify::NotifyState;
use tracing::{info, warn};

use super::{
    adoption::Adoption,
    config::DaemonConfig,
    fanout::Fanout,
    maintenance::Maintenance,
    pauses::PauseTracker,
    reconciler::{Reconciler, SyncPhase, compile},
    socket::ControlSocket,
    sources::Sources,
};
use crate::logging;

pub struct Daemon<'a> {
    pub config: &'a DaemonConfig,
    pub reconciler: Reconciler<'a, BpfGuard>,
    pub pipeline: Pipeline,
    pub fanout: Fanout,
    pub socket: ControlSocket,
    pub maintenance: Maintenance,
    pub adoption: Adoption,
    pub pauses: PauseTracker,
    pub announced: Announced,
    /// The generation of the policies that `pipeline` and `adoption` know.
    generation: u64,
}

/// How much of the start-up has been announced.
#[derive(Clone, Copy, PartialEq)]
pub enum Announced {
    Nothing,
    /// systemd has been notified, so a Docker daemon that is ordered after the guard can start.
    Started,
    Ready,
}

impl<'a> Daemon<'a> {
    /// Checks the policy files, and attaches the LSM hooks. The reconciler's first step then puts
    /// the policies in force.
    pub fn start(
        config: &'a DaemonConfig,
        sources: &'a mut Sources,
        open_outlets: impl FnOnce() -> Result<Vec<EventWriter>>,
    ) -> Result<Self> {
        // Pinned rules stay in force if the load fails, so a blank file must not lift them.
        let loaded = match Pins::of(&config.state_dir).exist() {
            true => compile::load_files(config, guard_resolve::load)?,
            false => compile::load_files(config, guard_resolve::load_at_start)?,
        };
        logging::print_diagnostics(&loaded.warnings);
        // A bad policy is refused before anything is attached.
        let known = selectors::name_table(&compile::for_host(&loaded.policies, config)?);
        let mut state_dir = StateDir::claim(&config.state_dir)?;
        let fanout = Fanout::new(open_outlets()?);
        // Clients queue from here on, so that an `exec` during a restart waits for this guard.
        let listener = state_dir.listen()?;

        let settings = Settings {
            state_dir: Some(&config.state_dir),
            persist: config.persist,
            capacities: config.capacities,
        };
        let guard = BpfGuard::start(settings, &tables::compile(&[], &CompileOptions::default())?)?;
        let (inherited, generation) = (guard.name_table(&known)?, guard.generation());
        let (files, now) = (loaded.policies, Instant::now());
        let mut daemon = Self {
            config,
            pipeline: Pipeline::new(guard.records()?),
            reconciler: Reconciler::new(config, guard, sources, files, inherited, now),
            fanout,
            socket: ControlSocket::serve(listener),
            maintenance: Maintenance::new(state_dir),
            adoption: Adoption::default(),
            pauses: PauseTracker::default(),
            announced: Announced::Nothing,
            generation,
        };
        daemon.update_names();
        Ok(daemon)
    }

    /// Publishes the events that are ready. Returns false if the ring buffer still holds records.
    pub fn pump(&mut self) -> bool {
        let mut sink = self.fanout.with(self.reconciler.sources);
        self.pipeline.pump(&mut sink)
    }

    /// Publishes every event of a run so far, even those that are still being folded.
    pub fn flush(&mut self, run: u64) {
        let mut sink = self.fanout.with(self.reconciler.sources);
        self.pipeline.flush(Some(run), &mut sink);
    }

    /// Puts back deleted pins and state files, and publishes any pause or resume since the last call.
    pub fn repair(&mut self) {
        let paused_by_cluster = self.reconciler.sources.wants_pause();
        (self.maintenance).repair(&mut self.reconciler.kernel, &self.socket, paused_by_cluster);
        if let Ok(position) = self.reconciler.kernel.pause_status() {
            for event in self.pauses.update(position) {
                warn!("{}", render::pause_or_resume(&event));
                self.fanout.announce(event);
                self.send_process_rules(None);
            }
        }
    }

    /// Whether the self-test passes: the guard's own probe is denied and capped.
    pub fn verify(&mut self) -> bool {
        self.maintenance.verify(&mut self.reconciler.kernel)
    }

    /// Whether enforcement would outlast this process.
    pub fn is_persistent(&mut self) -> bool {
        self.config.persist && {
            self.repair();
            self.maintenance.is_pinned()
        }
    }

    /// Tells the other parts of any new policies that the reconciler has put in force.
    pub fn sync_with_reconciler(&mut self) {
        if self.generation != self.reconciler.kernel.generation() {
            self.generation = self.reconciler.kernel.generation();
            self.update_names();
            self.send_process_rules(None);
            // The next change of policies drops names that the waiting records may need.
            self.pump();
            self.adoption.request(&self.reconciler.in_force().programs);
        }
        self.adoption.start_if_due(&mut self.reconciler.kernel);
        if self.announced != Announced::Ready && !self.adoption.is_searching() {
            self.announce();
        }
    }

    /// The guard applies no process rules. Each `exec` under it does, for its own command.
    pub fn send_process_rules(&mut self, connection: Option<u64>) {
        let policies = &self.reconciler.in_force().policies;
        // An earlier guard's are known only by name, so a run keeps what that guard sent it.
        if policies.is_empty() {
            return;
        }
        let is_paused = self.reconciler.kernel.is_paused().unwrap_or(false);
        self.fanout.send_process_rules(connection, |tag| {
            let of_policy = |policy| Scope::process_rules_of(policy, tag, is_paused);
            policies.iter().filter_map(of_policy).collect()
        });
    }

    fn update_names(&mut self) {
        let in_force = self.reconciler.in_force();
        (self.pipeline).set_names(in_force.names.clone(), in_force.devices.clone());
    }

    fn announce(&mut self) {
        let (phase, sources) = (self.reconciler.phase(), &self.reconciler.sources);
        if self.announced == Announced::Nothing && self.reconciler.has_started() {
            self.announced = Announced::Started;
            let _ = sd_notify::notify(&[NotifyState::Ready]);
        }
        // No container starts while Docker is down, but pods do while the API server is out of reach.
        let awaits_cluster = sources.cluster.is_some() && !sources.awaited().is_empty();
        if phase != SyncPhase::Live || awaits_cluster {
            return;
        }
        self.announced = Announced::Ready;
        if let (Some(cluster), Some(key)) = (&sources.cluster, &self.config.remove_taint) {
            cluster.report(ClusterRequest::RemoveTaint(key.clone()));
        }
        process::release_free_memory();
        self.repair();
        info!(
            "ready: a denial and a cap are proven through {}; {}",
            self.reconciler.kernel.mechanism(),
            self.reconciler.summary()
        );
    }

    /// Lets go of the kernel, and writes the last events.
    pub fn stop(mut self) {
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
        let hooks_stay = !self.reconciler.sources.wants_unload() && self.is_persistent();
        drop(self.reconciler.kernel);
        let mut sink = self.fanout.with(self.reconciler.sources);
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
