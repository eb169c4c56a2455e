//! Everything Kubernetes: this node's view of a cluster, its ReadPolicy objects and
//! switches, and what the guard reports back.

#![cfg_attr(
    not(feature = "kubernetes"),
    allow(dead_code, reason = "only the client makes updates")
)]

#[cfg_attr(not(feature = "kubernetes"), path = "client/absent.rs")]
pub mod client;
pub mod messages;
pub mod notices;
pub mod policies;

pub use self::{
    client::{look_up_owner, unload_everywhere},
    messages::{GuardPod, Owner, Report, Update},
    notices::Notice,
};
