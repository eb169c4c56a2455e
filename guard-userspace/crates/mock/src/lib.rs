//! Mock Docker and Kubernetes servers, for tests. Start with either one; `http` serves both.
//!
//! This crate must never know the guard's own types, so that tests exercise the real JSON.

mod docker;
mod http;
mod kubernetes;

pub use self::{docker::MockDocker, kubernetes::MockApiServer};
