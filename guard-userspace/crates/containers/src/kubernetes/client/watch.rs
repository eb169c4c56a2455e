//! Lists a resource and then watches it, for ever, as client-go's reflector does.
//!
//! kube's own `watcher` does not say when a watch has reconnected, which the metrics need, and it
//! keeps a whole `ObjectMeta` for every object.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use anyhow::Context;
use futures_util::StreamExt;
use hyper::StatusCode;
use kube::api::WatchEvent;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout_at},
};

use super::{
    api::{Api, ListQuery, MAX_RETRY_DELAY},
    error::{self, ApiError},
    objects::WatchedObject,
};
use crate::{
    kubernetes::ClusterUpdate,
    workloads::source::{Backoff, SourceSender, WorkloadSource},
};

/// The server ends each watch after a time in this range, so that nodes do not reconnect in step.
const WATCH_SECONDS: std::ops::Range<u32> = 240..290;
/// A watch that outlasts its time by this much has lost its connection.
const OVERDUE: Duration = Duration::from_secs(15);
/// A watch that ends sooner than this is reopened only after a backoff.
const MIN_HEALTHY: Duration = Duration::from_secs(1);

pub enum WatchChange<T> {
    Listed(Vec<T>),
    Applied(T),
    Deleted(T),
}

/// Keeps a value for each object of a small collection, and makes an update from all of them at
/// each change.
pub fn cached<T: WatchedObject, V>(
    value: impl Fn(T) -> Option<V>,
    update: impl Fn(&BTreeMap<String, V>) -> ClusterUpdate,
) -> impl FnMut(WatchChange<T>) -> Option<ClusterUpdate> {
    let mut values = BTreeMap::new();
    move |change| {
        let entry = |object: T| Some((object.metadata().name.clone(), value(object)?));
        match change {
            WatchChange::Listed(all) => values = all.into_iter().filter_map(entry).collect(),
            WatchChange::Applied(object) => {
                values.remove(&object.metadata().name);
                values.extend(entry(object));
            }
            WatchChange::Deleted(object) => _ = values.remove(&object.metadata().name),
        }
        Some(update(&values))
    }
}

/// What all the watches share.
pub struct Watches {
    pub api: Api,
    updates: mpsc::Sender<ClusterUpdate>,
    /// Ends every backoff. It is sent when the kubelet starts a pod that the guard has not heard
    /// of, which shows that the API server is up.
    pub relist: watch::Sender<()>,
}

impl Watches {
    pub fn new(api: Api, updates: &mpsc::Sender<ClusterUpdate>) -> Self {
        Self {
            api,
            updates: updates.clone(),
            relist: watch::Sender::default(),
        }
    }

    pub fn spawn<T: WatchedObject>(
        &self,
        source: WorkloadSource,
        query: ListQuery,
        to_update: impl FnMut(WatchChange<T>) -> Option<ClusterUpdate> + Send + 'static,
    ) {
        let reflector = Reflector {
            api: self.api.clone(),
            query,
            version: None,
            to_update: Box::new(to_update),
            sender: SourceSender::new(source, &self.updates),
        };
        tokio::spawn(reflector.run(self.relist.subscribe()));
    }
}

struct Reflector<T> {
    api: Api,
    query: ListQuery,
    /// The `resourceVersion` to watch from. `None` asks for a new list.
    version: Option<String>,
    to_update: Box<dyn FnMut(WatchChange<T>) -> Option<ClusterUpdate> + Send>,
    sender: SourceSender<ClusterUpdate>,
}

impl<T: WatchedObject> Reflector<T> {
    async fn run(mut self, mut relist: watch::Receiver<()>) {
        let (source, mut backoff) = (self.sender.source, Backoff::up_to(MAX_RETRY_DELAY));
        while self.sender.is_open() {
            let started = Instant::now();
            // `relist` never interrupts a list, or during a burst of pods none would finish.
            let outcome = match self.list_if_needed().await {
                Ok(from) => tokio::select! {
                    outcome = self.watch(&from) => outcome,
                    // An unknown pod shows only that the watch of pods lags, or has silently died.
                    Ok(()) = relist.changed(), if source == WorkloadSource::Pods => {
                        self.version = None;
                        continue;
                    }
                },
                Err(error) => Err(error),
            };
            let (was_healthy, mut failed) = (started.elapsed() >= MIN_HEALTHY, None);
            match outcome {
                Ok(()) if was_healthy => {
                    backoff.reset();
                    continue;
                }
                Ok(()) => {}
                Err(error) if error::has_status(&error, StatusCode::GONE) => self.version = None,
                Err(error) => {
                    if was_healthy && self.sender.is_up() {
                        backoff.reset();
                        relist.mark_unchanged();
                    }
                    if source == WorkloadSource::Pause
                        && error::has_status(&error, StatusCode::FORBIDDEN)
                    {
                        self.sender.send(ClusterUpdate::PauseHidden).await;
                    }
                    self.sender.down(&error::cause(&error)).await;
                    failed = Some(error);
                }
            }
            let delay = async {
                if let Some(error) = &failed {
                    error::wait_retry_after(error).await;
                }
                backoff.wait().await;
            };
            tokio::select! {
                () = delay => {}
                // A server that has restarted would not resume from the old version.
                Ok(()) = relist.changed() => {
                    backoff.reset();
                    self.version = None;
                }
            }
        }
    }

    /// Returns the version to watch from.
    async fn list_if_needed(&mut self) -> anyhow::Result<String> {
        if let Some(version) = &self.version {
            return Ok(version.clone());
        }
        let (objects, version) = self.api.list(&self.query).await?;
        self.publish(WatchChange::Listed(objects)).await;
        Ok(self.version.insert(version).clone())
    }

    async fn watch(&mut self, from: &str) -> anyhow::Result<()> {
        let seconds = fastrand::u32(WATCH_SECONDS);
        let deadline = Instant::now() + Duration::from_secs(seconds.into()) + OVERDUE;
        let mut events = pin!(self.api.watch::<T>(&self.query, from, seconds).await?);
        self.sender.up().await;
        let silent = "the API server went silent";
        while let Some(event) = timeout_at(deadline, events.next()).await.context(silent)? {
            // After an error event, or one that cannot be parsed, resuming would meet it again.
            self.version = None;
            let (change, object): (fn(T) -> WatchChange<T>, T) = match event? {
                WatchEvent::Added(it) | WatchEvent::Modified(it) => (WatchChange::Applied, it),
                WatchEvent::Deleted(it) => (WatchChange::Deleted, it),
                WatchEvent::Bookmark(bookmark) => {
                    self.version = Some(bookmark.metadata.resource_version);
                    continue;
                }
                WatchEvent::Error(status) => return Err(ApiError::of_watch(*status).into()),
            };
            self.version = Some(object.metadata().resource_version.clone());
            self.publish(change(object)).await;
        }
        Ok(())
    }

    async fn publish(&mut self, change: WatchChange<T>) {
        if let Some(update) = (self.to_update)(change) {
            self.sender.send(update).await;
        }
    }
}
