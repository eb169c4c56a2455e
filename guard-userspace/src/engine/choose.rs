//! Picks the engine for one `exec`.

use std::path::PathBuf;

use anyhow::Result;

use super::{
    Engine, Scope,
    bpf::{pins::Pins, standalone::Standalone},
    remote::Remote,
};
use crate::{
    control::{client::Client, protocol::TagRequest},
    policy,
};

pub struct Wanted {
    pub tagging: TagRequest,
    pub state_dir: PathBuf,
    /// From `--policy`.
    pub scope: Option<Scope>,
}

pub fn guard_this_thread(wanted: Wanted) -> Result<Box<dyn Engine>> {
    let scope = match wanted.scope {
        Some(scope) => scope,
        None => {
            if let Some(client) = Client::try_connect(&wanted.state_dir)? {
                return Ok(Box::new(Remote::guard_this_thread(
                    client,
                    &wanted.tagging,
                )?));
            }
            if Pins::of(&wanted.state_dir).exist() {
                tracing::warn!(
                    "the persistent guard is not running, so this command gets the built-in policy and not that guard's"
                );
            }
            Scope::new(
                policy::load(&[])?.policies,
                &wanted.tagging.tag,
                wanted.tagging.audit,
            )?
        }
    };
    Ok(Box::new(Standalone::guard_this_thread(&scope)?))
}
