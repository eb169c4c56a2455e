//! What the log shows about one file, and whether that is legitimate work or an accident: a
//! runaway read, such as the rules exist to stop.

use std::collections::BTreeSet;

use guard_common::limits::usage::{Kind, WHOLE};
use guard_policy::{
    builtin,
    model::{Action, Limits, Rule, RuleSet},
    pattern::Pattern,
};
use jiff::Timestamp;

use super::warning::{ACCIDENT, INCOMPLETE, ReportWarning, warning};
use crate::{
    model::EventAction,
    report::{
        render::plural,
        summary::{ELLIPSIS, OTHERS, RowKey, RowTotals, TREE_WALKERS, event_time},
    },
};

/// This much of `pagemap` describes 32 GiB of memory. A reader that wants particular pages seeks
/// long before it has read that.
pub const MAX_PLAUSIBLE_SEQUENTIAL: u64 = 64 << 20;
/// As much as it takes to write a very large swap file.
const MAX_PLAUSIBLE_BYTES: u64 = 64 << 30;

/// Built-in rules whose files can take the host down. No suggestion allows them.
const NEVER_LIFTED: [&str; 4] = ["kernel-memory", "raw-memory", "watchdog", "hibernation"];
/// The limits that no suggestion raises past `baseline`'s, each with the reason to give.
pub const HARM_LIMITS: [(Kind, &str); 5] = [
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
    /// A path that was read.
    example: String,
    /// The file is in the reader's own `/proc` directory.
    is_own: bool,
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
    /// The times of the first and the last event.
    seen: Option<[Timestamp; 2]>,
}

impl Evidence {
    /// Accepts a row as legitimate work, or says why no rule is made for it.
    pub fn of_row(
        key: &RowKey,
        totals: &RowTotals,
        is_from_unknown_policy: bool,
    ) -> Result<Self, ReportWarning> {
        let Some(pattern) = exact_pattern(key, totals) else {
            let text = format!(
                "no rule was made for {}, under `{}`: no pattern names just that file",
                key.path, key.rule
            );
            return Err(warning(INCOMPLETE, text));
        };
        let evidence = Self {
            pattern,
            example: totals.example.clone(),
            is_own: key.path.starts_with("/proc/self/"),
            was_denied: key.action == EventAction::Deny,
            bytes: totals.bytes.unwrap_or(0),
            limits_reached: (totals.limits.iter())
                .filter_map(|&(kind, limit)| Some((kind.kind()?, limit)))
                .collect(),
            room: totals.room,
            is_from_unknown_policy,
            has_total: totals.has_total,
            count: totals.count,
            workloads: BTreeSet::from_iter(Some(key.workload.clone()).filter(|it| !it.is_empty())),
            programs: totals.programs.clone(),
            seen: totals.first.zip(totals.last).map(Into::into),
        };
        if let Some(sign) = evidence.sign_of_accident() {
            let advice = evidence.built_in_rule().and_then(|rule| rule.message);
            let advice = advice.unwrap_or_default();
            let reason = format!("this looks like the accident itself: {sign}. {advice}");
            return Err(evidence.rejection(ACCIDENT, reason.trim_end()));
        }
        Ok(evidence)
    }

    pub fn rejection(&self, code: &'static str, reason: &str) -> ReportWarning {
        let (file, evidence) = (&self.pattern, self.describe());
        let text =
            format!("no allowance was made for these reads of {file} ({evidence}): {reason}");
        warning(code, text)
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
        self.seen = spans.reduce(|one, other| [one[0].min(other[0]), one[1].max(other[1])]);
    }

    pub fn is_matched_by(&self, pattern: &Pattern) -> bool {
        self.would_be_matched_by(pattern, self.is_own)
    }

    /// Like [`is_matched_by`](Self::is_matched_by), with `own` in place of what was logged.
    pub fn would_be_matched_by(&self, pattern: &Pattern, own: bool) -> bool {
        let names: Vec<_> = self.example.split('/').skip(1).map(str::as_bytes).collect();
        pattern.matches(&names, own)
    }

    /// Empty if `baseline` does not cap the file.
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

    /// Estimates the total for `maxWalked`, which no event has: the limit, plus the most bytes of
    /// any one file for each event past it.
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
    pub fn denial_reason(&self) -> Option<String> {
        self.built_in_rule()
            .filter(|rule| rule.action == Action::Deny)?
            .message
    }

    /// An event names only the lowest limit that a read reached, so higher ones may have been passed too.
    pub fn lowest_limit(&self) -> u64 {
        self.limits_reached
            .iter()
            .filter(|(kind, _)| !kind.is_share())
            .map(|&(_, limit)| limit)
            .min()
            .unwrap_or(0)
    }

    fn sign_of_accident(&self) -> Option<&'static str> {
        if self.bytes > MAX_PLAUSIBLE_BYTES {
            return Some("nothing needs that much of a pseudo-file");
        }
        let rule = self.built_in_rule()?;
        let harm = HARM_LIMITS.iter().find(|&&(kind, _)| {
            (self.baseline_limits().get(kind)).is_some_and(|limit| self.used(kind) >= Some(limit))
        });
        match rule.action {
            _ if TREE_WALKERS.iter().any(|&it| self.programs.contains(it)) => {
                Some("a search or a copy ran into the file")
            }
            Action::Deny if NEVER_LIFTED.contains(&rule.name.as_str()) => {
                Some("opening the file can harm the host")
            }
            _ if harm.is_some() => harm.map(|&(_, sign)| sign),
            Action::Cap(limits) if limits.get(Kind::Sequential).is_some() => {
                if self.bytes <= MAX_PLAUSIBLE_SEQUENTIAL {
                    None
                } else if self.used(Kind::Sequential).is_some() {
                    Some("the file was streamed, not looked up")
                } else {
                    (self.lowest_limit() <= MAX_PLAUSIBLE_SEQUENTIAL).then_some(
                        "the file may have been streamed, which an audit under `maxSequential` alone would tell",
                    )
                }
            }
            _ => None,
        }
    }

    /// The evidence in a line, for a comment or a warning.
    pub fn describe(&self) -> String {
        let mut text = plural(self.count, "event");
        for (preposition, names) in [("from", &self.programs), ("in", &self.workloads)] {
            let shown = names.iter().take(MAX_NAMES).map(String::as_str);
            let more = (names.len() > MAX_NAMES).then_some("and others");
            let list = Vec::from_iter(shown.chain(more));
            if !list.is_empty() {
                text += &format!(" {preposition} {}", list.join(", "));
            }
        }
        if self.bytes > 0 {
            let bound = if self.has_total { "up to" } else { "at least" };
            text += &format!(", reading {bound} {}", guard_text::size(self.bytes));
        }
        match self.seen.map(|seen| seen.map(event_time)) {
            None => text,
            Some([first, last]) if first == last => format!("{text}, at {first}"),
            Some([first, last]) => format!("{text}, from {first} to {last}"),
        }
    }
}

/// `None` if the logged path would act as a wildcard, or was escaped or shortened on its way here.
fn exact_pattern(key: &RowKey, totals: &RowTotals) -> Option<Pattern> {
    let is_exact = key.path != OTHERS
        && !totals.example.contains(['*', '?', '\\', ELLIPSIS])
        && !key.path.contains(['?', '\\', ELLIPSIS])
        && !key.path.contains("/.../");
    let wildcards = key.path.matches('*').count();
    let is_pid_only = wildcards == usize::from(key.path.starts_with("/proc/*/"));
    (is_exact && is_pid_only)
        .then(|| Pattern::parse(&key.path).ok())
        .flatten()
}
