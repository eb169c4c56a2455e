//! Who is selected.

pub mod containers;
#[cfg_attr(not(feature = "docker"), path = "docker/absent.rs")]
pub mod docker;
#[cfg_attr(not(feature = "kubernetes"), path = "kubernetes/absent.rs")]
pub mod kubernetes;
pub mod memory_limit;
#[cfg(test)]
#[path = "../../tests/mock/mod.rs"]
mod mock;
