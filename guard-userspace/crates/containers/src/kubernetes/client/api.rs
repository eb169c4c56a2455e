//! Requests to the API server, bounded in time and in size.

use std::{future::ready, io, time::Duration};

use anyhow::{Context, ensure};
use futures_util::{AsyncBufRead, Stream, StreamExt, TryStreamExt};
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

use super::error::ApiError;
use crate::body;

/// One page holds the kubelet's default of 110 pods.
const PAGE_SIZE: u32 = 250;
/// Bounds the memory that a list or a watch takes. One object can have 1.5 MiB, and more as JSON.
const MAX_RESPONSE_BYTES: usize = 8 << 20;
const TIMED_OUT: &str = "the API server did not answer";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
pub const MAX_RETRY_DELAY: Duration = Duration::from_secs(16);

#[derive(Clone)]
pub struct Api(Client);

#[derive(Deserialize)]
struct ListPage<T> {
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListMeta {
    resource_version: String,
    r#continue: String,
}

/// Which objects to list or watch.
#[derive(Default)]
pub struct ListQuery {
    path: String,
    fields: Option<String>,
    labels: Option<String>,
    metadata_only: bool,
}

impl ListQuery {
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

impl Api {
    /// Uses `KUBECONFIG` or `~/.kube/config`, or else the pod's service account.
    pub async fn infer() -> Result<Self, Failure> {
        Self::new(Config::infer().await.map_err(no_config)?)
    }

    pub fn new(mut config: Config) -> Result<Self, Failure> {
        // Callers retry, and say so in the log and the metrics meanwhile.
        config.default_retry = false;
        Client::try_from(config).map(Self).map_err(no_config)
    }

    /// Every object, and the version from which to watch them.
    pub async fn list<T: DeserializeOwned>(
        &self,
        query: &ListQuery,
    ) -> anyhow::Result<(Vec<T>, String)> {
        let mut params = ListParams::default().limit(PAGE_SIZE);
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
            if body.len() > MAX_RESPONSE_BYTES {
                ensure!(
                    params.limit != Some(1),
                    "the API server's smallest page is too large"
                );
                params.limit = params.limit.map(|limit| limit.div_ceil(4));
                continue;
            }
            let page: ListPage<T> = serde_json::from_slice(&body)?;
            objects.extend(page.items.into_iter().flatten());
            if page.metadata.r#continue.is_empty() {
                return Ok((objects, page.metadata.resource_version));
            }
            params.continue_token = Some(page.metadata.r#continue);
        }
    }

    pub async fn watch<T: Clone + DeserializeOwned>(
        &self,
        query: &ListQuery,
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
            .context(TIMED_OUT)??;
        // Proxies cut idle connections. Whether the server is still there shows at the next try.
        let lines = body::lines(body, MAX_RESPONSE_BYTES).scan((), |(), line| ready(line.ok()));
        Ok(lines.map(|line| serde_json::from_slice(&line)))
    }

    pub async fn create(&self, path: &str, object: &Value) -> anyhow::Result<()> {
        let body = serde_json::to_vec(object)?;
        let request = Request::new(path).create(&PostParams::default(), body)?;
        self.send(request).await.map(drop)
    }

    /// The object that a [`ListQuery::named`] finds. It is a list, so it needs no right to `get`.
    pub async fn find<T: DeserializeOwned>(&self, query: ListQuery) -> anyhow::Result<Option<T>> {
        Ok(self.list(&query).await?.0.pop())
    }

    /// A `resourceVersion` in the patch makes it fail if the object has changed since.
    pub async fn merge(&self, path: &str, name: &str, patch: &Value) -> anyhow::Result<()> {
        let request =
            Request::new(path).patch(name, &PatchParams::default(), &Patch::Merge(patch))?;
        self.send(request).await.map(drop)
    }

    pub async fn merge_status(&self, path: &str, name: &str, patch: &Value) -> anyhow::Result<()> {
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        let request = Request::new(path).patch_subresource("status", name, &params, &patch)?;
        self.send(request).await.map(drop)
    }

    /// A response that is too long is cut one byte past the limit.
    async fn send(&self, request: HttpRequest<Vec<u8>>) -> anyhow::Result<Vec<u8>> {
        let exchange =
            async { Ok(body::read(self.open(request).await?, MAX_RESPONSE_BYTES).await?) };
        (timeout(REQUEST_TIMEOUT, exchange).await).context(TIMED_OUT)?
    }

    /// Bypasses kube's own request methods. They drop `Retry-After`, and log any body that they cannot
    /// parse, which may hold a pod's environment.
    async fn open(
        &self,
        request: HttpRequest<Vec<u8>>,
    ) -> anyhow::Result<impl AsyncBufRead + Unpin + use<>> {
        let (head, body) = self.0.send(request.map(Body::from)).await?.into_parts();
        let body = body
            .into_data_stream()
            .map_err(io::Error::other)
            .into_async_read();
        if head.status.is_success() {
            return Ok(body);
        }
        Err(ApiError::of_response(&head, &body::read(body, MAX_RESPONSE_BYTES).await?).into())
    }
}

fn no_config(error: impl std::fmt::Display) -> Failure {
    Failure::new(
        "kubernetes.no-config",
        format_args!("cannot set up a Kubernetes client: {error}"),
        "run in a pod that mounts its service account's token, or set KUBECONFIG",
    )
}
