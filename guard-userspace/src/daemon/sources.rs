//! What Docker and Kubernetes have said so far.

use std::{collections::BTreeMap, path::PathBuf, thread, time::Instant};

use anyhow::Result;
use guard_containers::{
    docker, kubernetes,
    kubernetes::Report,
    workloads::{
        Registry, Sandbox, Update, WorkloadSource, arrivals::Arrivals, cgroups, link::QUEUE,
    },
};
use tokio::sync::mpsc;

use super::{Config, cluster::Cluster};

pub struct Sources {
    pub registry: Registry,
    pub cluster: Option<Cluster>,
    /// The cluster's policies, or the node's labels, have changed since this was cleared.
    pub has_new_policies: bool,
    contacts: BTreeMap<WorkloadSource, Contact>,
    arrivals: Arrivals,
    sender: mpsc::Sender<kubernetes::Update>,
    updates: mpsc::Receiver<kubernetes::Update>,
}

#[derive(Clone, Copy, PartialEq)]
enum Contact {
    Awaited,
    NeverReached,
    Up,
    Lost,
}

impl Contact {
    fn awaited(sources: &[WorkloadSource]) -> BTreeMap<WorkloadSource, Self> {
        sources
            .iter()
            .map(|&source| (source, Self::Awaited))
            .collect()
    }

    fn was_heard(&self) -> bool {
        matches!(self, Self::Up | Self::Lost)
    }
}

impl Sources {
    pub async fn start(config: &Config) -> Result<Self> {
        let mut sources = Self::awaiting(&[]);
        let mut awaited = Vec::new();
        if let Some(host) = &config.docker {
            docker::start(host, &sources.sender)?;
            awaited.push(WorkloadSource::Docker);
        }
        if let Some(identity) = &config.kubernetes {
            sources.cluster =
                Some(Cluster::join(identity, &config.state_dir, &sources.sender).await?);
            awaited.extend(WorkloadSource::KUBERNETES);
            sources.arrivals = cgroups::root()
                .map(|it| Arrivals::under(&it))
                .unwrap_or_default();
        }
        let own_pod = config.kubernetes.as_ref().map(|own| own.pod.uid.clone());
        sources.registry = Registry::new(own_pod, config.hold.is_some());
        sources.contacts = Contact::awaited(&awaited);
        Ok(sources)
    }

    pub fn awaiting(sources: &[WorkloadSource]) -> Self {
        let (sender, updates) = mpsc::channel(QUEUE);
        Self {
            registry: Registry::default(),
            cluster: None,
            has_new_policies: false,
            contacts: Contact::awaited(sources),
            arrivals: Arrivals::default(),
            sender,
            updates,
        }
    }

    /// Searches these cgroups for sandboxes, beside the loop. What it finds arrives as updates.
    pub fn examine(&self, cgroups: Vec<(u64, PathBuf)>) {
        if cgroups.is_empty() {
            return;
        }
        let sender = self.sender.clone();
        let cgroups: Vec<_> = (cgroups.into_iter())
            .map(|(key, cgroup)| (key, cgroup, self.registry.names_runtime(key)))
            .collect();
        let search = move || {
            (cgroups.into_iter())
                .filter_map(|(key, cgroup, names_runtime)| {
                    Some(Update::Sandboxed(
                        key,
                        Sandbox::in_cgroup(&cgroup, names_runtime)?,
                    ))
                })
                .all(|found| sender.blocking_send(found.into()).is_ok())
        };
        if let Err(error) = thread::Builder::new()
            .name("sandboxes".into())
            .spawn(search)
        {
            tracing::warn!("cannot look for sandboxes, which then count as guarded: {error}");
        }
    }

    /// Returns when some source has spoken. Safe to cancel.
    pub async fn changed(&mut self) {
        let mut update = loop {
            tokio::select! {
                biased;
                Some(update) = self.updates.recv() => break update,
                pods = self.arrivals.next() => self.ask_about(&pods),
            }
        };
        // No source runs meanwhile, so this takes at most a queue's worth.
        loop {
            match (update, &mut self.cluster) {
                (kubernetes::Update::Workloads(update), _) => self.take(update, Instant::now()),
                (update, Some(cluster)) => self.has_new_policies |= cluster.take(update),
                (_, None) => {}
            }
            let Ok(next) = self.updates.try_recv() else {
                break;
            };
            update = next;
        }
        let knows_pods = [WorkloadSource::Pods, WorkloadSource::Namespaces]
            .iter()
            .all(|source| self.contacts.get(source).is_some_and(Contact::was_heard));
        if let Some(cluster) = self.cluster.as_mut().filter(|_| knows_pods) {
            self.has_new_policies |= cluster.admit_new_policies();
        }
    }

    pub fn ignore_arrivals(&mut self) {
        self.arrivals = Arrivals::default();
    }

    /// The kubelet has heard of these pods. If the guard has not, its watches lag or are backing off.
    fn ask_about(&self, pods: &[u64]) {
        let has_stranger = pods.iter().any(|&key| !self.registry.knows(key));
        if let Some(cluster) = self.cluster.as_ref().filter(|_| has_stranger) {
            cluster.report(Report::UnknownPod);
        }
    }

    pub fn take(&mut self, update: Update, now: Instant) {
        let registry = &mut self.registry;
        match update {
            Update::Listed(source, workloads) => registry.replace(source, workloads, now),
            Update::Changed(workload) => registry.insert(workload),
            Update::Departed(workload) => registry.depart(&workload, now),
            Update::NamespaceTags(tags) => registry.set_namespace_tags(tags),
            Update::RuntimeHandlers(handlers) => registry.set_runtime_handlers(handlers),
            Update::Sandboxed(key, sandbox) => registry.set_sandbox(key, sandbox),
            Update::Up(source, up) => {
                let contact = self.contacts.entry(source).or_insert(Contact::Awaited);
                *contact = match (up, contact.was_heard()) {
                    (true, _) => Contact::Up,
                    (false, true) => Contact::Lost,
                    (false, false) => Contact::NeverReached,
                };
            }
        }
    }

    pub fn have_all_answered_or_failed(&self) -> bool {
        self.contacts
            .values()
            .all(|&contact| contact != Contact::Awaited)
    }

    /// The sources that have not yet told what they have.
    pub fn awaited(&self) -> Vec<&'static str> {
        (self.contacts.iter())
            .filter(|(source, contact)| !contact.was_heard() && **source != WorkloadSource::Pause)
            .map(|(source, _)| source.name())
            .collect()
    }

    /// Each source, and whether it is followed now.
    pub fn followed(&self) -> Vec<(&'static str, bool)> {
        (self.contacts.iter())
            .map(|(source, &contact)| (source.name(), contact == Contact::Up))
            .collect()
    }

    pub fn wants_unload(&self) -> bool {
        self.cluster.as_ref().is_some_and(Cluster::wants_unload)
    }
}
