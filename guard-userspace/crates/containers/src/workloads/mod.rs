//! Pods and containers: what their sources say, and which policies select them.
//!
//! The eBPF engine finds a pod's UID or a container's id in the reader's cgroup path, and looks up
//! its hash, the *key*, in a table. User space only has to keep that table right, ahead of time.
//! Sources send [`WorkloadUpdate`]s, and one [`WorkloadRegistry`] turns them into writes to the table.

pub mod cgroups;
mod coverage;
mod describe;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
pub(crate) mod model;
mod pod_cgroups;
mod registry;
mod sandbox;
pub(crate) mod selectors;
pub(crate) mod source;

pub use self::{
    coverage::{Coverage, WorkloadCounts, no_cgroup},
    model::{PodRef, TAG_LABEL, Workload},
    pod_cgroups::PodCgroupNotifier,
    registry::WorkloadRegistry,
    sandbox::Sandbox,
    selectors::WorkloadSelectors,
    source::{QUEUE_LENGTH, WorkloadSource, WorkloadUpdate},
};
