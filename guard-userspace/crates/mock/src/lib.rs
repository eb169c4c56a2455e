//! Stand-ins for the servers that the guard follows.

#![expect(clippy::unwrap_used, reason = "only tests use this crate")]

pub mod cluster;
pub mod engine;
mod http;
