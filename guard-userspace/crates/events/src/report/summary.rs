//! Events summed up by workload, rule and file, in bounded memory.

use std::collections::{BTreeSet, HashMap};

use guard_policy::share;
use jiff::Timestamp;

use super::log::Line;
use crate::{
    model::{Action, Gap, LimitKind},
    path,
};

/// Past this many rows, a rule's further files share one row.
const ROWS_FOR_FILES: usize = 8_000;
/// Past this many, its further workloads do too, so a flood hides no other rule.
const ROWS_FOR_WORKLOADS: usize = 9_000;
const MAX_ROWS: usize = 10_000;
/// Stands for all that share a row.
pub const OTHERS: &str = "(others)";
/// Stands for the rule where a thread found no room, which no rule decides.
const THREADS: &str = "(threads)";
/// Besides walkers, which are always kept.
const MAX_PROGRAMS: usize = 4;
const WALKERS: [&str; 12] = [
    "7z", "ack", "ag", "bsdtar", "clamscan", "cp", "grep", "rg", "rsync", "tar", "ugrep", "zip",
];
/// A longer name or path is cut, and ends in [`CUT`].
const MAX_TEXT_BYTES: usize = 320;
pub const CUT: char = '…';

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub workload: String,
    pub policy: String,
    pub rule: String,
    /// With process ids replaced, so that it is the same from run to run.
    pub file: String,
    pub action: Action,
    pub enforced: bool,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub count: u64,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    /// The most that one open file delivered.
    pub bytes: Option<u64>,
    /// Whether the latest line is a total, so that `bytes` is more than a lower bound.
    pub has_total: bool,
    /// The lowest limit that was reached, of each kind.
    pub limits: Vec<(LimitKind, u64)>,
    /// The least that was free when a stream that reached a share began.
    pub room: Option<u64>,
    pub programs: BTreeSet<String>,
    /// One of the paths behind the row's file, as it was logged.
    pub example: String,
}

#[derive(Default)]
pub struct Summary {
    rows: HashMap<Key, Tally>,
    /// Reused, so that most lines allocate nothing.
    key: Key,
    pub events: u64,
    /// Events that the guard counted but dropped.
    pub lost: u64,
    /// Calls that the seccomp engine could not watch.
    pub unseen: u64,
    /// Events for which the table had no room.
    pub unlisted: u64,
    pub skipped_lines: u64,
}

impl Summary {
    pub fn rows(&self) -> Vec<(&Key, &Tally)> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_unstable_by_key(|&(key, _)| key);
        rows
    }

    pub(super) fn add(&mut self, line: &Line) {
        if line.action.is_some_and(Action::is_switch) {
            return;
        }
        if line.action == Some(Action::Unseen) {
            self.unseen = self.unseen.saturating_add(line.calls.unwrap_or(0));
            return;
        }
        // What an engine has refused by itself is about no rule.
        if line.reason.and_then(Gap::withheld).is_some() {
            return;
        }
        let is_total = line.action == Some(Action::Total);
        let count = if is_total { 0 } else { line.count.unwrap_or(1) };
        if line.action == Some(Action::Lost) {
            self.lost = self.lost.saturating_add(count);
            return;
        }
        self.events = self.events.saturating_add(count);
        self.key.fill(line);
        for (rows, step) in [
            (ROWS_FOR_FILES, Step::Files),
            (ROWS_FOR_WORKLOADS, Step::Workloads),
            (MAX_ROWS, Step::Full),
        ] {
            if let Some(tally) = self.rows.get_mut(&self.key) {
                return tally.add(line, count);
            }
            if self.rows.len() < rows {
                return self
                    .rows
                    .entry(self.key.clone())
                    .or_default()
                    .add(line, count);
            }
            match step {
                Step::Files => assign(&mut self.key.file, OTHERS),
                Step::Workloads => assign(&mut self.key.workload, OTHERS),
                Step::Full => self.unlisted = self.unlisted.saturating_add(count),
            }
        }
    }
}

/// What gives way when there is no room for another row.
enum Step {
    Files,
    Workloads,
    Full,
}

impl Key {
    fn fill(&mut self, line: &Line) {
        assign(&mut self.workload, &line.workload);
        assign(&mut self.policy, &line.policy);
        let is_thread = line.rule.is_empty();
        assign(&mut self.rule, if is_thread { THREADS } else { &line.rule });
        self.file.clear();
        for part in path::lasting(&line.path, line.own) {
            append(&mut self.file, part);
        }
        let is_total = line.action == Some(Action::Total);
        self.action = if is_total {
            Action::Cap
        } else {
            line.action.unwrap_or_default()
        };
        self.enforced = !is_total && line.enforced.unwrap_or(true);
    }
}

impl Tally {
    /// Whether it tells only of a leak, and so nothing about a rule.
    pub fn is_leak(&self) -> bool {
        matches!(self.limits[..], [(LimitKind::TableFull, _)])
    }

    fn add(&mut self, line: &Line, count: u64) {
        self.count = self.count.saturating_add(count);
        self.bytes = self.bytes.max(line.bytes);

        self.room = self.room.into_iter().chain(line.room).min();
        let time = line.time.parse().ok();
        self.first = self.first.into_iter().chain(time).min();
        let is_total = line.action == Some(Action::Total);
        if time == self.last {
            self.has_total |= is_total;
        } else if time > self.last {
            (self.has_total, self.last) = (is_total, time);
        }
        if let Some(kind) = line.limit_kind {
            let limit = line
                .share
                .map(share::of_per_cent)
                .or(line.limit)
                .unwrap_or(0);
            match self.limits.iter_mut().find(|(known, _)| *known == kind) {
                Some((_, lowest)) => *lowest = limit.min(*lowest),
                None => self.limits.push((kind, limit)),
            }
        }
        let program = &line.comm[..line.comm.floor_char_boundary(64)];
        if !program.is_empty()
            && (self.programs.len() < MAX_PROGRAMS || is_walker(program))
            && !self.programs.contains(program)
        {
            self.programs.insert(program.to_owned());
        }
        if self.example.is_empty() {
            assign(&mut self.example, &line.path);
        }
    }
}

/// Whether a program reads whatever it finds.
pub fn is_walker(program: &str) -> bool {
    WALKERS.contains(&program)
}

fn assign(target: &mut String, text: &str) {
    target.clear();
    append(target, text);
}

fn append(target: &mut String, text: &str) {
    target.push_str(&text[..text.floor_char_boundary(MAX_TEXT_BYTES)]);
    if text.len() > MAX_TEXT_BYTES {
        target.push(CUT);
    }
}
