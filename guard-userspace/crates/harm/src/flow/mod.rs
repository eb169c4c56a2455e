//! Follows a stream from its reader, through pipes, sockets and terminals, to the processes and
//! files that its bytes reach.
//!
//! The kernel counts what a whole process reads and writes, and not where. So each [`Stage`]'s
//! output is set against what its files gain and what the processes at its far ends read.

mod counters;
mod outlets;
mod search;
mod sockets;

use std::io;

use guard_linux::thread::Thread;

pub use self::{counters::Counters, outlets::Store};
use self::{
    outlets::{Conduit, Outlets},
    search::Search,
    sockets::Traffic,
};

/// Less than this may just be lying in a pipe.
const BUFFERED: u64 = 128 << 10;
/// A dump in binary, with its addresses and spaces, is ten times what it was made from.
const MOST_OUTPUT: u64 = 16;
/// How many processes one stream is followed to.
const MAX_STAGES: usize = 64;

/// A process that the stream reaches, or may.
pub struct Stage {
    pub process: Thread,
    /// How the stream comes to it. The reader has it from the file.
    inlet: Option<Conduit>,
    pub is_ancestor: bool,
    pub counters: Counters,
    /// How much has reached it, and how much of that in a way that lets it keep the bytes.
    intake: u64,
    pub keepable: u64,
    /// What it has passed on to no end that can be seen.
    pub unseen: u64,
    /// What it has passed on by `send`, or by leaving holes, which count as no writing.
    pub passed_uncounted: u64,
    /// What it has written towards disks.
    pub flushed: u64,
    outlets: Outlets,
    traffic: Option<Traffic>,
    search: Search,
    consumers: Vec<Stage>,
}

/// What a stage has done since the last measurement.
#[derive(Clone, Copy)]
struct Step {
    taken: u64,
    /// It splices, or there is no telling, so its counters miss what it passes on.
    is_uncounted: bool,
    done: Counters,
}

pub struct Flow {
    reader: Stage,
    streamed: u64,
}

impl Flow {
    pub fn new(reader: Thread) -> Self {
        Self {
            reader: Stage::new(reader, None, Counters::default()),
            streamed: 0,
        }
    }

    pub fn reader(&self) -> &Stage {
        &self.reader
    }

    /// It is an error if the reader cannot be seen, though the rest is still followed.
    pub fn advance(&mut self, reader: Thread, streamed: u64) -> io::Result<()> {
        let taken = streamed.saturating_sub(std::mem::replace(&mut self.streamed, streamed));
        let is_another = std::mem::replace(&mut self.reader.process, reader) != reader;
        if is_another {
            self.reader.outlets.expire();
        }
        let counters = Counters::of(reader);
        let now = counters.as_ref().copied().unwrap_or_default();
        let done = now.since(std::mem::replace(&mut self.reader.counters, now));
        let done = match is_another {
            true => Counters::default(),
            // The rest is its other work, or was done before the stream began.
            false => done.writing_at_most(taken.saturating_mul(MOST_OUTPUT)),
        };
        let mut known = self.stages().iter().map(|it| it.process).collect();
        self.reader.keepable += taken;
        let step = Step {
            taken,
            is_uncounted: done.read < taken / 16,
            done,
        };
        self.reader.advance(step, &mut known);
        counters.map(drop)
    }

    /// The reader comes first.
    pub fn stages(&self) -> Vec<&Stage> {
        let (mut stages, mut next) = (vec![&self.reader], 0);
        while let Some(&stage) = stages.get(next) {
            stages.extend(&stage.consumers);
            next += 1;
        }
        stages
    }
}

impl Stage {
    fn new(process: Thread, inlet: Option<Conduit>, counters: Counters) -> Self {
        Self {
            process,
            inlet,
            is_ancestor: false,
            counters,
            intake: 0,
            keepable: 0,
            unseen: 0,
            passed_uncounted: 0,
            flushed: 0,
            outlets: Outlets::default(),
            traffic: None,
            search: Search::default(),
            consumers: Vec::new(),
        }
    }

    pub fn is_reader(&self) -> bool {
        self.inlet.is_none()
    }

    /// The filesystems that it writes to.
    pub fn stores(&self) -> &[Store] {
        &self.outlets.stores
    }

