//! Sums up events by workload, rule and file, in bounded memory. The types are also the JSON report.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
};

use guard_policy::{model::Condition, share};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use crate::{
    model::{EventAction, LimitKind, UnseenReason},
    path,
};

/// Past this many rows, further working directories share one row for each rule and file.
const ROWS_FOR_DIRECTORIES: usize = 6_000;
/// Past this many rows, a rule's further files share one row.
const ROWS_FOR_FILES: usize = 8_000;
/// Past this many rows, a rule's further workloads share one row, so a flood hides no other rule.
const ROWS_FOR_WORKLOADS: usize = 9_000;
const MAX_ROWS: usize = 10_000;
/// The file or workload of such a shared row.
pub const OTHERS: &str = "(others)";
/// The rule of a row for threads that did not fit in the kernel table, since no rule decides that.
const THREADS: &str = "(threads)";
/// How many programs a row names. Those in `TREE_WALKERS` are always added.
const MAX_PROGRAMS: usize = 4;
/// Programs that read every file that they find.
pub const TREE_WALKERS: [&str; 12] = [
    "7z", "ack", "ag", "bsdtar", "clamscan", "cp", "grep", "rg", "rsync", "tar", "ugrep", "zip",
];
/// A longer name or path is cut, and ends in [`ELLIPSIS`]. With `MAX_ROWS`, this bounds memory.
const MAX_TEXT_BYTES: usize = 320;
pub const ELLIPSIS: char = '…';

/// The part of an event that a report uses, borrowed from its line to save allocations.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LogLine<'a> {
    #[serde(borrow)]
    pub time: Cow<'a, str>,
    pub action: Option<EventAction>,
    pub enforced: Option<bool>,
    #[serde(borrow)]
    pub workload: Cow<'a, str>,
    #[serde(borrow)]
    pub policy: Cow<'a, str>,
    #[serde(borrow)]
    pub rule: Cow<'a, str>,
    pub condition: Option<Condition>,
    #[serde(borrow)]
    pub path: Cow<'a, str>,
    pub own: bool,
    pub killed: bool,
    #[serde(borrow)]
    pub comm: Cow<'a, str>,
    #[serde(borrow)]
    pub cwd: Cow<'a, str>,
    pub bytes: Option<u64>,
    pub limit: Option<u64>,
    pub limit_kind: Option<LimitKind>,
    pub share: Option<f64>,
    pub room: Option<u64>,
    pub count: Option<u64>,
    pub calls: Option<u64>,
    pub reason: Option<UnseenReason>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct RowKey {
    /// Empty unless the summary is by directory.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cwd: String,
    pub workload: String,
    pub policy: String,
    pub rule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition: Option<Condition>,
    /// With process ids replaced, so that it is the same from run to run.
    pub path: String,
    pub action: EventAction,
    pub enforced: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct RowTotals {
    pub count: u64,
    /// Whether a process was killed, in any of its events.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub killed: bool,
    /// The most that one open file delivered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "time")]
    pub first: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "time")]
    pub last: Option<Timestamp>,
    pub programs: BTreeSet<String>,
    /// Whether the latest line is a `total`. If not, `bytes` is only a lower bound.
    #[serde(skip)]
    pub has_total: bool,
    /// The lowest limit that was reached, of each kind.
    #[serde(skip)]
    pub limits: Vec<(LimitKind, u64)>,
    /// The fewest bytes that would have been free without the streams: the events' smallest `room`.
    #[serde(skip)]
    pub room: Option<u64>,
    /// One of the row's paths, as it was logged.
    #[serde(skip)]
    pub example: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// Events before this time are left out.
    #[serde(skip)]
    pub earliest: Option<String>,
    /// Gives each working directory rows of its own.
    #[serde(skip)]
    pub is_by_directory: bool,
    pub(super) events: u64,
    /// Events that the guard counted but dropped.
    pub(super) lost: u64,
    /// Calls that an engine without eBPF could not watch.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) unseen: u64,
    /// Events for which there was no row left.
    pub(super) unlisted: u64,
    pub(super) skipped_lines: u64,
    #[serde(skip)]
    rows: HashMap<RowKey, RowTotals>,
    /// Reused, so that most lines allocate nothing.
    #[serde(skip)]
    key: RowKey,
}

