//! The guard's state as a member of a Kubernetes cluster: the cluster's policies, its switches for
//! pause and unload, and what the guard reports back.

use std::{
    mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use anyhow::Result;
use guard_bpf::pause;
use guard_containers::{
    kubernetes,
    kubernetes::{
        ClusterPolicies, ClusterRequest, ClusterUpdate, GuardPod, PodWarning, PolicyObject,
        Switches, WarningLimiter,
    },
};
use guard_error::Failure;
use guard_policy::model::{Labels, Policy};
use tokio::sync::mpsc;
use tracing::{error, info, warn};

pub struct ClusterSource {
    policies: ClusterPolicies,
    /// Policies wait here until the pods are known, since they may exclude some pods.
    new_policies: Option<Vec<Arc<PolicyObject>>>,
    /// `None` until the API server has first answered.
    switches: Option<Switches>,
    /// When the ConfigMap with the switches was deleted.
    switches_deleted: Option<Instant>,
    has_config_map: bool,
    /// Whether the ConfigMap `readguard-pause` exists, once that is known. No Helm release owns it,
    /// so an upgrade cannot lift the pause.
    has_pause: Option<bool>,
    node_labels: Labels,
    has_new_verdicts: bool,
    limiter: WarningLimiter,
    reports: mpsc::UnboundedSender<ClusterRequest>,
    state_dir: PathBuf,
}

impl ClusterSource {
    pub async fn join(
        own_pod: &GuardPod,
        state_dir: &Path,
        updates: &mpsc::Sender<ClusterUpdate>,
    ) -> Result<Self> {
        Ok(Self {
            reports: kubernetes::start(own_pod, updates).await?,
            policies: ClusterPolicies::default(),
            new_policies: None,
            switches: None,
            switches_deleted: None,
            has_config_map: false,
            has_pause: None,
            node_labels: Labels::new(),
            has_new_verdicts: false,
            limiter: WarningLimiter::default(),
            state_dir: state_dir.to_owned(),
        })
    }

    /// Applies any update but one about workloads. Returns whether the policies must be compiled
    /// again.
    pub fn apply(&mut self, update: ClusterUpdate) -> bool {
        match update {
            ClusterUpdate::NodeLabels(labels) => {
                return mem::replace(&mut self.node_labels, labels) != self.node_labels;
            }
            ClusterUpdate::Policies(objects) => self.new_policies = Some(objects),
            ClusterUpdate::Switches(switches) => self.set_switches(switches),
            ClusterUpdate::Pause(exists) => {
                self.has_pause = Some(exists);
                self.follow_pause();
            }
            ClusterUpdate::PauseHidden => {
                self.has_pause.get_or_insert(false);
                self.follow_pause();
            }
            ClusterUpdate::Workloads(_) => {}
        }
        false
    }

    /// Call once the pods are known. Returns whether the policies must be compiled again.
    pub fn admit_new_policies(&mut self) -> bool {
        self.new_policies.take().is_some_and(|objects| {
            self.has_new_verdicts = true;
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
        self.has_new_verdicts = true;
        self.policies.resolve(files, &self.node_labels, compile)
    }

    /// Call only while the resolved policies are in force.
    pub fn report_verdicts(&mut self) {
        if mem::take(&mut self.has_new_verdicts) {
            self.report(ClusterRequest::StatusPatches(
                self.policies.status_patches(),
            ));
        }
    }

    fn set_switches(&mut self, switches: Option<Switches>) {
        if self.has_config_map != switches.is_some() {
            self.has_config_map = switches.is_some();
            self.switches_deleted = switches.is_none().then(Instant::now);
        }
        // An uninstall deletes the ConfigMap while guards still run. They must not load again.
        let switches = switches.unwrap_or(Switches {
            paused: false,
            unload: self.wants_unload(),
        });
        if self.switches.replace(switches).is_none() && !switches.unload {
            // An earlier guard in this pod may have annotated it as unloaded.
            self.report(ClusterRequest::Unloaded(false));
        }
        self.follow_pause();
    }

    /// A pause needs neither policies nor working LSM hooks, so it takes effect at once.
    fn follow_pause(&self) {
        let paused = self.wants_pause();
        if !paused && (self.switches.is_none() || self.has_pause.is_none()) {
            return;
        }
        match pause::follow_cluster(&self.state_dir, paused) {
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

    pub fn warn(&mut self, notice: PodWarning) {
        if self.limiter.allows(&notice, Instant::now()) {
            self.report(ClusterRequest::Warning(notice));
        }
    }

    pub fn report(&self, report: ClusterRequest) {
        // The receiving task ends only with the runtime.
        let _ = self.reports.send(report);
    }
}
