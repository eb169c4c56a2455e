//! The figures as Markdown, for the terminal and the manual.

use std::fs;

use anyhow::{Context, Result};

use super::{
    figures::{FLOOR, Figures, MEASURES, SETUPS},
    targets::{TARGETS, worst},
};
use crate::workspace;

const PAGE: &str = "docs/reference/performance.md";

/// The tables that have any figure, each as its name in the manual, its caption and its text.
pub fn of_guest(figures: &Figures) -> Vec<(&'static str, &'static str, String)> {
    let count = |setup: &str, measure: &str| figures.get(setup, measure).map(grouped);
    let against = |base: &str, setup: &str, measure: &str| match figures.has(base) {
        true => figures.ratio(setup, base, measure).map(times),
        false => count(setup, measure),
    };
    let ebpf = ["bare", FLOOR, "unselected", "tag", "cgroup", "fallback"];
    let peers = match figures.has("bare") {
        true => &["tag", "apparmor", "landlock", "seccomp"][..],
        false => &["apparmor", "landlock", "seccomp"],
    };
    let scale = [
        "unselected-policies",
        "tag-policies",
        "unselected-crowd",
        "tag-crowd",
    ];
    let against_bare = |setup: &str, measure: &str| against("bare", setup, measure);
    let against_one =
        |setup: &str, measure: &str| against(setup.split_once('-')?.0, setup, measure);
    let mut tables = vec![
        ("targets", "Targets", targets(figures)),
        (
            "counts",
            "Instructions for each call",
            by_setup(figures, &ebpf, count),
        ),
        (
            "peers",
            "Multiples of `bare`, or instructions if that was not measured",
            by_setup(figures, peers, against_bare),
        ),
        (
            "scale",
            "Multiples of one policy and one process, or instructions if those were not measured",
            by_setup(figures, &scale, against_one),
        ),
    ];
    tables.retain(|(_, _, text)| !text.is_empty());
    tables
}

pub fn of_host(figures: &Figures) -> String {
    by_setup(figures, &SETUPS.map(|(name, _)| name), |setup, measure| {
        let taken = duration(figures.get(setup, measure)?);
        Some(match setup {
            "bare" => taken,
            _ => format!(
                "{taken} ({})",
                times(figures.ratio(setup, "bare", measure)?)
            ),
        })
    })
}

pub fn rewrite_manual(figures: &Figures) -> Result<()> {
    Ok(fs::write(
        workspace::root().join(PAGE),
        page_with(figures)?,
    )?)
}

/// The page, with the paragraph after each `<!-- bench NAME -->` replaced by that table.
fn page_with(figures: &Figures) -> Result<String> {
    let mut page = workspace::read(PAGE)?;
    for (name, _, text) in of_guest(figures) {
        let mark = format!("<!-- bench {name} -->\n");
        let start = page
            .find(&mark)
            .with_context(|| format!("the manual lacks {mark}"))?
            + mark.len();
        let end = page[start..]
            .find("\n\n")
            .map_or(page.len(), |len| start + len + 1);
        page.replace_range(start..end, &text);
    }
    Ok(page)
}

fn targets(figures: &Figures) -> String {
    let rows = TARGETS
        .iter()
        .filter_map(|&(label, ratios, measures, most)| {
            let worst = worst(figures, ratios, measures)?;
            let verdict = if worst <= most { "Met" } else { "**Missed**" };
            let shown = (worst * 1000.0).round() / 1000.0;
            Some(format!("{label} | {shown} | {most} | {verdict}"))
        });
    table(&["Measure", "Worst", "Target", ""], rows.collect())
}

fn by_setup(
    figures: &Figures,
    setups: &[&str],
    cell: impl Fn(&str, &str) -> Option<String>,
) -> String {
    let shown = SETUPS
        .iter()
        .filter(|(name, _)| setups.contains(name) && figures.has(name));
    let (setups, headings): (Vec<&str>, Vec<&str>) = shown.copied().unzip();
    let rows = MEASURES.iter().filter_map(|(measure, label)| {
        let cells: Vec<_> = setups
            .iter()
            .map(|setup| cell(setup, measure))
            .collect::<Option<_>>()?;
        (!cells.is_empty()).then(|| format!("{label} | {}", cells.join(" | ")))
    });
    table(&[&[""], &headings[..]].concat(), rows.collect())
}

fn table(headings: &[&str], rows: Vec<String>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let rule = "---|".repeat(headings.len());
    let (headings, rows) = (headings.join(" | "), rows.join(" |\n| "));
    format!("| {headings} |\n|{rule}\n| {rows} |\n")
}

fn grouped(count: f64) -> String {
    match count.round() as u64 {
        count @ ..1000 => count.to_string(),
        count @ ..1_000_000 => format!("{},{:03}", count / 1000, count % 1000),
        _ => format!("{:.2} M", count / 1e6),
    }
}

fn times(ratio: f64) -> String {
    format!("{ratio:.0$}", if ratio < 10.0 { 2 } else { 0 })
}

fn duration(nanoseconds: f64) -> String {
    match nanoseconds {
        ..1e6 => format!("{:.1} µs", nanoseconds / 1e3),
        _ => format!("{:.1} ms", nanoseconds / 1e6),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_shows_the_recorded_figures() {
        let figures = Figures::recorded().unwrap();
        assert_eq!(of_guest(&figures).len(), 4);
        assert_eq!(page_with(&figures).unwrap(), workspace::read(PAGE).unwrap());
    }
}
