//! Counts the bytes read from one open file, and judges its reads. The kernel does the reading,
//! so a read's result may have to be predicted or inferred.
//!
//! Both engines take the three stages of [`evaluate`] one by one, and then count the read:
//! 1. [`CompiledRun::match_rules`] finds the file's rules and the policies that select the reader.
//! 2. [`FileMeter::usage`] works out how much will have been used.
//! 3. [`FileMeter::judge`] compares that with the limits, and reports the outcome.
//! 4. [`FileMeter::charge`] or [`FileMeter::count`] adds a read that was allowed.

use std::sync::{Arc, Mutex};

use guard_common::{
    evaluate::{self, ReadFacts},
    limits::{
        open_file::{OpenFile, ReadCall},
        usage::Usage,
        walk::Walk,
    },
    matcher::{
        flag,
        identity::{PathRoot, is_page_table},
        table::extension,
    },
};
use guard_events::{RunEvent, model::UnseenReason};
use guard_harm::Resources;
use guard_linux::{host::monotonic_ns, thread::Thread};
use guard_resolve::ResolvedFile;

use super::{CompiledRun, MatchedRules, ReadArgs, harm::HarmTracker, lock, retention};

/// What happens to a call that has reached an enforced limit.
pub struct CallRefusal {
    pub errno: i32,
    pub kills: bool,
}

/// How the engine is able to stop this reader.
#[derive(Clone, Copy, PartialEq)]
pub enum RefuseBy {
    Errno,
    Kill,
}

pub struct FileMeter {
    /// The file, as the latest reader sees it.
    pub target: ResolvedFile,
    pub open: OpenFile,
    /// The first reader's pid, if the file is in that reader's own `/proc/PID`.
    owner_pid: Option<u32>,
    /// The latest reader.
    reader: Thread,
    reader_pid: u32,
    /// A read whose result is unknown until the next read shows where it ended.
    pending_read: Option<ReadArgs>,
    pub harm: HarmTracker,
    /// The walk (a run's reads of all files of one name) that the last sequential read was part of.
    walk: Option<Arc<Mutex<Walk>>>,
    /// Once an audited cap is passed: its event, and the runs that get the file's total at close.
    pending_total: Option<(RunEvent, Vec<Arc<CompiledRun>>)>,
}

impl FileMeter {
    pub fn new(target: ResolvedFile, reader: Thread) -> Self {
        let reader_pid = pid_of(reader);
        Self {
            owner_pid: target.own.then_some(reader_pid),
            target,
            open: OpenFile::default(),
            reader,
            reader_pid,
            pending_read: None,
            harm: HarmTracker::default(),
            walk: None,
            pending_total: None,
        }
    }

    pub fn set_reader(&mut self, reader: Thread) {
        if self.reader != reader {
            (self.reader, self.reader_pid) = (reader, pid_of(reader));
            self.target.own = self.owner_pid == Some(self.reader_pid);
        }
    }

    /// False for a device, whose offsets mean nothing.
    pub fn has_offsets(&self) -> bool {
        self.target.path_in_filesystem().is_some()
    }

    /// Whether every read of this file returns as many bytes as it asks for.
    pub fn always_fills(&self) -> bool {
        let Some((root, [.., name])) = self.target.path_in_filesystem() else {
            return self.target.file.is_counted();
        };
        let start = std::array::from_fn(|at| name.get(at).copied().unwrap_or(0));
        root == PathRoot::Proc && is_page_table(u64::from_le_bytes(start))
    }

    /// Takes the measurements that are due, and returns the usage once `next` has been read.
    /// `runs` are the reader's, outermost first.
    pub fn usage(
        &mut self,
        runs: &[Arc<CompiledRun>],
        matches: &[MatchedRules],
        position: u64,
        next: ReadArgs,
        resources: &Resources,
    ) -> Usage {
        evaluate::measure(&mut NextRead {
            meter: self,
            runs,
            matches,
            position,
            next,
            resources,
        })
    }

    /// Returns the refusal of the innermost run that refuses, if any. All of `runs` get an event
    /// for that refusal, or else for the innermost audit finding that is new.
    pub fn judge(
        &mut self,
        runs: &[Arc<CompiledRun>],
        matches: &[MatchedRules],
        usage: Usage,
        position: u64,
        refuse_by: RefuseBy,
    ) -> Option<CallRefusal> {
        let mut decisions: Vec<_> = (matches.iter().rev())
            .filter_map(|it| Some((&it.run, it.decide(usage)?)))
            .collect();
        decisions.sort_by_key(|(_, decision)| !decision.is_enforced());
        let (run, decision) = (decisions.into_iter())
            .find(|(run, decision)| decision.note(run.table(), &self.open, position))?;
        let must_kill = refuse_by == RefuseBy::Kill && decision.is_enforced();
        if let Some(innermost) = runs.last().filter(|_| runs.contains(run)) {
            let measurement = self.harm.measurement(decision.reached().kind(run.table()));
            let progress = (self.open.bytes.get(), measurement);
            let mut event = run.describe(decision, &self.target, progress, self.reader, innermost);
            // A kill that no rule has asked for is reported even if the rule is `quiet`.
            if must_kill && event.event.killed.replace(true).is_none() {
                (event.quiet, event.event.reason) = (false, Some(UnseenReason::Untraceable));
            }
            runs.iter().for_each(|run| run.events.push(event.clone()));
            if flag::awaits_total(decision.flags(run.table())) {
                self.pending_total = Some((event, runs.to_vec()));
            }
        }
        decision.is_enforced().then(|| CallRefusal {
            errno: decision.errno(run.table()),
            kills: must_kill || decision.kills(run.table()),
        })
    }

