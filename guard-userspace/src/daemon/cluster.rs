//! The guard's membership of a cluster: its policies, its switches and what it reports.

use std::{
    mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use anyhow::Result;
use guard_bpf::switch;
use guard_containers::kubernetes::{
    GuardPod, Notice, Report, Update, client,
    messages::Switches,
    notices::Limiter,
    policies::{ClusterPolicies, PolicyObject},
};
use guard_error::Failure;
use guard_policy::model::{Labels, Policy};
use tokio::sync::mpsc;
use tracing::{error, info, warn};

pub struct Cluster {
    policies: ClusterPolicies,
    /// Policies wait here for the pods, which they may exclude.
    new_policies: Option<Vec<Arc<PolicyObject>>>,
    /// `None` until the cluster has said.
    switches: Option<Switches>,
    /// When their ConfigMap was seen to go.
    switches_deleted: Option<Instant>,
    has_config_map: bool,
    /// Whether `readguard-pause` exists, once that is known. No release owns it, so no upgrade lifts it.
    has_pause: Option<bool>,
    node_labels: Labels,
    unreported: bool,
    limiter: Limiter,
    reports: mpsc::UnboundedSender<Report>,
    state_dir: PathBuf,
}

impl Cluster {
    pub async fn join(
        identity: &GuardPod,
        state_dir: &Path,
        updates: &mpsc::Sender<Update>,
    ) -> Result<Self> {
        Ok(Self {
            reports: client::start(identity, updates).await?,
            policies: ClusterPolicies::default(),
            new_policies: None,
            switches: None,
            switches_deleted: None,
            has_config_map: false,
            has_pause: None,
            node_labels: Labels::new(),
            unreported: false,
            limiter: Limiter::default(),
            state_dir: state_dir.to_owned(),
        })
    }

    /// Takes what is not about workloads. Returns whether the policies must be compiled again.
    pub fn take(&mut self, update: Update) -> bool {
        match update {
            Update::NodeLabels(labels) => {
                return mem::replace(&mut self.node_labels, labels) != self.node_labels;
            }
            Update::Policies(objects) => self.new_policies = Some(objects),
            Update::Switches(switches) => self.obey(switches),
            Update::Pause(exists) => {
                self.has_pause = Some(exists);
                self.follow_pause();
            }
            Update::PauseHidden => {
                self.has_pause.get_or_insert(false);
                self.follow_pause();
            }
            Update::Workloads(_) => {}
        }
        false
    }

    /// Call once the pods are known. Returns whether the policies must be compiled again.
    pub fn admit_new_policies(&mut self) -> bool {
        self.new_policies.take().is_some_and(|objects| {
            self.unreported = true;
            self.policies.update(objects)
        })
    }

    /// The ReadPolicy objects whose latest version is not in force, and why.
    pub fn refused_policies(&self) -> impl Iterator<Item = (&str, &Failure)> {
        self.policies.problems()
    }

    pub fn resolve<T>(
        &mut self,
        files: &[Policy],
        compile: impl Fn(&[Policy]) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.unreported = true;
        self.policies.resolve(files, &self.node_labels, compile)
    }

    /// Call only while the resolved policies are in force.
    pub fn report_verdicts(&mut self) {
        if mem::take(&mut self.unreported) {
            self.report(Report::Verdicts(self.policies.verdicts()));
        }
    }

    fn obey(&mut self, switches: Option<Switches>) {
        if self.has_config_map != switches.is_some() {
            self.has_config_map = switches.is_some();
            self.switches_deleted = switches.is_none().then(Instant::now);
        }
        // An uninstall deletes the ConfigMap while guards still run, which must not load again.
        let switches = switches.unwrap_or(Switches {
            paused: false,
            unload: self.wants_unload(),
        });
        if self.switches.replace(switches).is_none() && !switches.unload {
            // An earlier guard in this pod may have left the annotation.
            self.report(Report::Unloaded(false));
        }
        self.follow_pause();
    }

    /// A pause needs neither policies nor working hooks, so it is obeyed on arrival.
    fn follow_pause(&self) {
        let paused = self.wants_pause();
        if !paused && (self.switches.is_none() || self.has_pause.is_none()) {
            return;
        }
        match switch::follow_cluster(&self.state_dir, paused) {
            Ok(true) if self.has_pause == Some(true) => {
                warn!("paused by the cluster: nothing is refused")
            }
            Ok(true) if paused => warn!(
                "paused by the cluster: nothing is refused; a forced upgrade resets the key `paused`, so create the ConfigMap readguard-pause too"
            ),
            Ok(true) => info!("resumed by the cluster"),
            Ok(false) => {}
            Err(error) => error!("cannot follow the cluster's `paused` switch: {error:#}"),
        }
    }

    pub fn wants_pause(&self) -> bool {
        self.has_pause == Some(true) || self.switches.is_some_and(|switches| switches.paused)
    }

    pub fn wants_unload(&self) -> bool {
        self.switches.is_some_and(|switches| switches.unload)
    }

    pub fn switches_deleted(&self) -> Option<Instant> {
        self.switches_deleted
    }

    pub fn warn(&mut self, notice: Notice) {
        if self.limiter.admits(&notice, Instant::now()) {
            self.report(Report::Warning(notice));
        }
    }

    pub fn report(&self, report: Report) {
        // The writer ends only with the runtime.
        let _ = self.reports.send(report);
    }
}
