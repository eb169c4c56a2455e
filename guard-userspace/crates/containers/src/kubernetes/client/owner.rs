//! Asks what has become of the guard's own DaemonSet.

use super::{
    NODES,
    api::Api,
    objects::{Metadata, Named},
    placement::DaemonSet,
    refusal,
    watch::Query,
};
use crate::kubernetes::{GuardPod, Owner};

pub async fn look_up_owner(own: &GuardPod, name: &str) -> Owner {
    match Api::infer().await {
        Ok(api) => look_up(&api, own, name).await,
        Err(_) => Owner::Unknown,
    }
}

pub(super) async fn look_up(api: &Api, own: &GuardPod, name: &str) -> Owner {
    match stays(api, own, name).await {
        Ok(true) => Owner::Stays,
        Ok(false) => Owner::Gone,
        Err(error) if matches!(refusal::status_of(&error), Some(401 | 403)) => Owner::Forbidden,
        Err(error) => {
            refusal::heed(&error).await;
            Owner::Unknown
        }
    }
}

async fn stays(api: &Api, own: &GuardPod, name: &str) -> anyhow::Result<bool> {
    let find = async |path, name| -> anyhow::Result<Option<Metadata>> {
        let (mut found, _) = (api.list::<Named>(&Query::named(path, name).metadata_only())).await?;
        Ok(found.pop().map(|it| it.metadata))
    };
    let is_alive = |object: &Metadata| object.deletion_timestamp.is_none();
    let path = format!("/apis/apps/v1/namespaces/{}/daemonsets", own.pod.namespace);
    let (mut found, _) = api.list::<DaemonSet>(&Query::named(&path, name)).await?;
    let Some(daemon_set) = found.pop().filter(|it| is_alive(&it.metadata)) else {
        return Ok(false);
    };
    // A namespace that is deleted loses its pods before anything else.
    let namespace = find("/api/v1/namespaces", &own.pod.namespace).await?;
    Ok(namespace.is_some_and(|it| is_alive(&it))
        && (find(NODES, &own.node).await?).is_none_or(|node| daemon_set.covers(&node)))
}
