//! Counts what one open file delivers, and judges its reads. The kernel does the
//! reading, so a result may have to be foreseen or inferred.

use std::sync::{Arc, Mutex};

use guard_common::{
    abi::record::flag,
    limits::{
        budget::{OpenFile, ReadCall},
        decision::Decision,
        verdict::Usage,
        walk::Walk,
    },
    matcher::{
        identity::{Root, is_page_table},
        table::{Table, annex, ruling},
    },
};
use guard_events::{RunEvent, model::Gap};
use guard_harm::Resources;
use guard_linux::{host::monotonic_ns, thread::Thread};
use guard_resolve::Target;

use super::{Interest, Reading, Run, harms::Harms, lock, retention};

/// What becomes of a call that has reached an enforced limit.
pub struct Refusal {
    pub errno: i32,
    pub kills: bool,
}

/// How an engine is able to refuse.
#[derive(Clone, Copy, PartialEq)]
pub enum Means {
    FailCall,
    Kill,
}

pub struct Meter {
    /// As the latest reader sees it.
    pub target: Target,
    pub open: OpenFile,
    /// The process whose `/proc` folder the file is in, if that was the first reader's.
    owner: Option<u32>,
    /// The latest reader, and its process.
    reader: Thread,
    pub process: u32,
    /// A read whose result will show in where the next one starts.
    unsettled: Option<Reading>,
    pub harms: Harms,
    /// The walk that its last sequential read was part of.
    walk: Option<Arc<Mutex<Walk>>>,
    /// The audited cap that the file has passed, and who has heard of it.
    awaited_total: Option<(RunEvent, Vec<Arc<Run>>)>,
}

impl Meter {
    pub fn new(target: Target, reader: Thread) -> Self {
        let process = process_of(reader);
        Self {
            owner: target.own.then_some(process),
            process,
            target,
            open: OpenFile::default(),
            reader,
            unsettled: None,
            harms: Harms::default(),
            walk: None,
            awaited_total: None,
        }
    }

    pub fn pass_to(&mut self, reader: Thread) {
        if self.reader != reader {
            (self.reader, self.process) = (reader, process_of(reader));
            self.target.own = self.owner == Some(self.process);
        }
    }

    /// Whether a read returns all that it asks for.
    pub fn always_fills(&self) -> bool {
        let Some((root, [.., name])) = self.target.place() else {
            return self.target.file.is_counted();
        };
        let start = std::array::from_fn(|at| name.get(at).copied().unwrap_or(0));
        root == Root::Proc && is_page_table(u64::from_le_bytes(start))
    }

    /// Works out the last read's result, now that the file is at `position` and `next` has come.
    pub fn settle(&mut self, position: u64, next: Reading) {
        let Some(last) = self.unsettled.take() else {
            return;
        };
        let end = if last.moves_position {
            position
        } else {
            next.offset
        };
        self.count(last, inferred_result(last, end), position);
    }

    fn request(&self, next: Reading) -> ReadCall {
        ReadCall {
            bytes: if self.always_fills() { next.len } else { 0 },
            offset: Some(next.offset).filter(|_| self.target.place().is_some()),
        }
    }

    /// Measures what is due, and returns what will have been used once `next` is read.
    /// `runs` are the reader's, outermost first.
    pub fn usage(
        &mut self,
        runs: &[Arc<Run>],
        interests: &[Interest],
        position: u64,
        next: Reading,
        resources: &Resources,
    ) -> Usage {
        let request = self.request(next);
        (self.harms).follow(
            &self.open,
            self.process,
            request.bytes,
            interests,
            resources,
        );
        let retained = (interests.iter())
            .map(|it| it.run.table().word(it.ruling + ruling::LOWEST_RETAINED))
            .min();
        retention::observe(
            &self.open,
            self.reader,
            self.process,
            retained.unwrap_or(u64::MAX),
        );

        let mut usage = self.open.usage(position, request);
        if let (Some((_, [.., name])), Some(run)) = (self.target.place(), runs.last())
            && (interests.iter()).any(|it| it.lowest(annex::LOWEST_WALKED) != u64::MAX)
            && self.open.is_sequential(position, request)
        {
            usage.walked = lock(self.walk.insert(run.walk(name))).step(monotonic_ns());
        }
        usage
    }

