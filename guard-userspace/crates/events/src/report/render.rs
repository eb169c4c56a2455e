//! Writes a summary as a table for people, or as JSON.

use std::{
    io::{self, Write},
    iter,
};

use jiff::Timestamp;
use serde::Serialize;

use super::summary::{RowKey, RowTotals, Summary};
use crate::model::EventAction;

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
    // The cells are built twice and not kept, because escaping can make them much longer.
    let mut headings = HEADINGS;
    if summary.is_by_directory {
        headings[0] = "DIRECTORY";
    }
    let body = || {
        rows.iter()
            .map(|(key, totals)| cells(key, totals, summary.is_by_directory))
    };
    let lines = || iter::once(headings.map(String::from)).chain(body());
    if !rows.is_empty() {
        let mut widths = [0; HEADINGS.len()];
        for line in lines() {
            for (width, cell) in widths.iter_mut().zip(line) {
                *width = cell.chars().count().clamp(*width, MAX_COLUMN_WIDTH);
            }
        }
        for line in lines() {
            let padded: String = iter::zip(line, widths)
                .map(|(cell, width)| format!("{cell:width$}  "))
                .collect();
            writeln!(out, "{}", padded.trim_end())?;
        }
        writeln!(out)?;
    }
    writeln!(out, "{}", footer(summary))
}

/// How many events were read, and what was left out.
pub fn footer(summary: &Summary) -> String {
    let events = plural(summary.events, "event");
    let skipped = plural(summary.skipped_lines, "line");
    let mut text = format!("{events}, {} lost, {skipped} skipped", summary.lost);
    if summary.unseen > 0 {
        text += &format!("; {} went unwatched", plural(summary.unseen, "call"));
    }
    if summary.unlisted > 0 {
        text += &format!("; no room to list {}", plural(summary.unlisted, "event"));
    }
    if summary.events == 0 && summary.skipped_lines > 0 {
        text += "; events must be JSON lines, from `--events FILE` or `--output json`";
    }
    text
}

pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn cells(key: &RowKey, totals: &RowTotals, is_by_directory: bool) -> [String; HEADINGS.len()] {
    let is_lower_bound = !key.enforced && !totals.has_total;
    let bytes = totals.bytes.filter(|_| key.action == EventAction::Cap);
    let most = bytes.map(|bytes| guard_text::size(bytes) + if is_lower_bound { "+" } else { "" });
    let to_the_second =
        |time: Option<Timestamp>| time.map_or_else(String::new, |it| format!("{it:.0}"));
    [
        if is_by_directory {
            &key.cwd
        } else {
            &key.workload
        }
        .as_str(),
        &format!("{}/{}", key.policy, key.rule),
        &key.path,
        match key.action {
            _ if totals.is_leak() => "leak",
            EventAction::Cap => "cap",
            EventAction::Notice => "notice",
            _ => "deny",
        },
        match key.enforced {
            true if totals.killed => "killed",
            true => "refused",
            false => "audited",
        },
        &totals.count.to_string(),
        &most.unwrap_or_default(),
        &to_the_second(totals.first),
        &to_the_second(totals.last),
    ]
    .map(|cell: &str| match cell {
        "" => "-".to_owned(),
        _ => guard_text::printable(cell).into_owned(),
    })
}

#[derive(Serialize)]
struct JsonReport<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    rows: Vec<JsonRow<'a>>,
}

#[derive(Serialize)]
struct JsonRow<'a> {
    #[serde(flatten)]
    key: &'a RowKey,
    #[serde(flatten)]
    totals: &'a RowTotals,
}

pub fn write_json(summary: &Summary, out: &mut impl Write) -> io::Result<()> {
    let rows = summary.rows().into_iter();
    let rows = rows.map(|(key, totals)| JsonRow { key, totals }).collect();
    guard_text::write_json(&mut *out, &JsonReport { summary, rows })?;
    writeln!(out)
}
