//! Who is selected.

#[cfg_attr(not(feature = "docker"), path = "docker/absent.rs")]
pub mod docker;
pub mod kubernetes;
pub mod workloads;