    /// Counts an allowed read whose result we will not see, now or when the next read comes.
    pub fn charge(&mut self, position: u64, read: ReadArgs) {
        if self.always_fills() {
            self.count(read, read.len, position);
        } else if self.target.file.is_counted() {
            self.pending_read = Some(read);
        }
    }

    /// Infers the last read's result and counts it, now that `next` has come at `position`.
    pub fn count_pending_read(&mut self, position: u64, next: ReadArgs) {
        if let Some(last) = self.pending_read.take() {
            let end = if last.moves_position {
                position
            } else {
                next.offset
            };
            self.count(last, inferred_result(last, end), position);
        }
    }

    /// Counts a read that has `delivered` this many bytes.
    pub fn count(&mut self, read: ReadArgs, delivered: u64, position: u64) {
        self.open.bytes.update(|it| it.saturating_add(delivered));
        let position = if read.moves_position {
            read.offset
        } else {
            position
        };
        let sequential = self.open.extend_prefix(read.offset, delivered, position);
        if let Some(walk) = &self.walk {
            lock(walk).bytes.update(|it| it.saturating_add(sequential));
        }
    }

    /// Whether reading `more` bytes may take free memory or disk space down to the margin.
    pub fn is_near_harm(&self, more: u64) -> bool {
        self.harm.is_near_harm(self.open.bytes.get(), more)
    }

    /// Resets the counts and measurements, and sets the bytes delivered so far. The prefix stays,
    /// since it never rests on an estimate.
    pub fn reset_to(&mut self, bytes: u64) {
        let prefix = self.open.prefix.get();
        self.open = OpenFile::default();
        self.open.prefix.set(prefix);
        self.restart_measuring();
        self.open.bytes.set(bytes);
    }

    /// Takes back bytes that were never read. Measuring starts again, since the gap between two
    /// measurements grows with the count.
    pub fn retract(&mut self, bytes: u64) {
        self.open.bytes.update(|it| it.saturating_sub(bytes));
        self.restart_measuring();
    }

    fn restart_measuring(&mut self) {
        (self.open.stream, self.open.retention, self.harm) = Default::default();
        self.open.follow_stream(monotonic_ns());
    }

    pub fn has_pending_total(&self) -> bool {
        self.pending_total.is_some()
    }

    /// Reports the total of a file that has passed an audited cap.
    pub fn close(&mut self) {
        if let Some((mut total, runs)) = self.pending_total.take() {
            total.event.make_total(self.open.bytes.get());
            runs.iter().for_each(|run| run.events.push(total.clone()));
        }
    }
}

/// A read that is about to happen, measured once for all of the reader's runs.
struct NextRead<'a> {
    meter: &'a mut FileMeter,
    runs: &'a [Arc<CompiledRun>],
    matches: &'a [MatchedRules],
    position: u64,
    next: ReadArgs,
    resources: &'a Resources,
}

impl ReadFacts for NextRead<'_> {
    fn open_file(&self) -> &OpenFile {
        &self.meter.open
    }

    fn call(&mut self) -> ReadCall {
        let ReadArgs { len, offset, .. } = self.next;
        ReadCall {
            bytes: if self.meter.always_fills() { len } else { 0 },
            offset: self.meter.has_offsets().then_some(offset),
        }
    }

    fn position(&self) -> u64 {
        self.position
    }

    fn lowest_retained(&self) -> u64 {
        let limits = self.matches.iter().map(MatchedRules::max_retained);
        limits.fold(u64::MAX, u64::min)
    }

    fn lowest_walked(&self) -> u64 {
        let limit = |it: &MatchedRules| it.lowest_limit(extension::LOWEST_WALKED);
        self.matches.iter().map(limit).fold(u64::MAX, u64::min)
    }

    fn follow_stream(&mut self, call: ReadCall) {
        let (open, pid) = (&self.meter.open, self.meter.reader_pid);
        (self.meter.harm).measure(open, pid, call.bytes, self.matches, self.resources);
    }

    fn sample_growth(&mut self, limit: u64) {
        let meter = &*self.meter;
        retention::measure(&meter.open, meter.reader, meter.reader_pid, limit);
    }

    fn step_walk(&mut self) -> u64 {
        let FileMeter { target, walk, .. } = self.meter;
        match (target.path_in_filesystem(), self.runs.last()) {
            (Some((_, [.., name])), Some(run)) => {
                lock(walk.insert(run.walk(name))).step(monotonic_ns())
            }
            _ => 0,
        }
    }
}

fn pid_of(thread: Thread) -> u32 {
    thread.tgid().unwrap_or(thread.0)
}

/// How much a read of a pseudo-file delivered, given that the reader then went on from `end`.
fn inferred_result(read: ReadArgs, end: u64) -> u64 {
    match end.checked_sub(read.offset) {
        Some(moved) if moved <= read.len && end != 0 => moved,
        // The reader has seeked. Such a file returns about a page, however much is asked for.
        _ => read.len.min(rustix::param::page_size() as u64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_exact_unless_the_reader_has_seeked() {
        let result = |offset, len, end| inferred_result(ReadArgs::at(offset, len), end);
        assert_eq!(result(0, 65536, 1500), 1500);
        assert_eq!(result(1500, 65536, 1500), 0, "the end of the file");
        assert_eq!(result(0, 512, 0), 512, "rewound");
        assert_eq!(result(8, 1 << 20, 0), rustix::param::page_size() as u64);
        assert_eq!(result(0, 16, 1 << 30), 16);
    }
}
