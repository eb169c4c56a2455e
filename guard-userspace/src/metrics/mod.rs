//! Prometheus metrics and health checks, over HTTP.

mod refusals;
mod server;
mod snapshot;
mod text_format;

pub use self::{
    refusals::Refusals,
    server::{Endpoint, Scrape, serve},
    snapshot::Snapshot,
};
