//! What `exec` and `attach` both hold for a run: its engine, its output and its socket.

use std::{os::fd::BorrowedFd, time::Instant};

use guard_linux::wait;

use super::{output::RunOutput, server::RunServer};
use crate::choose::ChosenEngine;

pub struct GuardedRun {
    pub chosen: ChosenEngine,
    pub output: RunOutput,
    pub server: RunServer,
}

impl GuardedRun {
    /// Waits for work or for the deadline, and serves the engine and the socket. Returns which of
    /// the two extra descriptors can be read.
    pub fn poll(
        &mut self,
        [first, second]: [Option<BorrowedFd>; 2],
        deadline: Option<Instant>,
    ) -> [bool; 2] {
        let engine = &mut self.chosen.engine;
        let deadline = deadline.into_iter().chain(engine.deadline()).min();
        let sources = [engine.events(), self.server.poll_fd(), first, second];
        let [has_events, has_client, first, second] = wait::until_readable(sources, deadline);
        engine.pump(has_events, &mut self.output);
        if has_client {
            self.server.serve(&mut self.chosen, &mut self.output);
        }
        self.server.send_to_followers(&self.output);
        [first, second]
    }

    /// Publishes every event so far, those of nested runs included.
    pub fn flush(&mut self) {
        self.server.serve(&mut self.chosen, &mut self.output);
        self.chosen.engine.flush(&mut self.output);
        self.server.send_to_followers(&self.output);
    }
}
