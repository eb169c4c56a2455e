//! Follows a stream from its reader, through pipes, sockets and terminals, to the processes and
//! files that its bytes reach.
//!
//! The kernel counts I/O by process, and not by descriptor. So we compare each [`FlowStage`]'s
//! output with the growth of its files, and with what the consumers of its channels read.

mod counters;
mod outputs;
mod search;
mod sockets;

use std::io;

use guard_linux::thread::Thread;

pub use self::{counters::IoCounters, outputs::FilesystemWrites};
use self::{
    outputs::{Channel, Outputs, PIPE_SLACK},
    search::ConsumerSearch,
    sockets::NetTraffic,
};

/// A dump in binary digits, with addresses and spaces, is ten times the size of its input.
const MAX_OUTPUT_RATIO: u64 = 16;
/// Bounds the work of a measurement, at far more processes than a shell pipeline has.
const MAX_STAGES: usize = 64;

/// A process that the stream reaches, or may reach. The byte counts are running totals.
#[derive(Default)]
pub struct FlowStage {
    pub process: Thread,
    /// The channel that brings the stream. `None` for the reader, which reads the file itself.
    input: Option<Channel>,
    pub is_ancestor: bool,
    pub counters: IoCounters,
    /// Bytes that have reached the stage.
    intake: u64,
    /// The part of the intake that entered its memory, which spliced bytes do not.
    pub keepable: u64,
    /// Bytes passed on to a consumer that we cannot find.
    pub to_unknown: u64,
    /// Bytes passed on by `send`, or as holes in a file. The kernel counts neither as written.
    pub passed_uncounted: u64,
    /// Bytes written to disk-backed files.
    pub to_disk: u64,
    outputs: Outputs,
    traffic: Option<NetTraffic>,
    search: ConsumerSearch,
    consumers: Vec<FlowStage>,
}

/// What a stage has done since the last measurement.
struct StageProgress {
    received: u64,
    /// The stage splices, or may, so its counters miss what it passes on.
    is_uncounted: bool,
    delta: IoCounters,
}

#[derive(Default)]
pub struct Flow {
    reader: FlowStage,
    streamed: u64,
}

impl Flow {
    pub fn new(reader: Thread) -> Self {
        let mut flow = Self::default();
        flow.reader.process = reader;
        flow
    }

    pub fn reader(&self) -> &FlowStage {
        &self.reader
    }

    /// Updates every stage. Fails if the reader cannot be seen, but still updates the others.
    pub fn advance(&mut self, reader: Thread, streamed: u64) -> io::Result<()> {
        let received = streamed.saturating_sub(std::mem::replace(&mut self.streamed, streamed));
        let is_new_reader = std::mem::replace(&mut self.reader.process, reader) != reader;
        if is_new_reader {
            self.reader.outputs.expire();
        }
        let counters = IoCounters::of(reader);
        let now = counters.as_ref().copied().unwrap_or_default();
        let delta = now.since(std::mem::replace(&mut self.reader.counters, now));
        let delta = match is_new_reader {
            true => IoCounters::default(),
            // Any further output is other work, or was written before the stream began.
            false => IoCounters {
                written: delta.written.min(received.saturating_mul(MAX_OUTPUT_RATIO)),
                ..delta
            },
        };
        let mut known = self.stages().iter().map(|it| it.process).collect();
        self.reader.keepable += received;
        let progress = StageProgress {
            received,
            is_uncounted: delta.misses(received),
            delta,
        };
        self.reader.advance(progress, &mut known);
        counters.map(drop)
    }

    /// The reader comes first.
    pub fn stages(&self) -> Vec<&FlowStage> {
        let (mut stages, mut next) = (vec![&self.reader], 0);
        while let Some(&stage) = stages.get(next) {
            stages.extend(&stage.consumers);
            next += 1;
        }
        stages
    }
}

impl FlowStage {
    pub fn is_reader(&self) -> bool {
        self.input.is_none()
    }

    /// Identifies the stage's outputs as holders. All readers share id 0, because processes may
    /// take turns on one descriptor and write to the same place.
    pub fn output_id(&self) -> u32 {
        if self.is_reader() { 0 } else { self.process.0 }
    }

    pub fn filesystems(&self) -> &[FilesystemWrites] {
        &self.outputs.filesystems
    }

