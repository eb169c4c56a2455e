//! Lists a resource and then watches it, for ever.
//!
//! kube's own `watcher` does not say when a watch is back, which the metrics
//! need, and wants a whole `ObjectMeta` for every object.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use anyhow::Context;
use futures_util::StreamExt;
use kube::api::WatchEvent;
use tokio::{
    sync::watch::Receiver,
    time::{Instant, timeout_at},
};

use super::{api::Api, objects::Object, refusal, refusal::Refusal};
use crate::{
    kubernetes::Update,
    workloads::{
        WorkloadSource,
        link::{Backoff, Link},
    },
};

pub const LONGEST_RETRY: Duration = Duration::from_secs(16);
/// The server ends each watch after a time in this range, so that nodes drift apart.
const WATCH_SECONDS: std::ops::Range<u32> = 240..290;
/// A watch that outlasts its time by this much has lost its connection.
const OVERDUE: Duration = Duration::from_secs(15);
/// A watch that ends sooner than this is not reopened without a pause.
const HEALTHY: Duration = Duration::from_secs(1);
const FORBIDDEN: u16 = 403;
const GONE: u16 = 410;

#[derive(Default)]
pub struct Query {
    pub path: String,
    pub fields: Option<String>,
    pub labels: Option<String>,
    pub metadata_only: bool,
}

impl Query {
    pub fn all(path: &str) -> Self {
        Self {
            path: path.to_owned(),
            ..Self::default()
        }
    }

    pub fn named(path: &str, name: &str) -> Self {
        Self::all(path).fields(format!("metadata.name={name}"))
    }

    pub fn fields(mut self, selector: String) -> Self {
        self.fields = Some(selector);
        self
    }

    pub fn labels(mut self, selector: &str) -> Self {
        self.labels = Some(selector.to_owned());
        self
    }

    pub fn metadata_only(mut self) -> Self {
        self.metadata_only = true;
        self
    }
}

pub enum Change<T> {
    Listed(Vec<T>),
    Applied(T),
    Deleted(T),
}

/// Keeps a value for each object of a small collection, and tells all of them at each change.
pub fn mirror<T: Object, V>(
    value: impl Fn(T) -> Option<V>,
    update: impl Fn(&BTreeMap<String, V>) -> Update,
) -> impl FnMut(Change<T>) -> Option<Update> {
    let mut values = BTreeMap::new();
    move |change| {
        let entry = |object: T| Some((object.metadata().name.clone(), value(object)?));
        match change {
            Change::Listed(objects) => values = objects.into_iter().filter_map(entry).collect(),
            Change::Applied(object) => {
                values.remove(&object.metadata().name);
                values.extend(entry(object));
            }
            Change::Deleted(object) => _ = values.remove(&object.metadata().name),
        }
        Some(update(&values))
    }
}

/// `hurry` says that the kubelet has heard of a pod, so the API server is there.
pub async fn follow<T: Object>(
    api: Api,
    query: Query,
    (mut link, mut hurry): (Link<Update>, Receiver<()>),
    mut update: impl FnMut(Change<T>) -> Option<Update>,
) {
    let mut backoff = Backoff::up_to(LONGEST_RETRY);
    let mut version = None;
    let source = link.source();
    while link.is_open() {
        let started = Instant::now();
        // A list is never cut short, or a burst of pods would let none end.
        let outcome = match list_if_due(&api, &query, &mut version, &mut link, &mut update).await {
            Ok(from) => {
                tokio::select! {
                    outcome = watch_once(&api, &query, &from, &mut version, &mut link, &mut update) => outcome,
                    // Only the watch of pods is known to lag, or to have died without a word.
                    Ok(()) = hurry.changed(), if source == WorkloadSource::Pods => {
                        version = None;
                        continue;
                    }
                }
            }
            Err(error) => Err(error),
        };
        let (lasted, mut refusal) = (started.elapsed() >= HEALTHY, None);
        match outcome {
            Ok(()) if lasted => {
                backoff.reset();
                continue;
            }
            Ok(()) => {}
            Err(error) if refusal::status_of(&error) == Some(GONE) => version = None,
            Err(error) => {
                if lasted && link.is_up() {
                    backoff.reset();
                    hurry.mark_unchanged();
                }
                if source == WorkloadSource::Pause && refusal::status_of(&error) == Some(FORBIDDEN)
                {
                    link.send(Update::PauseHidden).await;
                }
                link.down(&refusal::explain(&error)).await;
                refusal = Some(error);
            }
        }
        let pause = async {
            if let Some(error) = &refusal {
                refusal::heed(error).await;
            }
            backoff.wait().await;
        };
        tokio::select! {
            () = pause => {}
            // A server that has restarted would not resume from the old version.
            Ok(()) = hurry.changed() => {
                backoff.reset();
                version = None;
            }
        }
    }
}

/// Returns the version to watch from, and lists first if there is none.
async fn list_if_due<T: Object>(
    api: &Api,
    query: &Query,
    version: &mut Option<String>,
    link: &mut Link<Update>,
    update: &mut impl FnMut(Change<T>) -> Option<Update>,
) -> anyhow::Result<String> {
    if let Some(from) = version {
        return Ok(from.clone());
    }
    let (objects, listed) = api.list(query).await?;
    if let Some(update) = update(Change::Listed(objects)) {
        link.send(update).await;
    }
    Ok(version.insert(listed).clone())
}

/// Keeps `version` up to date, and clears it to ask for a new list.
async fn watch_once<T: Object>(
    api: &Api,
    query: &Query,
    from: &str,
    version: &mut Option<String>,
    link: &mut Link<Update>,
    update: &mut impl FnMut(Change<T>) -> Option<Update>,
) -> anyhow::Result<()> {
    let seconds = fastrand::u32(WATCH_SECONDS);
    let deadline = Instant::now() + Duration::from_secs(seconds.into()) + OVERDUE;
    let mut events = pin!(api.watch::<T>(query, from, seconds).await?);
    link.up().await;
    let silent = "the API server went silent";
    while let Some(event) = timeout_at(deadline, events.next()).await.context(silent)? {
        let (change, object): (fn(T) -> Change<T>, T) = match event {
            Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                (Change::Applied, object)
            }
            Ok(WatchEvent::Deleted(object)) => (Change::Deleted, object),
            Ok(WatchEvent::Bookmark(bookmark)) => {
                *version = Some(bookmark.metadata.resource_version);
                continue;
            }
            // Resuming would only meet the same event again.
            Ok(WatchEvent::Error(status)) => {
                *version = None;
                return Err(Refusal::of_watch(*status).into());
            }
            Err(error) => {
                *version = None;
                return Err(error.into());
            }
        };
        *version = Some(object.metadata().resource_version.clone());
        if let Some(update) = update(change(object)) {
            link.send(update).await;
        }
    }
    Ok(())
}