    /// Whether `coming` more bytes may take memory or a disk down to the margin.
    pub fn is_near_harm(&self, coming: u64) -> bool {
        self.harms.are_near(self.open.bytes.get(), coming)
    }

    /// Notes a read that has been let through.
    pub fn charge(&mut self, position: u64, reading: Reading) {
        if self.always_fills() {
            self.count(reading, reading.len, position);
        } else if self.target.file.is_counted() {
            self.unsettled = Some(reading);
        }
    }

    /// Notes that a read has `delivered` this much.
    pub fn count(&mut self, read: Reading, delivered: u64, position: u64) {
        (self.open.bytes).update(|bytes| bytes.saturating_add(delivered));
        let position = if read.moves_position {
            read.offset
        } else {
            position
        };
        let streamed = self.open.extend_prefix(read.offset, delivered, position);
        if let Some(walk) = &self.walk {
            lock(walk)
                .bytes
                .update(|bytes| bytes.saturating_add(streamed));
        }
    }

    /// Returns the refusal of the innermost run that refuses, if any. Each of the
    /// reader's runs hears of that, or else of the innermost new audit finding.
    pub fn judge(
        &mut self,
        runs: &[Arc<Run>],
        interests: &[Interest],
        usage: Usage,
        position: u64,
        means: Means,
    ) -> Option<Refusal> {
        let decide = |interest| Some((interest, Interest::decide(interest, usage)?));
        let mut decisions: Vec<(&Interest, Decision)> =
            interests.iter().rev().filter_map(decide).collect();
        decisions.sort_by_key(|(_, decision)| !decision.is_enforced());
        let (Interest { run, .. }, decision) =
            decisions.into_iter().find(|(interest, decision)| {
                decision.note(interest.run.table(), &self.open, position)
            })?;
        let must_kill = means == Means::Kill && decision.is_enforced();
        if let Some(innermost) = runs.last().filter(|_| runs.contains(run)) {
            let gauge = self.harms.gauge(decision.finding().kind(run.table()));
            let progress = (self.open.bytes.get(), gauge);
            let mut event = run.describe(decision, &self.target, progress, self.reader, innermost);
            // No rule has asked for this death, so none can keep it quiet.
            if must_kill && event.event.killed.replace(true).is_none() {
                (event.quiet, event.event.reason) = (false, Some(Gap::Untraceable));
            }
            runs.iter()
                .for_each(|run| run.journal.record(event.clone()));
            if flag::awaits_total(decision.flags(run.table())) {
                self.awaited_total = Some((event, runs.to_vec()));
            }
        }
        decision.is_enforced().then(|| Refusal {
            errno: decision.errno(run.table()),
            kills: must_kill || decision.kills(run.table()),
        })
    }

    /// Forgets all but that the file has delivered this much.
    pub fn restart_at(&mut self, bytes: u64) {
        (self.open, self.harms) = Default::default();
        self.open.follow_stream(monotonic_ns());
        self.open.bytes.set(bytes);
    }

    pub fn awaits_total(&self) -> bool {
        self.awaited_total.is_some()
    }

    pub fn close(&mut self) {
        if let Some((mut total, runs)) = self.awaited_total.take() {
            total.event.make_total(self.open.bytes.get());
            runs.iter()
                .for_each(|run| run.journal.record(total.clone()));
        }
    }
}

fn process_of(thread: Thread) -> u32 {
    thread.process().unwrap_or(thread.0)
}

/// What a read of a generated file delivered, if the reader then went on from `end`.
fn inferred_result(read: Reading, end: u64) -> u64 {
    match end.checked_sub(read.offset) {
        Some(moved) if moved <= read.len && end != 0 => moved,
        // It has gone elsewhere. Such a file returns about a page, whatever is asked.
        _ => read.len.min(rustix::param::page_size() as u64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_exact_unless_the_reader_has_seeked() {
        let result = |offset, len, end| {
            inferred_result(
                Reading {
                    len,
                    offset,
                    moves_position: true,
                },
                end,
            )
        };
        assert_eq!(result(0, 65536, 1500), 1500);
        assert_eq!(result(1500, 65536, 1500), 0, "the end of the file");
        assert_eq!(result(0, 512, 0), 512, "rewound");
        assert_eq!(result(8, 1 << 20, 0), rustix::param::page_size() as u64);
        assert_eq!(result(0, 16, 1 << 30), 16);
    }
}
