//! Keeps what Docker and Kubernetes have reported so far, and whether each is reachable.

mod cluster;

use std::{collections::BTreeMap, path::PathBuf, thread, time::Instant};

use anyhow::Result;
use guard_containers::{
    docker, kubernetes,
    kubernetes::ClusterRequest,
    workloads::{
        PodCgroupNotifier, QUEUE_LENGTH, Sandbox, WorkloadRegistry, WorkloadSource, WorkloadUpdate,
        cgroups,
    },
};
use tokio::sync::mpsc;

use self::cluster::ClusterSource;
use super::config::DaemonConfig;

pub struct Sources {
    pub registry: WorkloadRegistry,
    pub cluster: Option<ClusterSource>,
    /// The cluster's policies, or the node's labels, have changed since this was cleared.
    pub has_new_policies: bool,
    states: BTreeMap<WorkloadSource, SourceState>,
    /// Notices the cgroups that the kubelet creates for new pods.
    arrivals: PodCgroupNotifier,
    sender: mpsc::Sender<kubernetes::ClusterUpdate>,
    updates: mpsc::Receiver<kubernetes::ClusterUpdate>,
}

#[derive(Clone, Copy, PartialEq)]
enum SourceState {
    Awaited,
    NeverReached,
    Up,
    Lost,
}

impl SourceState {
    fn has_answered(&self) -> bool {
        matches!(self, Self::Up | Self::Lost)
    }
}

impl Sources {
    pub async fn start(config: &DaemonConfig) -> Result<Self> {
        let mut sources = Self::new();
        if let Some(host) = &config.docker {
            docker::start(host, &sources.sender)?;
            sources.wait_for(&[WorkloadSource::Docker]);
        }
        if let Some(own_pod) = &config.kubernetes {
            sources.cluster =
                Some(ClusterSource::join(own_pod, &config.state_dir, &sources.sender).await?);
            sources.wait_for(&WorkloadSource::KUBERNETES);
            sources.arrivals = cgroups::root()
                .map(|it| PodCgroupNotifier::under(&it))
                .unwrap_or_default();
        }
        let own_pod = config.kubernetes.as_ref().map(|own| own.pod.uid.clone());
        sources.registry = WorkloadRegistry::new(own_pod, config.hold.is_some());
        Ok(sources)
    }

    pub fn new() -> Self {
        let (sender, updates) = mpsc::channel(QUEUE_LENGTH);
        Self {
            registry: WorkloadRegistry::default(),
            cluster: None,
            has_new_policies: false,
            states: BTreeMap::new(),
            arrivals: PodCgroupNotifier::default(),
            sender,
            updates,
        }
    }

    pub fn wait_for(&mut self, sources: &[WorkloadSource]) {
        (self.states).extend(sources.iter().map(|&source| (source, SourceState::Awaited)));
    }

    /// Searches these cgroups for sandboxes, on another thread. The results arrive as updates.
    pub fn find_sandboxes(&self, cgroups: Vec<(u64, PathBuf)>) {
        if cgroups.is_empty() {
            return;
        }
        let sender = self.sender.clone();
        let cgroups: Vec<_> = (cgroups.into_iter())
            .map(|(key, cgroup)| (key, cgroup, self.registry.has_custom_runtime(key)))
            .collect();
        let search = move || {
            for (key, cgroup, names_runtime) in cgroups {
                if let Some(sandbox) = Sandbox::in_cgroup(&cgroup, names_runtime) {
                    let update = WorkloadUpdate::Sandboxed(key, sandbox);
                    sender.blocking_send(update.into()).ok()?;
                }
            }
            Some(())
        };
        let thread = thread::Builder::new().name("sandboxes".into());
        if let Err(error) = thread.spawn(search) {
            tracing::warn!("cannot look for sandboxes, which then count as guarded: {error}");
        }
    }

    /// Waits for an update, and applies all that have arrived. Safe to cancel.
    pub async fn changed(&mut self) {
        let mut update = loop {
            tokio::select! {
                biased;
                Some(update) = self.updates.recv() => break update,
                pods = self.arrivals.next() => self.report_unknown_pods(&pods),
            }
        };
        // No source's task runs during this loop, so it takes at most a full queue.
        loop {
            match (update, &mut self.cluster) {
                (kubernetes::ClusterUpdate::Workloads(update), _) => {
                    self.apply(update, Instant::now())
                }
                (update, Some(cluster)) => self.has_new_policies |= cluster.apply(update),
                (_, None) => {}
            }
            let Ok(next) = self.updates.try_recv() else {
                break;
            };
            update = next;
        }
        let has_answered = |source| self.states.get(source).is_some_and(|it| it.has_answered());
        let knows_pods =
            has_answered(&WorkloadSource::Pods) && has_answered(&WorkloadSource::Namespaces);
        if let Some(cluster) = self.cluster.as_mut().filter(|_| knows_pods) {
            self.has_new_policies |= cluster.admit_new_policies();
        }
    }

    pub fn stop_watching_cgroups(&mut self) {
        self.arrivals = PodCgroupNotifier::default();
    }

    /// The kubelet has created these pods. If the guard does not know one, its watch on the API
    /// server lags or is backing off.
    fn report_unknown_pods(&self, pods: &[u64]) {
        let has_unknown_pod = pods.iter().any(|&key| !self.registry.contains(key));
        if let Some(cluster) = self.cluster.as_ref().filter(|_| has_unknown_pod) {
            cluster.report(ClusterRequest::UnknownPod);
        }
    }

    pub fn apply(&mut self, update: WorkloadUpdate, now: Instant) {
        let registry = &mut self.registry;
        match update {
            WorkloadUpdate::Listed(source, workloads) => registry.replace(source, workloads, now),
            WorkloadUpdate::Changed(workload) => registry.insert(workload),
            WorkloadUpdate::Deleted(workload) => registry.mark_deleted(&workload, now),
            WorkloadUpdate::NamespaceTags(tags) => registry.set_namespace_tags(tags),
            WorkloadUpdate::RuntimeHandlers(handlers) => registry.set_runtime_handlers(handlers),
            WorkloadUpdate::Sandboxed(key, sandbox) => registry.set_sandbox(key, sandbox),
            WorkloadUpdate::Up(source, up) => {
                let state = self.states.entry(source).or_insert(SourceState::Awaited);
                *state = match (up, state.has_answered()) {
                    (true, _) => SourceState::Up,
                    (false, true) => SourceState::Lost,
                    (false, false) => SourceState::NeverReached,
                };
            }
        }
    }

    pub fn have_all_answered_or_failed(&self) -> bool {
        self.states
            .values()
            .all(|&state| state != SourceState::Awaited)
    }

    /// The sources that have not yet listed their objects.
    pub fn awaited(&self) -> Vec<&'static str> {
        (self.states.iter())
            .filter(|(source, state)| !state.has_answered() && **source != WorkloadSource::Pause)
            .map(|(source, _)| source.name())
            .collect()
    }

    /// Each source, and whether it is followed now.
    pub fn followed(&self) -> Vec<(&'static str, bool)> {
        (self.states.iter())
            .map(|(source, &state)| (source.name(), state == SourceState::Up))
            .collect()
    }

    pub fn wants_pause(&self) -> bool {
        self.cluster.as_ref().is_some_and(|it| it.wants_pause())
    }

    pub fn wants_unload(&self) -> bool {
        self.cluster.as_ref().is_some_and(|it| it.wants_unload())
    }
}
