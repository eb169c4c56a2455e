//! How an engine hands over an event, with the runs that may be shown it.

use guard_common::matcher::marks::OUTER_RUNS;

use crate::model::Event;

/// Receives an engine's events.
pub trait Sink {
    /// Adds what the engine cannot know, such as the pod. It is called before events are folded.
    fn enrich(&mut self, _event: &mut RunEvent) {}

    fn publish(&mut self, event: RunEvent);
}

/// An event, and the runs that it happened in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunEvent {
    pub event: Event,
    /// The innermost run, or 0 if that is unknown.
    pub run: u64,
    /// The runs that enclose `run`, padded with zeros.
    pub outer: [u64; OUTER_RUNS],
    /// The rule is `quiet`: the event is counted, but not written.
    pub quiet: bool,
}

impl RunEvent {
    /// The event's runs, innermost first.
    pub fn runs(&self) -> impl Iterator<Item = u64> + use<> {
        let runs = [self.run].into_iter().chain(self.outer);
        runs.filter(|&run| run != 0)
    }

    /// Whether the event happened in `run`, or may have.
    pub fn concerns(&self, run: u64) -> bool {
        self.run == 0 || self.run == run || self.outer.contains(&run)
    }

    /// A `lost` event for `count` refusals in the same runs as this one.
    pub fn lost(&self, count: u64) -> Self {
        let mut event = Event::lost(count);
        event.run.clone_from(&self.event.run);
        Self { event, ..*self }
    }
}

impl From<Event> for RunEvent {
    fn from(event: Event) -> Self {
        Self {
            event,
            ..Self::default()
        }
    }
}
