//! Pods and containers: what their sources say, and which policies select them.
//!
//! The kernel finds a pod's UID or a container's id in the reader's cgroup
//! path, so all that user space must do is keep the table of ids right, ahead
//! of time. Sources send [`Update`]s, and one [`Registry`] turns them into
//! writes to that table.

#![cfg_attr(
    not(all(feature = "docker", feature = "kubernetes")),
    allow(dead_code, reason = "only a source makes updates")
)]

pub mod arrivals;
pub mod cgroups;
mod coverage;
mod describe;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
pub mod link;
pub mod model;
mod registry;
mod sandbox;
mod selectors;

pub use self::{
    coverage::{Coverage, Tally, no_cgroup},
    link::{Update, WorkloadSource},
    registry::Registry,
    sandbox::Sandbox,
    selectors::{Selectors, has_labels},
};
