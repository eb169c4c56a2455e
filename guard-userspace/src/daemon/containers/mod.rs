//! Keeps the kernel in step with Docker and Kubernetes.

mod cluster;
mod follow;
mod status;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::sync::mpsc;

pub use self::cluster::Cluster;
pub(super) use self::status::key_of;
use super::{Config, sleep_until};
use crate::error::Failure;
use crate::workload::{
    containers::{Registry, Source, Update, link::QUEUE, policies::PolicyObject},
    docker,
};

/// How long start-up waits for a source that neither answers nor fails. At
/// boot, a socket-activated engine may itself be waiting for the guard.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Containers {
    pub registry: Registry,
    pub cluster: Option<Cluster>,
    sources: BTreeMap<Source, Contact>,
    updates: mpsc::Receiver<Update>,
    /// Policies wait here for the pods, which they may exclude.
    new_policies: Option<Vec<Arc<PolicyObject>>>,
    /// Until every source has answered or failed, or this time has come.
    starting_until: Option<Instant>,
    next_sweep: Option<Instant>,
    last_sweep: Instant,
    /// The policies that should be in force are not yet.
    outdated: bool,
    /// The workloads that have been reported as unguardable, by id.
    reported: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Contact {
    Awaited,
    NeverReached,
    Up,
    Lost,
}

impl Contact {
    fn was_heard(&self) -> bool {
        matches!(self, Self::Up | Self::Lost)
    }
}

impl Containers {
    pub async fn start(config: &Config) -> Result<Self> {
        let (sender, updates) = mpsc::channel(QUEUE);
        let (mut sources, mut cluster) = (Vec::new(), None);
        if let Some(host) = &config.docker {
            docker::start(host, &sender)?;
            sources.push(Source::Docker);
        }
        if let Some(identity) = &config.kubernetes {
            cluster = Some(Cluster::join(identity, &config.state_dir, &sender).await?);
            sources.extend(Source::KUBERNETES);
        }
        let own_pod = config.kubernetes.as_ref().map(|own| own.pod.uid.clone());
        Ok(Self {
            registry: Registry::new(own_pod, config.hold.is_some()),
            cluster,
            sources: (sources.into_iter().map(|source| (source, Contact::Awaited))).collect(),
            updates,
            new_policies: None,
            starting_until: None,
            next_sweep: None,
            last_sweep: Instant::now(),
            outdated: true,
            reported: HashSet::new(),
        })
    }

    /// Starts the wait for the sources. They make no progress while the hooks load.
    pub fn begin_waiting(&mut self) {
        self.starting_until = Some(Instant::now() + PATIENCE);
    }

    /// Returns when there is something to act on. Safe to cancel.
    pub async fn changed(&mut self) {
        let deadline = self.starting_until.into_iter().chain(self.next_sweep).min();
        tokio::select! {
            Some(update) = self.updates.recv() => self.take(update),
            () = sleep_until(deadline) => {}
        }
        // No source runs meanwhile, so this takes at most a queue's worth.
        while let Ok(update) = self.updates.try_recv() {
            self.take(update);
        }
        let knows_pods = [Source::Pods, Source::Namespaces]
            .iter()
            .all(|source| self.sources.get(source).is_some_and(Contact::was_heard));
        if let Some(cluster) = &mut self.cluster
            && let Some(objects) = self.new_policies.take_if(|_| knows_pods)
        {
            self.outdated |= cluster.set_policies(objects);
        }
    }

    /// Whether it is too early to name events or to answer for workloads.
    pub fn is_starting(&self) -> bool {
        self.starting_until.is_some()
    }

    /// The sources that have not yet told what they have.
    pub fn awaited(&self) -> Vec<&'static str> {
        (self.sources.iter())
            .filter(|(_, contact)| !contact.was_heard())
            .map(|(source, _)| source.name())
            .collect()
    }

    /// Each source, and whether it is followed now.
    pub fn sources(&self) -> Vec<(&'static str, bool)> {
        (self.sources.iter())
            .map(|(source, &contact)| (source.name(), contact == Contact::Up))
            .collect()
    }

    /// The ReadPolicy objects whose latest version is not in force, and why.
    pub fn refused_policies(&self) -> impl Iterator<Item = (&str, &Failure)> {
        self.cluster
            .iter()
            .flat_map(|cluster| cluster.policies.problems())
    }

    pub fn wants_unload(&self) -> bool {
        self.cluster.as_ref().is_some_and(Cluster::wants_unload)
    }

    /// Forgets every workload, for a guard that enforces nothing.
    pub fn stand_by(&mut self) {
        self.registry = Registry::default();
        (self.starting_until, self.next_sweep) = (None, None);
    }

    fn take(&mut self, update: Update) {
        let (registry, now) = (&mut self.registry, Instant::now());
        match (update, &mut self.cluster) {
            (Update::Listed(source, workloads), _) => registry.replace(source, workloads, now),
            (Update::Changed(workload), _) => registry.insert(workload),
            (Update::Departed(workload), _) => registry.depart(&workload, now),
            (Update::NamespaceTags(tags), _) => registry.set_namespace_tags(tags),
            (Update::RuntimeHandlers(handlers), _) => registry.set_runtime_handlers(handlers),
            (Update::Up(source, up), _) => {
                let contact = self.sources.entry(source).or_insert(Contact::Awaited);
                *contact = match (up, *contact) {
                    (true, _) => Contact::Up,
                    (false, Contact::Awaited | Contact::NeverReached) => Contact::NeverReached,
                    (false, Contact::Up | Contact::Lost) => Contact::Lost,
                };
            }
            (Update::NodeLabels(labels), Some(cluster)) => {
                self.outdated |= cluster.set_node_labels(labels)
            }
            (Update::Policies(objects), _) => self.new_policies = Some(objects),
            (Update::Control(control), Some(cluster)) => cluster.obey(control),
            (_, None) => {}
        }
    }
}
