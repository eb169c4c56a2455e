//! What holds a run, however it began: its engine, its output and its socket.

use std::{os::fd::BorrowedFd, time::Instant};

use guard_linux::wait;

use super::{inquiries::Inquiries, output::Output};
use crate::choose::Chosen;

pub struct Post {
    pub chosen: Chosen,
    pub output: Output,
    pub inquiries: Inquiries,
}

impl Post {
    /// Does whatever the run needs next, and says which of the caller's sources can be read.
    pub fn turn(
        &mut self,
        [first, second]: [Option<BorrowedFd>; 2],
        deadline: Option<Instant>,
    ) -> [bool; 2] {
        let deadline = deadline
            .into_iter()
            .chain(self.chosen.engine.deadline())
            .min();
        let sources = [
            self.chosen.engine.events(),
            self.inquiries.callers(),
            first,
            second,
        ];
        let [has_events, has_caller, first, second] = wait::until_readable(sources, deadline);
        self.chosen.engine.pump(has_events, &mut self.output);
        if has_caller {
            self.inquiries.serve(&mut self.chosen, &mut self.output);
        }
        self.inquiries.feed_followers(&self.output);
        [first, second]
    }

    /// Publishes every event so far, those of nested runs included.
    pub fn flush(&mut self) {
        self.inquiries.serve(&mut self.chosen, &mut self.output);
        self.chosen.engine.flush(&mut self.output);
        self.inquiries.feed_followers(&self.output);
    }
}
