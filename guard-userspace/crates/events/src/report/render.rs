//! A summary as a table for people, or as JSON.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use jiff::Timestamp;
use serde::Serialize;

use super::summary::{Key, Summary, Tally};
use crate::model::Action;

const HEADINGS: [&str; 9] = [
    "WORKLOAD",
    "RULE",
    "FILE",
    "ACTION",
    "OUTCOME",
    "COUNT",
    "MOST READ",
    "FIRST",
    "LAST",
];
/// A longer cell pushes its own row out of line, not every row.
const MAX_COLUMN_WIDTH: usize = 60;

pub fn write_text(summary: &Summary, out: &mut impl Write) -> io::Result<()> {
    let rows = summary.rows();
    // Made twice rather than kept, since escaping can make them much longer.
    let lines = || {
        [HEADINGS.map(String::from)]
            .into_iter()
            .chain(rows.iter().map(|(key, tally)| cells(key, tally)))
    };
    if !rows.is_empty() {
        let mut widths = [0; HEADINGS.len()];
        for line in lines() {
            for (width, cell) in widths.iter_mut().zip(line) {
                *width = cell.chars().count().clamp(*width, MAX_COLUMN_WIDTH);
            }
        }
        for line in lines() {
            let padded: String = line
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$}  "))
                .collect();
            writeln!(out, "{}", padded.trim_end())?;
        }
        writeln!(out)?;
    }
    writeln!(out, "{}", totals(summary))
}

/// How much was read, and what was left out.
pub fn totals(summary: &Summary) -> String {
    let Summary {
        events,
        lost,
        unlisted,
        skipped_lines,
        ..
    } = *summary;
    let mut text = format!(
        "{}, {lost} lost, {} skipped",
        counted(events, "event"),
        counted(skipped_lines, "line")
    );
    if summary.unseen > 0 {
        text += &format!("; {} went unwatched", counted(summary.unseen, "call"));
    }
    if unlisted > 0 {
        text += &format!("; no room to list {}", counted(unlisted, "event"));
    }
    if events == 0 && skipped_lines > 0 {
        text += "; events must be JSON lines, from `--events FILE` or `--output json`";
    }
    text
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn as_in_events(time: Timestamp) -> String {
    format!("{time:.3}")
}

fn cells(key: &Key, tally: &Tally) -> [String; HEADINGS.len()] {
    let is_lower_bound = !key.enforced && !tally.has_total;
    let bytes = tally.bytes.filter(|_| key.action == Action::Cap);
    let most = bytes.map(|bytes| guard_text::size(bytes) + if is_lower_bound { "+" } else { "" });
    let to_the_second =
        |time: Option<Timestamp>| time.map_or_else(String::new, |it| format!("{it:.0}"));
    [
        key.workload.as_str(),
        &format!("{}/{}", key.policy, key.rule),
        &key.file,
        match key.action {
            _ if tally.is_leak() => "leak",
            Action::Cap => "cap",
            _ => "deny",
        },
        if key.enforced { "refused" } else { "audited" },
        &tally.count.to_string(),
        &most.unwrap_or_default(),
        &to_the_second(tally.first),
        &to_the_second(tally.last),
    ]
    .map(|cell: &str| {
        if cell.is_empty() {
            "-".to_owned()
        } else {
            guard_text::printable(cell).into_owned()
        }
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    events: u64,
    lost: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    unseen: Option<u64>,
    unlisted: u64,
    skipped_lines: u64,
    rows: Vec<Row<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    workload: &'a str,
    policy: &'a str,
    rule: &'a str,
    path: &'a str,
    action: Action,
    enforced: bool,
    count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    first: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last: Option<String>,
    programs: &'a BTreeSet<String>,
}

pub fn write_json(summary: &Summary, out: &mut impl Write) -> io::Result<()> {
    let rows = summary.rows().into_iter().map(|(key, tally)| Row {
        workload: &key.workload,
        policy: &key.policy,
        rule: &key.rule,
        path: &key.file,
        action: key.action,
        enforced: key.enforced,
        count: tally.count,
        bytes: tally.bytes,
        first: tally.first.map(as_in_events),
        last: tally.last.map(as_in_events),
        programs: &tally.programs,
    });
    let Summary {
        events,
        lost,
        unlisted,
        skipped_lines,
        ..
    } = *summary;
    guard_text::write_json(
        &mut *out,
        &Report {
            events,
            lost,
            unseen: Some(summary.unseen).filter(|&calls| calls != 0),
            unlisted,
            skipped_lines,
            rows: rows.collect(),
        },
    )?;
    writeln!(out)
}
