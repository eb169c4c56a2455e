//! Who is selected.

pub mod agents;
pub mod containers;
#[cfg_attr(not(feature = "docker"), path = "docker/absent.rs")]
pub mod docker;
pub mod memory_limit;
#[cfg(test)]
#[path = "../../tests/mock/mod.rs"]
pub mod mock;
