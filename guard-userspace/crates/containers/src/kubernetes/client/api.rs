//! Requests to the API server, on slim types and with a time limit.

use std::{future::ready, io, time::Duration};

use anyhow::{Context, ensure};
use futures_util::{
    AsyncBufRead, AsyncBufReadExt, AsyncReadExt, Stream, StreamExt, TryStreamExt, io::copy_buf,
};
use guard_error::Failure;
use http_body_util::BodyExt;
use hyper::Request as HttpRequest;
use kube::{
    Client, Config,
    api::{ListParams, Patch, PatchParams, PostParams, WatchEvent, WatchParams},
    client::Body,
    core::Request,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::timeout;

use super::{refusal::Refusal, watch::Query};

/// Holds the kubelet's default of 110 pods.
const PAGE: u32 = 250;
/// Bounds the memory that a list takes. One object can have 1.5 MiB, and more as JSON.
const ANSWER_BYTES: usize = 8 << 20;
const SILENT: &str = "the API server did not answer";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Api(Client);

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: String,
}

impl Api {
    /// Uses `KUBECONFIG` or `~/.kube/config`, or else the pod's service account.
    pub async fn infer() -> Result<Self, Failure> {
        Self::new(Config::infer().await.map_err(no_config)?)
    }

    pub(super) fn new(mut config: Config) -> Result<Self, Failure> {
        // Callers retry, and say so in the log and the metrics meanwhile.
        config.default_retry = false;
        Client::try_from(config).map(Self).map_err(no_config)
    }

    /// Every object, and the version from which to watch them.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        query: &Query,
    ) -> anyhow::Result<(Vec<T>, String)> {
        let mut params = ListParams::default().limit(PAGE);
        params.field_selector.clone_from(&query.fields);
        params.label_selector.clone_from(&query.labels);
        let (resource, mut objects) = (Request::new(&query.path), Vec::new());
        loop {
            let request = if query.metadata_only {
                resource.list_metadata(&params)?
            } else {
                resource.list(&params)?
            };
            let body = self.send(request).await?;
            if body.len() > ANSWER_BYTES {
                ensure!(
                    params.limit != Some(1),
                    "the API server's smallest page is too large"
                );
                params.limit = params.limit.map(|limit| limit.div_ceil(4));
                continue;
            }
            let page: Page<T> = serde_json::from_slice(&body)?;
            objects.extend(page.items.into_iter().flatten());
            if page.metadata.r#continue.is_empty() {
                return Ok((objects, page.metadata.resource_version));
            }
            params.continue_token = Some(page.metadata.r#continue);
        }
    }

    pub(super) async fn watch<T: Clone + DeserializeOwned>(
        &self,
        query: &Query,
        version: &str,
        seconds: u32,
    ) -> anyhow::Result<impl Stream<Item = serde_json::Result<WatchEvent<T>>> + use<T>> {
        let mut params = WatchParams::default().timeout(seconds);
        params.field_selector.clone_from(&query.fields);
        params.label_selector.clone_from(&query.labels);
        let resource = Request::new(&query.path);
        let request = if query.metadata_only {
            resource.watch_metadata(&params, version)?
        } else {
            resource.watch(&params, version)?
        };
        let body = timeout(REQUEST_TIMEOUT, self.open(request))
            .await
            .context(SILENT)??;
        // Proxies cut idle connections. Whether the server is still there shows at the next try.
        let lines = body.lines().scan((), |(), line| ready(line.ok()));
        Ok(lines.map(|line| serde_json::from_str(&line)))
    }

    pub(super) async fn create(&self, path: &str, object: &Value) -> anyhow::Result<()> {
        let body = serde_json::to_vec(object)?;
        let request = Request::new(path).create(&PostParams::default(), body)?;
        self.send(request).await.map(drop)
    }

    /// A `resourceVersion` in the patch makes it fail if the object has changed since.
    pub(super) async fn merge(&self, path: &str, name: &str, patch: &Value) -> anyhow::Result<()> {
        let request =
            Request::new(path).patch(name, &PatchParams::default(), &Patch::Merge(patch))?;
        self.send(request).await.map(drop)
    }

    pub(super) async fn merge_status(
        &self,
        path: &str,
        name: &str,
        patch: &Value,
    ) -> anyhow::Result<()> {
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        let request = Request::new(path).patch_subresource("status", name, &params, &patch)?;
        self.send(request).await.map(drop)
    }

    /// An answer that is too long is cut one byte past the limit.
    async fn send(&self, request: HttpRequest<Vec<u8>>) -> anyhow::Result<Vec<u8>> {
        let exchange = async { Ok(read_bounded(self.open(request).await?).await?) };
        (timeout(REQUEST_TIMEOUT, exchange).await).context(SILENT)?
    }

    /// kube's own requests drop `Retry-After`, and log a body that they cannot parse, environment and all.
    async fn open(
        &self,
        request: HttpRequest<Vec<u8>>,
    ) -> anyhow::Result<impl AsyncBufRead + use<>> {
        let (head, body) = self.0.send(request.map(Body::from)).await?.into_parts();
        let body = body
            .into_data_stream()
            .map_err(io::Error::other)
            .into_async_read();
        if head.status.is_success() {
            return Ok(body);
        }
        Err(Refusal::of_answer(&head, &read_bounded(body).await?).into())
    }
}

async fn read_bounded(body: impl AsyncBufRead) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // `read_to_end` would zero its whole buffer again after each wait.
    copy_buf(body.take(ANSWER_BYTES as u64 + 1), &mut bytes).await?;
    Ok(bytes)
}

fn no_config(error: impl std::fmt::Display) -> Failure {
    Failure::new(
        "kubernetes.no-config",
        format_args!("cannot set up a Kubernetes client: {error}"),
        "run in a pod that mounts its service account's token, or set KUBECONFIG",
    )
}
