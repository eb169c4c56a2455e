//! What the log shows about one file, and whether that is work or the accident.

use std::collections::BTreeSet;

use guard_common::limits::verdict::{Kind, WHOLE};
use guard_policy::{
    builtin,
    model::{Action, Limits, Rule, RuleSet},
    pattern::Pattern,
};
use jiff::Timestamp;

use super::{ACCIDENT, INCOMPLETE, Warning};
use crate::{
    model as event,
    report::{
        render::{as_in_events, counted},
        summary::{CUT, Key, OTHERS, Tally, is_walker},
    },
};

/// This much of a page table, read in one run, describes 32 GiB of memory:
/// a reader that wants particular pages does not do that.
pub const LONGEST_HONEST_RUN: u64 = 64 << 20;
/// A very large swap file.
const LARGEST_HONEST_READ: u64 = 64 << 30;

/// Built-in rules whose files can take the host down. Only a person lifts these.
const NEVER_LIFTED: [&str; 4] = ["kernel-memory", "raw-memory", "watchdog", "hibernation"];
/// The limits that no suggestion raises past `baseline`'s, and what reaching that means.
pub const HARMS: [(Kind, &str); 5] = [
    (Kind::Retained, "an endless device was read into memory"),
    (Kind::Memory, "the stream was using up memory"),
    (Kind::Disk, "the stream was filling a disk"),
    (Kind::Discarded, "the stream went nowhere"),
    (Kind::Walked, "one such file after another was streamed"),
];
const MAX_NAMES: usize = 4;

#[derive(Clone)]
pub struct Evidence {
    pub pattern: Pattern,
    /// A path that was read, and whether it was the reader's own.
    example: (String, bool),
    pub was_denied: bool,
    /// The most that one open file delivered.
    pub bytes: u64,
    limits_reached: Vec<(Kind, u64)>,
    room: Option<u64>,
    pub is_from_unknown_policy: bool,
    pub has_total: bool,
    count: u64,
    workloads: BTreeSet<String>,
    programs: BTreeSet<String>,
    seen: Option<(Timestamp, Timestamp)>,
}

impl Evidence {
    /// Accepts a row as honest work, or says why no rule is made for it.
    pub fn weigh(key: &Key, tally: &Tally, is_from_unknown_policy: bool) -> Result<Self, Warning> {
        let pattern = exact_pattern(key, tally).ok_or_else(|| Warning {
            code: INCOMPLETE,
            text: format!(
                "no rule was made for {}, under `{}`: no pattern names just that file",
                key.file, key.rule
            ),
        })?;
        let evidence = Self {
            pattern,
            example: (tally.example.clone(), key.file.starts_with("/proc/self/")),
            was_denied: key.action == event::Action::Deny,
            bytes: tally.bytes.unwrap_or(0),
            limits_reached: (tally.limits.iter())
                .filter_map(|&(kind, limit)| Some((kind.kind()?, limit)))
                .collect(),
            room: tally.room,
            is_from_unknown_policy,
            has_total: tally.has_total,
            count: tally.count,
            workloads: [key.workload.clone()]
                .into_iter()
                .filter(|name| !name.is_empty())
                .collect(),
            programs: tally.programs.clone(),
            seen: tally.first.zip(tally.last),
        };
        if let Some(sign) = evidence.sign_of_accident() {
            let advice = evidence.built_in_rule().and_then(|rule| rule.message);
            let reason = format!(
                "this looks like the accident itself: {sign}. {}",
                advice.unwrap_or_default()
            );
            return Err(evidence.refusal(ACCIDENT, reason.trim_end()));
        }

        Ok(evidence)
    }

    pub fn refusal(&self, code: &'static str, reason: &str) -> Warning {
        let text = format!(
            "no allowance was made for these reads of {} ({}): {reason}",
            self.pattern,
            self.describe()
        );
        Warning { code, text }
    }

    pub fn merge(&mut self, other: Self) {
        self.was_denied |= other.was_denied;
        self.is_from_unknown_policy |= other.is_from_unknown_policy;
        self.has_total =
            (self.has_total || self.bytes == 0) && (other.has_total || other.bytes == 0);
        self.bytes = self.bytes.max(other.bytes);
        self.count = self.count.saturating_add(other.count);
        self.limits_reached.extend(other.limits_reached);
        self.workloads.extend(other.workloads);
        self.programs.extend(other.programs);
        self.room = self.room.into_iter().chain(other.room).min();
        let spans = self.seen.into_iter().chain(other.seen);
        self.seen = spans.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
    }

    pub fn is_matched_by(&self, pattern: &Pattern) -> bool {
        self.would_be_matched_by(pattern, self.example.1)
    }

    /// Like [`is_matched_by`](Self::is_matched_by), were it the reader's own file or not.
    pub fn would_be_matched_by(&self, pattern: &Pattern, own: bool) -> bool {
        let names: Vec<_> = self
            .example
            .0
            .split('/')
            .skip(1)
            .map(str::as_bytes)
            .collect();
        pattern.matches(&names, own)
    }