    fn advance(&mut self, step: Step, known: &mut Vec<Thread>) {
        self.intake += step.taken;
        // Its own output is not the stream's, until some of that has reached it.
        if self.intake < BUFFERED || self.counters.is_hidden {
            return;
        }
        self.flushed += step.done.flushed;
        let output = match step.is_uncounted {
            true => step.done.written.max(step.taken),
            false => step.done.written,
        };
        let steps = self.sample_consumers();
        let read: u64 = steps.iter().map(|it| it.read.min(output)).sum();
        let stored = (self.outlets).follow(self.process, self.intake, output, read);
        let mut missing = output.saturating_sub(stored + read);
        // What it has neither written nor stored, it may have sent, or skipped over in a file.
        let unwritten = Some(step.taken).filter(|&it| output < it / 2).unwrap_or(0);
        if unwritten != 0 && self.outlets.skipped(self.process) >= unwritten / 2 {
            self.passed_uncounted += unwritten;
        }
        let mut unsent = if self.outlets.may_send { unwritten } else { 0 };
        if missing.max(unsent) >= BUFFERED {
            let sent = self.follow_network(missing.max(unsent));
            self.passed_uncounted += sent.all.min(unsent);
            missing = missing.saturating_sub(sent.away);
            unsent = unsent.saturating_sub(sent.away);
        }

        let has_sink = self.outlets.has_sink;
        let (offered, offered_to_peers) = (if has_sink { 0 } else { missing }, unsent);
        for (consumer, done) in self.consumers.iter_mut().zip(steps) {
            let is_socket = matches!(consumer.inlet, Some(Conduit::Socket(_)));
            let sent = if is_socket { offered_to_peers } else { 0 };
            let offered = offered.max(sent);
            // Neither `recv` nor `splice` is counted, but both take time.
            let is_silent =
                offered >= BUFFERED && done.read < offered / 16 && done.could_move(offered);
            let taken = match is_silent {
                true => offered,
                false => done.read.min(output.max(sent)),
            };
            // One that is only likely to be at the far end does not end the search for it.
            let is_guess =
                consumer.counters.is_hidden || consumer.inlet == Some(Conduit::Socket(0));
            if is_silent && !is_guess {
                missing = missing.saturating_sub(taken);
            }
            if !is_guess {
                self.passed_uncounted += taken.min(sent).min(unsent);
                unsent = unsent.saturating_sub(taken.min(sent));
            }
            // Out of a pipe, only `read` brings bytes into memory.
            let is_spliced = is_silent && !is_socket && !consumer.counters.is_hidden;
            consumer.keepable += if is_spliced { 0 } else { taken };
            let step = Step {
                taken,
                is_uncounted: is_spliced,
                done,
            };
            consumer.advance(step, known);
        }

        let is_missing = missing >= BUFFERED.max(output / 2);
        if is_missing || unsent >= BUFFERED.max(step.taken / 2) {
            self.seek_consumers(known);
        }
        if is_missing && !has_sink && !self.outlets.conduits.is_empty() {
            self.unseen += missing;
        }
        if self.outlets.reads_memory {
            self.unseen += step.taken;
        }
        // A peer that cannot be seen may well be getting it.
        if self.has_unseen_peer() {
            self.passed_uncounted += unsent;
        }
    }

    /// What each has done. Those that have ended are dropped.
    fn sample_consumers(&mut self) -> Vec<Counters> {
        let mut steps = Vec::new();
        self.consumers.retain_mut(|consumer| {
            let now =
                Counters::of(consumer.process).or_else(|_| Counters::hidden(consumer.process));
            now.map(|now| steps.push(now.since(std::mem::replace(&mut consumer.counters, now))))
                .is_ok()
        });
        steps
    }

    /// How much of `amount` has gone over a network, by the counters of the whole namespace.
    fn follow_network(&mut self, amount: u64) -> Traffic {
        let now = (self.outlets.has_network()).then(|| Traffic::of(self.process).ok());
        let before = std::mem::replace(&mut self.traffic, now.flatten());
        let sent = (self.traffic.zip(before)).map(|(now, before)| now.since(before));
        let sent = sent.filter(|it| it.all >= amount / 2).unwrap_or_default();
        if sent.all - sent.away >= amount / 2 {
            self.outlets.find_local_peers(self.process);
        }
        sent
    }

    /// An event loop wakes itself through a pair of sockets, and holds both ends.
    fn has_unseen_peer(&self) -> bool {
        let is_followed = |conduit| self.consumers.iter().any(|it| it.inlet == Some(conduit));
        self.outlets.conduits.iter().any(|&conduit| match conduit {
            Conduit::Socket(0) => true,
            Conduit::Socket(peer) => !is_followed(conduit) && !self.outlets.has_socket(peer),
            _ => false,
        })
    }

    fn seek_consumers(&mut self, known: &mut Vec<Thread>) {
        let conduits = &self.outlets.conduits;
        if conduits.is_empty() || known.len() >= MAX_STAGES {
            return;
        }
        for found in (self.search).resume(self.process, conduits, self.intake, known) {
            let counters = Counters::of(found.process).or_else(|_| Counters::hidden(found.process));
            known.push(found.process);
            self.consumers.extend(counters.map(|counters| Self {
                is_ancestor: found.is_ancestor,
                ..Self::new(found.process, Some(found.conduit), counters)
            }));
        }
    }
}

#[cfg(test)]
mod tests;
