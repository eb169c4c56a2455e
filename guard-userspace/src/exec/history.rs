//! Adds one run's events to its user's history.

use std::sync::Arc;

use guard_error::Failure;
use guard_events::{history::History, model::Event, writer::EventWriter};

#[derive(Default)]
pub struct RunHistory {
    /// Taken at the first event, so that a quiet run starts no thread and creates no file.
    unopened: Option<History>,
    writer: Option<EventWriter>,
    pub run: String,
}

impl RunHistory {
    pub fn new(unopened: Option<History>) -> Self {
        Self {
            unopened,
            ..Self::default()
        }
    }

    /// A nested run records its own events.
    pub fn add(&mut self, event: &Arc<Event>) {
        if event.run.as_ref().is_some_and(|it| *it != self.run) {
            return;
        }
        if let Some(history) = self.unopened.take() {
            self.writer = history.into_writer().ok();
        }
        self.writer.iter().for_each(|it| it.send(event));
    }

    pub fn problem(&self) -> Option<Failure> {
        self.writer.as_ref()?.problem()
    }

    pub fn drain(&self) {
        self.writer.iter().for_each(EventWriter::drain);
    }
}
