//! The few requests that the guard makes to Docker's API, and the few fields that it reads.
//!
//! States and actions are strings, not enums: Podman has values that Docker's API does not list.

use std::{io, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{AsyncBufRead, Stream, StreamExt, TryStreamExt};
use guard_policy::model::Labels;
use http_body_util::BodyExt;
use hyper::{Request, client::conn::http1, header::HOST};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{net::UnixStream, time::timeout};

use crate::body;

const LIST_TIMEOUT: Duration = Duration::from_secs(120);
/// Docker can hang on one container, and that must not hold up the rest.
const INSPECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The list of containers has no pages. This holds some 30,000 of them, at 2 KiB each.
const MAX_RESPONSE_BYTES: usize = 64 << 20;
const MAX_ERROR_BYTES: usize = 500;
/// `{"type":["container"]}`
const CONTAINER_EVENTS: &str = "%7B%22type%22%3A%5B%22container%22%5D%7D";
/// What Podman calls every runtime in Docker's API. Its own API has the real name.
const PODMANS_RUNTIME: &str = "oci";

/// The path of Docker's socket.
pub struct DockerApi<'a>(pub &'a Path);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ContainerSummary {
    pub id: String,
    pub names: Option<Vec<String>>,
    pub image: Option<String>,
    pub labels: Option<Labels>,
    pub state: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ContainerDetails {
    pub id: String,
    pub config: Option<ContainerConfig>,
    pub host_config: Option<HostConfig>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ContainerConfig {
    pub image: Option<String>,
    pub labels: Option<Labels>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct HostConfig {
    pub runtime: Option<String>,
}

#[derive(Deserialize)]
struct PodmanDetails {
    #[serde(rename = "OCIRuntime")]
    runtime: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DockerEvent {
    pub action: Option<String>,
    pub actor: Option<Actor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Actor {
    #[serde(rename = "ID")]
    pub id: Option<String>,
    pub attributes: Option<Labels>,
}

impl DockerApi<'_> {
    /// Stopped containers count too: no event comes ahead of a restart.
    pub async fn containers(&self) -> Result<Vec<ContainerSummary>> {
        self.fetch("/containers/json?all=true", LIST_TIMEOUT).await
    }

    pub async fn inspect(&self, id: String) -> Option<ContainerDetails> {
        let path = format!("/containers/{id}/json");
        let mut details: ContainerDetails = self.fetch(&path, INSPECT_TIMEOUT).await.ok()?;
        let libpod = format!("/v4.0.0/libpod{path}");
        if let Some(host) = &mut details.host_config
            && host.runtime.as_deref() == Some(PODMANS_RUNTIME)
            && let Ok(PodmanDetails { runtime }) = self.fetch(&libpod, INSPECT_TIMEOUT).await
        {
            host.runtime = Some(runtime);
        }
        Some(details)
    }

    /// `since` is in seconds since 1970.
    pub async fn events(&self, since: u64) -> Result<impl Stream<Item = Result<DockerEvent>>> {
        let path = format!("/events?since={since}&filters={CONTAINER_EVENTS}");
        let lines = body::lines(self.open(path).await?, MAX_RESPONSE_BYTES);
        Ok(lines.map(|line| Ok(serde_json::from_slice(&line?)?)))
    }

    async fn fetch<T: DeserializeOwned>(&self, path: &str, limit: Duration) -> Result<T> {
        let exchange = async {
            anyhow::Ok(body::read(self.open(path.to_owned()).await?, MAX_RESPONSE_BYTES).await?)
        };
        let body = (timeout(limit, exchange).await).context("the engine did not answer")??;
        ensure!(
            body.len() <= MAX_RESPONSE_BYTES,
            "the engine's answer is over {} MiB; remove the containers that have stopped",
            MAX_RESPONSE_BYTES >> 20
        );
        Ok(serde_json::from_slice(&body)?)
    }

    async fn open(&self, path: String) -> Result<impl AsyncBufRead + Unpin> {
        let socket = TokioIo::new(UnixStream::connect(self.0).await?);
        let (mut sender, connection) = http1::handshake(socket).await?;
        tokio::spawn(connection);
        let request = Request::get(path)
            .header(HOST, "localhost")
            .body(String::new())?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = body
            .into_data_stream()
            .map_err(io::Error::other)
            .into_async_read();
        if head.status.is_success() {
            return Ok(body);
        }
        let cause = body::read(body, MAX_ERROR_BYTES).await?;
        let cause = String::from_utf8_lossy(&cause);
        bail!("the engine answered {}: {:?}", head.status, cause.trim())
    }
}