    fn advance(&mut self, progress: StageProgress, known: &mut Vec<Thread>) {
        self.intake += progress.received;
        // Until the stream has reached this stage, its output is unrelated.
        if self.intake < PIPE_SLACK || self.counters.is_hidden {
            return;
        }
        self.to_disk += progress.delta.to_disk;
        let output = match progress.is_uncounted {
            true => progress.delta.written.max(progress.received),
            false => progress.delta.written,
        };
        let deltas = self.sample_consumers();
        let read: u64 = deltas.iter().map(|it| it.read.min(output)).sum();
        let stored = (self.outputs).follow(self.process, self.intake, output, read);
        // Output that no file and no known consumer accounts for.
        let mut missing = output.saturating_sub(stored + read);
        // Input that the stage did not write may have been sent, or left as a hole in a file.
        let unwritten = Some(progress.received)
            .filter(|&it| output < it / 2)
            .unwrap_or(0);
        if unwritten != 0 && self.outputs.skipped(self.process) >= unwritten / 2 {
            self.passed_uncounted += unwritten;
        }
        // Input that may have left by `send`, and that no receiver accounts for yet.
        let mut unsent = if self.outputs.may_send { unwritten } else { 0 };
        if missing.max(unsent) >= PIPE_SLACK {
            let sent = self.follow_network(missing.max(unsent));
            self.passed_uncounted += sent.all.min(unsent);
            missing = missing.saturating_sub(sent.remote);
            unsent = unsent.saturating_sub(sent.remote);
        }

        // What a consumer may have received without its counters showing it.
        let has_sink = self.outputs.has_sink;
        let (offered, offered_to_peers) = (if has_sink { 0 } else { missing }, unsent);
        for (consumer, delta) in self.consumers.iter_mut().zip(deltas) {
            let is_socket = matches!(consumer.input, Some(Channel::Socket(_)));
            let sent = if is_socket { offered_to_peers } else { 0 };
            let offered = offered.max(sent);
            // Neither `recv` nor `splice` is counted, but both take CPU time.
            let is_implied =
                offered >= PIPE_SLACK && delta.misses(offered) && delta.could_move(offered);
            let received = match is_implied {
                true => offered,
                false => delta.read.min(output.max(sent)),
            };
            // A consumer that is only a guess leaves the bytes missing, so the search goes on.
            let is_guess =
                consumer.counters.is_hidden || consumer.input == Some(Channel::Socket(0));
            if is_implied && !is_guess {
                missing = missing.saturating_sub(received);
            }
            if !is_guess {
                self.passed_uncounted += received.min(sent).min(unsent);
                unsent = unsent.saturating_sub(received.min(sent));
            }
            // Out of a pipe, only `read` brings bytes into memory.
            let is_spliced = is_implied && !is_socket && !consumer.counters.is_hidden;
            consumer.keepable += if is_spliced { 0 } else { received };
            let progress = StageProgress {
                received,
                is_uncounted: is_spliced,
                delta,
            };
            consumer.advance(progress, known);
        }

        let is_missing = missing >= PIPE_SLACK.max(output / 2);
        if is_missing || unsent >= PIPE_SLACK.max(progress.received / 2) {
            self.find_consumers(known);
        }
        if is_missing && !has_sink && !self.outputs.channels.is_empty() {
            self.to_unknown += missing;
        }
        if self.outputs.reads_memory {
            self.to_unknown += progress.received;
        }
        // A peer that we cannot see may be receiving the rest.
        if self.has_unknown_peer() {
            self.passed_uncounted += unsent;
        }
    }

    /// Returns the change in each consumer's counters, and drops the consumers that have exited.
    fn sample_consumers(&mut self) -> Vec<IoCounters> {
        let mut deltas = Vec::new();
        self.consumers.retain_mut(|consumer| {
            let now = IoCounters::of_consumer(consumer.process);
            deltas.extend(now.map(|now| now.since(std::mem::replace(&mut consumer.counters, now))));
            now.is_some()
        });
        deltas
    }

    /// How much of `amount` has gone over a network, by the counters of the whole namespace.
    fn follow_network(&mut self, amount: u64) -> NetTraffic {
        let now = (self.outputs.has_network()).then(|| NetTraffic::of(self.process).ok());
        let before = std::mem::replace(&mut self.traffic, now.flatten());
        let sent = (self.traffic.zip(before)).map(|(now, before)| now.since(before));
        let sent = sent.filter(|it| it.all >= amount / 2).unwrap_or_default();
        if sent.all - sent.remote >= amount / 2 {
            self.outputs.find_local_peers(self.process);
        }
        sent
    }

    /// A socket pair with both ends in this process does not count: event loops use one to wake up.
    fn has_unknown_peer(&self) -> bool {
        let is_followed = |channel| self.consumers.iter().any(|it| it.input == Some(channel));
        self.outputs.channels.iter().any(|&channel| match channel {
            Channel::Socket(0) => true,
            Channel::Socket(peer) => !is_followed(channel) && !self.outputs.has_socket(peer),
            _ => false,
        })
    }

    fn find_consumers(&mut self, known: &mut Vec<Thread>) {
        let channels = &self.outputs.channels;
        if channels.is_empty() || known.len() >= MAX_STAGES {
            return;
        }
        for found in (self.search).resume(self.process, channels, self.intake, known) {
            let counters = IoCounters::of_consumer(found.process);
            known.push(found.process);
            self.consumers.extend(counters.map(|counters| Self {
                process: found.process,
                input: Some(found.channel),
                is_ancestor: found.is_ancestor,
                counters,
                ..Self::default()
            }));
        }
    }
}

#[cfg(test)]
mod tests;
