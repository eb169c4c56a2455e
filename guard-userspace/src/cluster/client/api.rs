//! Requests to the API server, on slim types and with a time limit.

use std::time::Duration;

use anyhow::Context;
use futures_util::{AsyncReadExt, Stream};
use hyper::Request as HttpRequest;
use kube::{
    Client, Config,
    api::{ListParams, Patch, PatchParams, PostParams, WatchEvent, WatchParams},
    core::Request,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::timeout;

use super::watch::Query;
use crate::error::Failure;

/// Bounds the memory that a list takes, and holds the kubelet's default of 110 pods.
const PAGE: u32 = 250;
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
            // `Client::request` would log a body that it cannot parse, environment and all.
            let page: Page<T> = serde_json::from_slice(&self.send(request).await?)?;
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
    ) -> anyhow::Result<impl Stream<Item = kube::Result<WatchEvent<T>>> + use<T>> {
        let mut params = WatchParams::default().timeout(seconds);
        params.field_selector.clone_from(&query.fields);
        params.label_selector.clone_from(&query.labels);
        let resource = Request::new(&query.path);
        let request = if query.metadata_only {
            resource.watch_metadata(&params, version)?
        } else {
            resource.watch(&params, version)?
        };
        let events = timeout(REQUEST_TIMEOUT, self.0.request_events(request)).await;
        Ok(events.context("the API server did not answer")??)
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

    async fn send(&self, request: HttpRequest<Vec<u8>>) -> anyhow::Result<Vec<u8>> {
        let exchange = async {
            let mut body = Vec::new();
            let response = self.0.request_stream(request).await?;
            std::pin::pin!(response).read_to_end(&mut body).await?;
            Ok(body)
        };
        (timeout(REQUEST_TIMEOUT, exchange).await).context("the API server did not answer")?
    }
}

fn no_config(error: impl std::fmt::Display) -> Failure {
    Failure::new(
        "kubernetes.no-config",
        format_args!("cannot set up a Kubernetes client: {error}"),
        "run in a pod that mounts its service account's token, or set KUBECONFIG",
    )
}

/// The HTTP status with which the API server refused.
pub(super) fn status_of(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// One line for the log, with the cure where there is a usual one.
pub(super) fn explain(error: &anyhow::Error) -> String {
    let Some(kube::Error::Api(status)) = error.downcast_ref() else {
        return error.root_cause().to_string();
    };
    let cure = match status.code {
        401 | 403 => " (check the service account and its roles)",
        404 => " (if the ReadPolicy CRD is missing, `readguard schema --crd` prints it)",
        _ => "",
    };
    format!("HTTP {}: {}{cure}", status.code, status.message.trim())
}
