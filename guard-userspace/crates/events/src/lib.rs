//! From a decision to a line that a person or a program reads, whichever engine made it.

mod coalesce;
mod describe;
pub mod digest;
pub mod log_file;
pub mod model;
pub mod outlet;
pub mod path;
pub mod render;
pub mod report;

use guard_common::matcher::subject::OUTER_RUNS;

pub use self::{
    coalesce::Coalescer,
    describe::{Describer, Reader, Sighting},
};

/// An event, and the runs that it happened in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunEvent {
    pub event: model::Event,
    /// The innermost run, or 0 if it may be any.
    pub run: u64,
    /// The runs around that one, then zeros.
    pub outer: [u64; OUTER_RUNS],
    /// Its rule wants it counted, but not written.
    pub quiet: bool,
}

impl RunEvent {
    /// Its own run, and then those around it.
    pub fn runs(&self) -> impl Iterator<Item = u64> + use<> {
        [self.run]
            .into_iter()
            .chain(self.outer)
            .filter(|&run| run != 0)
    }

    /// Whether it happened in that run, or may have.
    pub fn concerns(&self, run: u64) -> bool {
        self.run == 0 || self.run == run || self.outer.contains(&run)
    }

    /// Stands for `count` findings in the same runs as this one, whose details are gone.
    pub fn lost(&self, count: u64) -> Self {
        let mut event = model::Event::lost(count);
        event.run.clone_from(&self.event.run);
        Self { event, ..*self }
    }
}

impl From<model::Event> for RunEvent {
    fn from(event: model::Event) -> Self {
        Self {
            event,
            ..Self::default()
        }
    }
}

/// Whoever the events are for.
pub trait Sink {
    /// Adds what the engine cannot know. It runs before events are folded.
    fn enrich(&mut self, _event: &mut RunEvent) {}

    fn publish(&mut self, event: RunEvent);
}
