//! From a decision to a line that a person or a program reads, whichever engine made it.

mod coalesce;
mod describe;
pub mod log_file;
pub mod model;
mod names;
pub mod outlet;
pub mod path;
pub mod render;

pub use self::{
    coalesce::Coalescer,
    describe::{Describer, Reader, Sighting},
};

/// An event, and the `exec` run that caused it, or 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunEvent {
    pub event: model::Event,
    pub run: u64,
}

/// Whoever the events are for.
pub trait Sink {
    /// Adds what the engine cannot know. It runs before events are folded.
    fn enrich(&mut self, _event: &mut RunEvent) {}

    fn publish(&mut self, event: RunEvent);
}