    /// None, if `baseline` does not cap the file.
    pub fn baseline_limits(&self) -> Limits {
        let rule = self.rule_in(&builtin::baseline());
        rule.into_iter()
            .flat_map(|rule| rule.action.limits())
            .collect()
    }

    /// How much of a limit of this kind the work is known to have used, if it reached one.
    pub fn used(&self, kind: Kind) -> Option<u64> {
        let reached = self.limits_reached.iter().filter(|limit| limit.0 == kind);
        let measured = match kind {
            Kind::Memory | Kind::Disk => self
                .room
                .map_or(0, |room| (self.bytes / (room / WHOLE).max(1)).min(WHOLE)),
            _ => self.bytes,
        };
        reached.map(|limit| limit.1.max(measured)).max()
    }

    /// No event has a walk's total, but each file that was read past the limit has one.
    pub fn most_walked(&self) -> Option<u64> {
        Some((self.used(Kind::Walked)?).saturating_add(self.count.saturating_mul(self.bytes)))
    }

    /// `baseline`'s rule for the file, or else `strict`'s.
    fn built_in_rule(&self) -> Option<Rule> {
        (builtin::SET_NAMES.into_iter().filter_map(builtin::set))
            .find_map(|set| self.rule_in(&set))
            .filter(|rule| rule.action != Action::Allow)
    }

    fn rule_in(&self, set: &RuleSet) -> Option<Rule> {
        set.rules
            .iter()
            .find(|rule| rule.paths.iter().any(|pattern| self.is_matched_by(pattern)))
            .cloned()
    }

    /// Why a built-in set denies the file, if one does.
    pub fn danger(&self) -> Option<String> {
        self.built_in_rule()
            .filter(|rule| rule.action == Action::Deny)?
            .message
    }

    pub fn reached(&self, kind: Kind) -> bool {
        self.used(kind).is_some()
    }

    /// Only the lowest limit that a read reaches is reported: it hides those above it.
    pub fn lowest_limit(&self) -> u64 {
        self.limits_reached
            .iter()
            .filter(|(kind, _)| !kind.is_share())
            .map(|&(_, limit)| limit)
            .min()
            .unwrap_or(0)
    }

    fn sign_of_accident(&self) -> Option<&'static str> {
        if self.bytes > LARGEST_HONEST_READ {
            return Some("nothing needs that much of a pseudo-file");
        }
        let rule = self.built_in_rule()?;
        let harm = HARMS.iter().find(|&&(kind, _)| {
            (self.baseline_limits().get(kind)).is_some_and(|limit| self.used(kind) >= Some(limit))
        });
        match rule.action {
            _ if self.programs.iter().any(|program| is_walker(program)) => {
                Some("a search or a copy ran into the file")
            }
            Action::Deny if NEVER_LIFTED.contains(&rule.name.as_str()) => {
                Some("opening the file can harm the host")
            }
            _ if harm.is_some() => harm.map(|&(_, sign)| sign),
            Action::Cap(limits) if limits.get(Kind::Sequential).is_some() => {
                if self.bytes <= LONGEST_HONEST_RUN {
                    None
                } else if self.reached(Kind::Sequential) {
                    Some("the file was streamed, not looked up")
                } else {
                    (self.lowest_limit() <= LONGEST_HONEST_RUN).then_some(
                        "the file may have been streamed, which an audit under `maxSequential` alone would tell",
                    )
                }
            }
            _ => None,
        }
    }

    /// The evidence in a line, for a comment or a warning.
    pub fn describe(&self) -> String {
        let list = |names: &BTreeSet<String>| {
            let more = (names.len() > MAX_NAMES).then_some("and others");
            names
                .iter()
                .take(MAX_NAMES)
                .map(String::as_str)
                .chain(more)
                .collect::<Vec<_>>()
                .join(", ")
        };
        let mut text = counted(self.count, "event");
        if !self.programs.is_empty() {
            text += &format!(" from {}", list(&self.programs));
        }
        if !self.workloads.is_empty() {
            text += &format!(" in {}", list(&self.workloads));
        }
        if self.bytes > 0 {
            let bound = if self.has_total { "up to" } else { "at least" };
            text += &format!(", reading {bound} {}", guard_text::size(self.bytes));
        }
        match self
            .seen
            .map(|(first, last)| (as_in_events(first), as_in_events(last)))
        {
            None => text,
            Some((first, last)) if first == last => format!("{text}, at {first}"),
            Some((first, last)) => format!("{text}, from {first} to {last}"),
        }
    }
}

/// A logged name must not turn into a wildcard, nor stand for a name that was altered.
fn exact_pattern(key: &Key, tally: &Tally) -> Option<Pattern> {
    let is_exact = key.file != OTHERS
        && !tally.example.contains(['*', '?', '\\', CUT])
        && !key.file.contains(['?', '\\', CUT])
        && !key.file.contains("/.../");
    let wildcards = key.file.matches('*').count();
    let is_pid_only = wildcards == usize::from(key.file.starts_with("/proc/*/"));
    (is_exact && is_pid_only)
        .then(|| Pattern::parse(&key.file).ok())
        .flatten()
}
