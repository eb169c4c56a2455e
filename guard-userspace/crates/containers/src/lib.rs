//! Follows Docker and Kubernetes, and works out which policies select each container and pod.
//!
//! Start with [`workloads::WorkloadRegistry`], which [`docker`] and [`kubernetes`] feed through a channel.
//! Each of those two is a Cargo feature. Without it, an `absent.rs` gives the error `*.not-built`.
//!
//! This crate must never know the daemon's loop, or how the kernel's table is written.

#![cfg_attr(
    not(all(feature = "docker", feature = "kubernetes")),
    allow(dead_code, reason = "some items serve only the feature that is off")
)]

mod body;
#[cfg_attr(not(feature = "docker"), path = "docker/absent.rs")]
pub mod docker;
pub mod kubernetes;
pub mod workloads;
