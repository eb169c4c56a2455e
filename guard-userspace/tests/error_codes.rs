//! The manual lists every error code that the source can give, and no other.
//!
//! A code is a string literal such as `"policy.invalid-size"`. Its family is the word before the dot.
#![cfg(test)]

use std::{collections::BTreeSet, fs, path::Path};

/// Names of files and attributes that begin as a family does, such as `policy.yaml`.
const NOT_CODES: [&str; 7] = [
    "json",
    "jsonl",
    "log",
    "slice",
    "sock",
    "sockprotoname",
    "yaml",
];

/// The text of every file under `path` with this extension, but for tests.
fn read_all(path: &Path, extension: &str) -> String {
    if path.file_stem().is_some_and(|name| name == "tests") {
        return String::new();
    }
    if let Ok(entries) = fs::read_dir(path) {
        let paths = entries.map(|entry| entry.unwrap().path());
        return paths.map(|path| read_all(&path, extension)).collect();
    }
    if path.extension().is_none_or(|it| it != extension) {
        return String::new();
    }
    let mut text = fs::read_to_string(path).unwrap();
    text.truncate(text.find("#[cfg(test)]\nmod tests {").unwrap_or(text.len()));
    text
}

/// The family of `text`, if it has the form of a code.
fn family(text: &str) -> Option<&str> {
    let is_word = |word: &str| {
        let mut bytes = word.bytes();
        !word.is_empty() && bytes.all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    let (family, name) = text.split_once('.')?;
    (is_word(family) && is_word(name) && !NOT_CODES.contains(&name)).then_some(family)
}

/// Other literals have the same form, such as `memory.max` and `cred.uid`. So a family counts only
/// if one of its literals is given to `Failure::new`, or has a hyphen, which kernel names never do.
fn codes_in_source(source: &str) -> BTreeSet<&str> {
    let pieces: Vec<_> = source.split('"').collect();
    let constructors = ["Failure::new(", "Self::new("];
    let is_constructor = |before: &str| {
        constructors
            .iter()
            .any(|it| before.trim_end().ends_with(it))
    };
    let families: BTreeSet<_> = (pieces.windows(2))
        .filter(|pair| is_constructor(pair[0]) || pair[1].contains('-'))
        .filter_map(|pair| family(pair[1]))
        .collect();
    let is_code = |piece: &&str| family(piece).is_some_and(|it| families.contains(it));
    pieces.into_iter().filter(is_code).collect()
}

/// The codes in the first column of each table that is headed Code, Error or Warning.
fn codes_in_manual(manual: &str) -> BTreeSet<&str> {
    let headings = ["| Code |", "| Error |", "| Warning |"];
    (manual.split("\n\n"))
        .filter(|table| headings.iter().any(|it| table.starts_with(it)))
        .flat_map(str::lines)
        .filter_map(|row| row.split('|').nth(1))
        .flat_map(|cell| cell.split('`'))
        .filter(|text| family(text).is_some())
        .collect()
}

#[test]
fn the_manual_and_the_source_have_the_same_codes() {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let source = ["src", "crates", "../guard-common"].map(|dir| read_all(&package.join(dir), "rs"));
    let (source, manual) = (source.concat(), read_all(&package.join("../docs"), "md"));
    let (given, listed) = (codes_in_source(&source), codes_in_manual(&manual));
    for code in ["policy.invalid-size", "hook.no-agent"] {
        assert!(given.contains(code) && listed.contains(code), "{code}");
    }

    let is_missing = |code: &&&str| !manual.contains(&format!("`{code}`"));
    let missing: Vec<_> = given.iter().filter(is_missing).collect();
    assert!(missing.is_empty(), "the manual lacks {missing:?}");
    // This also fails if the search of the source has stopped finding a family.
    let stale: Vec<_> = listed.difference(&given).collect();
    assert!(stale.is_empty(), "the source lacks {stale:?}");
}

#[test]
fn a_new_family_is_found() {
    let source = r#"Failure::new(
        "new.one", read("memory.max")); const B: &str = "new.two"; warn("other.new-one", "new.json")"#;
    assert_eq!(
        codes_in_source(source),
        ["new.one", "new.two", "other.new-one"].into()
    );
}
