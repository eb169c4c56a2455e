//! The guard's standing in a cluster: its policies, its switches and what it reports.

use std::{
    mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use anyhow::Result;
use tokio::sync::mpsc;
use tracing::{error, info, warn};

use crate::{
    engine::bpf::switch,
    error::Failure,
    policy::model::{Labels, Policy},
    workload::{
        containers::{
            Update,
            link::{Control, Request},
            model::Identity,
            notices::{Limiter, Notice},
            policies::{ClusterPolicies, PolicyObject},
        },
        kubernetes,
    },
};

pub struct Cluster {
    pub policies: ClusterPolicies,
    /// `None` until the cluster has said.
    control: Option<Control>,
    node_labels: Labels,
    unreported: bool,
    limiter: Limiter,
    requests: mpsc::UnboundedSender<Request>,
    state_dir: PathBuf,
}

impl Cluster {
    pub async fn join(
        identity: &Identity,
        state_dir: &Path,
        updates: &mpsc::Sender<Update>,
    ) -> Result<Self> {
        Ok(Self {
            requests: kubernetes::start(identity, updates).await?,
            policies: ClusterPolicies::default(),
            control: None,
            node_labels: Labels::new(),
            unreported: false,
            limiter: Limiter::default(),
            state_dir: state_dir.to_owned(),
        })
    }

    /// Returns whether the policies must be compiled again.
    pub fn set_node_labels(&mut self, labels: Labels) -> bool {
        mem::replace(&mut self.node_labels, labels) != self.node_labels
    }

    /// Returns whether the policies must be compiled again.
    pub fn set_policies(&mut self, objects: Vec<Arc<PolicyObject>>) -> bool {
        self.unreported = true;
        self.policies.update(objects)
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
    pub fn report(&mut self) {
        if mem::take(&mut self.unreported) {
            self.ask(Request::Report(self.policies.verdicts()));
        }
    }

    /// A pause needs neither policies nor working hooks, so it is obeyed on arrival.
    pub fn obey(&mut self, control: Option<Control>) {
        // An uninstall deletes the ConfigMap while guards still run, which must not load again.
        let control = control.unwrap_or(Control {
            paused: false,
            unload: self.wants_unload(),
        });
        if self.control.replace(control).is_none() && !control.unload {
            // An earlier guard in this pod may have left the annotation.
            self.ask(Request::Unloaded(false));
        }
        match switch::follow_cluster(&self.state_dir, control.paused) {
            Ok(true) if control.paused => warn!("paused by the cluster: nothing is refused"),
            Ok(true) => info!("resumed by the cluster"),
            Ok(false) => {}
            Err(error) => error!("cannot follow the cluster's `paused` switch: {error:#}"),
        }
    }

    pub fn wants_unload(&self) -> bool {
        self.control.is_some_and(|control| control.unload)
    }

    pub fn warn(&mut self, notice: Notice) {
        if self.limiter.admits(&notice, Instant::now()) {
            self.ask(Request::Warn(notice));
        }
    }

    pub fn ask(&self, request: Request) {
        // The writer ends only with the runtime.
        let _ = self.requests.send(request);
    }
}