impl Summary {
    pub(super) fn rows(&self) -> Vec<(&RowKey, &RowTotals)> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_unstable_by_key(|&(key, _)| key);
        rows
    }

    pub(super) fn add(&mut self, line: &LogLine) {
        if self.earliest.as_deref().is_some_and(|it| *line.time < *it) {
            return;
        }
        let count = match line.action {
            Some(EventAction::Pause | EventAction::Resume) => return,
            Some(EventAction::Unseen) => {
                self.unseen = self.unseen.saturating_add(line.calls.unwrap_or(0));
                return;
            }
            // The engine itself refused a feature, so the event is about no rule.
            _ if line
                .reason
                .and_then(UnseenReason::refused_feature)
                .is_some() =>
            {
                return;
            }
            Some(EventAction::Lost) => {
                self.lost = self.lost.saturating_add(line.count.unwrap_or(1));
                return;
            }
            Some(EventAction::Total) => 0,
            _ => line.count.unwrap_or(1),
        };
        self.events = self.events.saturating_add(count);
        self.key.fill(line);
        if self.is_by_directory {
            assign(&mut self.key.cwd, &line.cwd);
            if !self.fits_in(ROWS_FOR_DIRECTORIES) {
                assign(&mut self.key.cwd, OTHERS);
            }
        }
        if !self.fits_in(ROWS_FOR_FILES) {
            assign(&mut self.key.path, OTHERS);
            if !self.fits_in(ROWS_FOR_WORKLOADS) {
                assign(&mut self.key.workload, OTHERS);
            }
        }
        if let Some(totals) = self.rows.get_mut(&self.key) {
            totals.add(line, count);
        } else if self.rows.len() < MAX_ROWS {
            let totals = self.rows.entry(self.key.clone()).or_default();
            totals.add(line, count);
        } else {
            self.unlisted = self.unlisted.saturating_add(count);
        }
    }

    /// Whether `self.key` has a row, or can have one without passing `max_rows`.
    fn fits_in(&self, max_rows: usize) -> bool {
        self.rows.len() < max_rows || self.rows.contains_key(&self.key)
    }
}

impl RowKey {
    fn fill(&mut self, line: &LogLine) {
        assign(&mut self.workload, &line.workload);
        assign(&mut self.policy, &line.policy);
        let is_thread = line.rule.is_empty();
        assign(&mut self.rule, if is_thread { THREADS } else { &line.rule });
        self.condition = line.condition;
        self.path.clear();
        for part in path::stable(&line.path, line.own) {
            append(&mut self.path, part);
        }
        (self.action, self.enforced) = match line.action.unwrap_or_default() {
            // A total belongs to the audited cap that came before it.
            EventAction::Total => (EventAction::Cap, false),
            action => (action, line.enforced.unwrap_or(true)),
        };
    }
}

impl RowTotals {
    /// Whether the row shows only that a run filled a kernel table, and so nothing about a rule.
    pub fn is_leak(&self) -> bool {
        matches!(self.limits[..], [(LimitKind::TableFull, _)])
    }

    fn add(&mut self, line: &LogLine, count: u64) {
        self.count = self.count.saturating_add(count);
        self.killed |= line.killed;
        self.bytes = self.bytes.max(line.bytes);
        self.room = self.room.into_iter().chain(line.room).min();
        let time = line.time.parse().ok();
        self.first = self.first.into_iter().chain(time).min();
        let is_total = line.action == Some(EventAction::Total);
        if time == self.last {
            self.has_total |= is_total;
        } else if time > self.last {
            (self.has_total, self.last) = (is_total, time);
        }
        if let Some(kind) = line.limit_kind {
            let share = line.share.map(share::of_per_cent);
            let limit = share.or(line.limit).unwrap_or(0);
            match self.limits.iter_mut().find(|(known, _)| *known == kind) {
                Some((_, lowest)) => *lowest = limit.min(*lowest),
                None => self.limits.push((kind, limit)),
            }
        }
        let program = &line.comm[..line.comm.floor_char_boundary(64)];
        if !program.is_empty()
            && (self.programs.len() < MAX_PROGRAMS || TREE_WALKERS.contains(&program))
            && !self.programs.contains(program)
        {
            self.programs.insert(program.to_owned());
        }
        if self.example.is_empty() {
            assign(&mut self.example, &line.path);
        }
    }
}

pub fn event_time(time: Timestamp) -> String {
    format!("{time:.3}")
}

fn time<S: Serializer>(time: &Option<Timestamp>, out: S) -> Result<S::Ok, S::Error> {
    time.map(event_time).serialize(out)
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

fn assign(target: &mut String, text: &str) {
    target.clear();
    append(target, text);
}

fn append(target: &mut String, text: &str) {
    target.push_str(&text[..text.floor_char_boundary(MAX_TEXT_BYTES)]);
    if text.len() > MAX_TEXT_BYTES {
        target.push(ELLIPSIS);
    }
}
