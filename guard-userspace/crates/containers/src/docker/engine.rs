//! The few requests that the guard makes of an engine, and the few fields that it reads.
//!
//! States and the like stay text: Podman has values that Docker's API does not list.

use std::{io, path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use futures_util::{
    AsyncBufRead, AsyncBufReadExt, AsyncReadExt, Stream, StreamExt, TryStreamExt, io::copy_buf,
};
use guard_policy::model::Labels;
use http_body_util::BodyExt;
use hyper::{Request, client::conn::http1, header::HOST};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{net::UnixStream, time::timeout};

const LIST_TIMEOUT: Duration = Duration::from_secs(120);
/// An engine can hang on one container; that must not hold up the rest.
const INSPECT_TIMEOUT: Duration = Duration::from_secs(5);
const CAUSE_BYTES: u64 = 500;
/// `{"type":["container"]}`
const CONTAINER_EVENTS: &str = "%7B%22type%22%3A%5B%22container%22%5D%7D";
/// What Podman calls every runtime in Docker's API.
const PODMANS_RUNTIME: &str = "oci";

/// An engine's socket.
pub struct Engine<'a>(pub &'a Path);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Summary {
    pub id: String,
    pub names: Option<Vec<String>>,
    pub image: Option<String>,
    pub labels: Option<Labels>,
    pub state: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Details {
    pub id: String,
    pub config: Option<Config>,
    pub host_config: Option<HostConfig>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Config {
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
pub struct Event {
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

impl Engine<'_> {
    /// Stopped containers count too: nothing announces a restart ahead of time.
    pub async fn containers(&self) -> Result<Vec<Summary>> {
        self.fetch("/containers/json?all=true", LIST_TIMEOUT).await
    }

    pub async fn inspect(&self, id: String) -> Option<Details> {
        let path = format!("/containers/{id}/json");
        let mut details: Details = self.fetch(&path, INSPECT_TIMEOUT).await.ok()?;
        if let Some(HostConfig {
            runtime: Some(runtime),
        }) = &mut details.host_config
            && runtime == PODMANS_RUNTIME
            && let Ok(own) = (self
                .fetch::<PodmanDetails>(&format!("/v4.0.0/libpod{path}"), INSPECT_TIMEOUT))
            .await
        {
            *runtime = own.runtime;
        }
        Some(details)
    }

    /// `since` is in seconds since 1970.
    pub async fn events(&self, since: u64) -> Result<impl Stream<Item = Result<Event>>> {
        let path = format!("/events?since={since}&filters={CONTAINER_EVENTS}");
        let lines = self.open(path).await?.lines();
        Ok(lines.map(|line| Ok(serde_json::from_str(&line?)?)))
    }

    async fn fetch<T: DeserializeOwned>(&self, path: &str, limit: Duration) -> Result<T> {
        let mut body = Vec::new();
        let exchange =
            async { anyhow::Ok(copy_buf(self.open(path.to_owned()).await?, &mut body).await?) };
        timeout(limit, exchange)
            .await
            .context("the engine did not answer")??;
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
        let mut cause = Vec::new();
        body.take(CAUSE_BYTES).read_to_end(&mut cause).await?;
        bail!(
            "the engine answered {}: {:?}",
            head.status,
            String::from_utf8_lossy(&cause).trim()
        )
    }
}
