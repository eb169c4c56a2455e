//! Follows the containers of a Docker engine, or of Podman's compatible socket.

mod container;
mod engine;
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

use self::engine::{Details, Engine, Event};
use crate::workloads::{
    Update, WorkloadSource,
    link::{Backoff, Link},
    model::Workload,
};

/// Containers with a restart policy start along with the engine, and a try costs little.
const LONGEST_RETRY: Duration = Duration::from_millis(500);
const INSPECTS_AT_ONCE: usize = 8;
const GONE: &str = "the engine went away";

/// Follows the engine at `host` for as long as `updates` has a receiver.
pub fn start<Message: From<Update> + Send + 'static>(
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
    let (host, mut link) = (host.to_owned(), Link::new(WorkloadSource::Docker, updates));
    tokio::spawn(async move {
        let mut backoff = Backoff::up_to(LONGEST_RETRY);
        while link.is_open() {
            if let Err(error) = follow(Engine(&socket), &mut link).await {
                link.down(&format!("{host}: {error:#}")).await;
            }
            backoff.wait().await;
        }
    });
    Ok(())
}

async fn follow(engine: Engine<'_>, link: &mut Link<impl From<Update>>) -> anyhow::Result<()> {
    // The engine replays what happens before it takes the subscription, but only its last 256 events.
    let since = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    let mut events = pin!(stream::once(engine.events(since)).try_flatten());
    let (mut listing, mut meanwhile) = (pin!(list(&engine)), Vec::new());
    let mut known = loop {
        tokio::select! {
            known = &mut listing => break known.context("cannot list containers")?,
            event = events.next() => meanwhile.push(Ok(event.context(GONE)??)),
        }
    };
    let listed = known.values().cloned().collect();
    link.send(Update::Listed(WorkloadSource::Docker, listed))
        .await;
    link.up().await;

    let mut events = stream::iter(meanwhile).chain(events);
    let mut inspections = FuturesUnordered::new();
    loop {
        let update = tokio::select! {
            event = events.next() => {
                let count = known.len();
                let update = apply(&mut known, event.context(GONE)??);
                // The event registers a container at once. Its runtime can come later.
                if let Some(Update::Changed(new)) = &update && known.len() > count {
                    inspections.push(engine.inspect(new.id.clone()));
                }
                update
            }
            Some(details) = inspections.next() => {
                details.and_then(|details| refine(&mut known, details)).map(Update::Changed)
            }
        };
        if let Some(update) = update {
            link.send(update).await;
        }
    }
}

async fn list(engine: &Engine<'_>) -> anyhow::Result<HashMap<String, Workload>> {
    let mut known: HashMap<_, _> = (engine.containers().await?.into_iter())
        .map(container::from_summary)
        .map(|container| (container.id.clone(), container))
        .collect();
    let mut inspections = stream::iter(known.keys().cloned().collect::<Vec<_>>())
        .map(|id| engine.inspect(id))
        .buffer_unordered(INSPECTS_AT_ONCE);
    while let Some(details) = inspections.next().await {
        details.and_then(|details| refine(&mut known, details));
    }
    Ok(known)
}

fn refine(known: &mut HashMap<String, Workload>, details: Details) -> Option<Workload> {
    let container = known.get_mut(&details.id)?;
    container::refine(container, details);
    Some(container.clone())
}

fn apply(known: &mut HashMap<String, Workload>, event: Event) -> Option<Update> {
    let actor = event.actor?;
    let seen = container::from_event(actor.id?, actor.attributes.unwrap_or_default());
    // `died` and `remove` are Podman's words.
    let running = match event.action?.as_str() {
        "create" | "rename" => None,
        "start" => Some(true),
        "die" | "died" => Some(false),
        "destroy" | "remove" => return known.remove(&seen.id).map(Update::Departed),
        _ => return None,
    };
    let name = seen.name.clone();
    let container = known.entry(seen.id.clone()).or_insert(seen);
    container.running = running.unwrap_or(container.running);
    if !name.is_empty() {
        container::rename(container, name);
    }
    Some(Update::Changed(container.clone()))
}
