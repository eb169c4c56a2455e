//! Follows the containers of Docker, or of Podman through its compatible socket.

mod api;
mod container;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    path::PathBuf,
    pin::pin,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::Context;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, FuturesUnordered},
};
use guard_error::Failure;
use tokio::sync::mpsc;

use self::api::{ContainerDetails, DockerApi, DockerEvent};
use crate::workloads::{
    WorkloadSource, WorkloadUpdate,
    model::Workload,
    source::{Backoff, SourceSender},
};

/// Short, because containers with a restart policy start along with Docker, and a retry is cheap.
const MAX_RETRY_DELAY: Duration = Duration::from_millis(500);
const INSPECTS_AT_ONCE: usize = 8;
const GONE: &str = "the engine went away";

/// Follows the Docker daemon at `host` for as long as `updates` has a receiver.
pub fn start<Message: From<WorkloadUpdate> + Send + 'static>(
    host: &str,
    updates: &mpsc::Sender<Message>,
) -> Result<(), Failure> {
    let Some(socket) = host.strip_prefix("unix://").map(PathBuf::from) else {
        return Err(Failure::new(
            "docker.not-local",
            format_args!(
                "DOCKER_HOST is `{host}`, but only an engine on this kernel can be guarded"
            ),
            "name its socket, as in DOCKER_HOST=unix:///var/run/docker.sock",
        ));
    };
    let host = host.to_owned();
    let mut sender = SourceSender::new(WorkloadSource::Docker, updates);
    tokio::spawn(async move {
        let mut backoff = Backoff::up_to(MAX_RETRY_DELAY);
        while sender.is_open() {
            if let Err(error) = follow(DockerApi(&socket), &mut sender).await {
                sender.down(&format!("{host}: {error:#}")).await;
            }
            backoff.wait().await;
        }
    });
    Ok(())
}

async fn follow(
    api: DockerApi<'_>,
    sender: &mut SourceSender<impl From<WorkloadUpdate>>,
) -> anyhow::Result<()> {
    // `since` makes Docker replay what happens before the subscription, but only its last 256
    // events, so events are read while the list is fetched.
    let since = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    let mut events = pin!(stream::once(api.events(since)).try_flatten());
    let (mut listing, mut meanwhile) = (pin!(list(&api)), Vec::new());
    let mut known = loop {
        tokio::select! {
            known = &mut listing => break known.context("cannot list containers")?,
            event = events.next() => meanwhile.push(Ok(event.context(GONE)??)),
        }
    };
    let listed = known.values().cloned().collect();
    sender
        .send(WorkloadUpdate::Listed(WorkloadSource::Docker, listed))
        .await;
    sender.up().await;

    let mut events = stream::iter(meanwhile).chain(events);
    let mut inspections = FuturesUnordered::new();
    loop {
        let update = tokio::select! {
            event = events.next() => {
                let count = known.len();
                let update = apply(&mut known, event.context(GONE)??);
                // The event registers a container at once. Its runtime can come later.
                if let Some(WorkloadUpdate::Changed(new)) = &update && known.len() > count {
                    inspections.push(api.inspect(new.id.clone()));
                }
                update
            }
            Some(details) = inspections.next() => {
                details.and_then(|details| add_details(&mut known, details)).map(WorkloadUpdate::Changed)
            }
        };
        if let Some(update) = update {
            sender.send(update).await;
        }
    }
}

async fn list(api: &DockerApi<'_>) -> anyhow::Result<HashMap<String, Workload>> {
    let mut known: HashMap<_, _> = (api.containers().await?.into_iter())
        .map(container::from_summary)
        .map(|container| (container.id.clone(), container))
        .collect();
    let mut inspections = stream::iter(known.keys().cloned().collect::<Vec<_>>())
        .map(|id| api.inspect(id))
        .buffer_unordered(INSPECTS_AT_ONCE);
    while let Some(details) = inspections.next().await {
        details.and_then(|details| add_details(&mut known, details));
    }
    Ok(known)
}

fn add_details(
    known: &mut HashMap<String, Workload>,
    details: ContainerDetails,
) -> Option<Workload> {
    let container = known.get_mut(&details.id)?;
    container::add_details(container, details);
    Some(container.clone())
}

fn apply(known: &mut HashMap<String, Workload>, event: DockerEvent) -> Option<WorkloadUpdate> {
    let actor = event.actor?;
    let seen = container::from_event(actor.id?, actor.attributes.unwrap_or_default());
    // `died` and `remove` are Podman's words.
    let running = match event.action?.as_str() {
        "create" | "rename" => None,
        "start" => Some(true),
        "die" | "died" => Some(false),
        "destroy" | "remove" => return known.remove(&seen.id).map(WorkloadUpdate::Deleted),
        _ => return None,
    };
    let name = seen.name.clone();
    let container = known.entry(seen.id.clone()).or_insert(seen);
    container.running = running.unwrap_or(container.running);
    if !name.is_empty() {
        container::rename(container, name);
    }
    Some(WorkloadUpdate::Changed(container.clone()))
}
