//! The way in: files or text to policies, or to everything that is wrong with them.

use std::{borrow::Cow, path::PathBuf};

use serde::de::IgnoredAny;

use super::{
    builtin,
    diagnostic::{Diagnostics, Source, Span},
    files,
    limits::MAX_TOTAL_BYTES,
    model::Policy,
    read::Reader,
};
use crate::error::Failure;

#[derive(Debug)]
pub struct Loaded {
    pub policies: Vec<Policy>,
    pub warnings: Diagnostics,
}

/// Loads files and folders; with none, the built-in policy `default`.
pub fn load(paths: &[PathBuf]) -> Result<Loaded, Diagnostics> {
    if paths.is_empty() {
        return builtin::DEFAULT.parse();
    }
    load_with(Reader::default(), paths, Occasion::Other)
}

/// Like [`load`], for a guard that is starting with nothing in force to fall back on.
pub fn load_at_start(paths: &[PathBuf]) -> Result<Loaded, Diagnostics> {
    if paths.is_empty() {
        return load(paths);
    }
    load_with(Reader::default(), paths, Occasion::Start)
}

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    Start,
    Other,
}

/// Like [`load`], and also warns of a policy that selects nothing.
pub fn check(paths: &[PathBuf]) -> Result<Loaded, Diagnostics> {
    load_with(Reader::expecting_workloads(), paths, Occasion::Other)
}

/// Loads one text, which messages call `origin`.
pub fn parse(origin: &str, text: &str) -> Result<Loaded, Diagnostics> {
    let mut reader = Reader::default();
    match files::check_size(origin, text.len()) {
        Ok(()) => read_text(&mut reader, origin, text),
        Err(failure) => reader.diagnostics.fail(failure),
    }
    finish(reader)
}

fn load_with(
    mut reader: Reader,
    paths: &[PathBuf],
    occasion: Occasion,
) -> Result<Loaded, Diagnostics> {
    if let Err(failure) = read_files(&mut reader, paths, occasion) {
        reader.diagnostics.fail(failure);
    }
    let mut loaded = finish(reader)?;
    if loaded.policies.is_empty() {
        let nothing = |cause| Failure::new("policy.empty", cause, "write a ReadPolicy in one");
        if occasion != Occasion::Start {
            loaded.warnings.fail(nothing("no file holds a policy"));
            return Err(loaded.warnings);
        }
        (loaded.warnings).note(nothing(
            "no file holds a policy, so the built-in one stands in",
        ));
        loaded.policies = builtin::DEFAULT.parse()?.policies;
    }
    Ok(loaded)
}

/// Whether a file in a folder has been switched off. One that is blank may be half
/// written, which matters only while there are rules in force for it to lift.
fn is_switched_off(text: &str, occasion: Occasion) -> bool {
    let mut lines = text
        .trim_start_matches('\u{feff}')
        .split(['\n', '\r'])
        .map(str::trim);
    lines.all(|line| matches!(line, "" | "---") || line.starts_with('#'))
        && (text.contains('#') || occasion == Occasion::Start)
}

fn read_files(reader: &mut Reader, paths: &[PathBuf], occasion: Occasion) -> Result<(), Failure> {
    let mut total_bytes = 0;
    for path in files::find(paths)? {
        let text = files::read(&path)?;
        total_bytes += text.len();
        if total_bytes > MAX_TOTAL_BYTES {
            let cause = format!(
                "the policy files add up to more than {} MiB",
                MAX_TOTAL_BYTES >> 20
            );
            return Err(Failure::new("policy.too-large", cause, "load fewer files"));
        }
        let origin = files::origin(&path);
        if !paths.contains(&path) && is_switched_off(&text, occasion) {
            let cause = format!("{origin} holds no policy, and is left out");
            let cure = "to silence this, remove it or give it another ending";
            (reader.diagnostics).note(Failure::new("policy.empty", cause, cure));
            continue;
        }
        read_text(reader, &origin, &text);
        if reader.is_past_a_limit() {
            break;
        }
    }
    Ok(())
}

fn read_text(reader: &mut Reader, origin: &str, text: &str) {
    let mut text = Cow::from(text.trim_start_matches('\u{feff}'));
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    if text.contains("\\u") && serde_json::from_str::<IgnoredAny>(&text).is_ok() {
        text = join_surrogates(&text).into();
    }
    let source = Source {
        origin: origin.into(),
        text: &text,
    };
    // The scanner would take a NUL for the end, and drop the rules after it.
    match text.split_once('\0') {
        None => reader.read(&source),
        Some((before, _)) => {
            let column = before
                .chars()
                .rev()
                .take_while(|&letter| letter != '\n')
                .count();
            let span = Span {
                line: before.split('\n').count(),
                column,
                width: 1,
            };
            let problem = span.problem(
                "policy.encoding",
                "the text holds a NUL byte",
                "save the file as UTF-8",
            );
            reader.diagnostics.error(&source, problem);
        }
    }
}

/// JSON may spell one character as two `\u` escapes, which YAML does not allow.
fn join_surrogates(mut json: &str) -> String {
    const PAIR: usize = r"\ud83d\ude00".len();
    let mut joined = String::with_capacity(json.len());
    while let Some(at) = json.find('\\') {
        joined += &json[..at];
        json = &json[at..];
        let letter = json
            .get(..PAIR)
            .and_then(|pair| serde_json::from_str::<char>(&format!("\"{pair}\"")).ok());
        let length = if letter.is_some() {
            PAIR
        } else {
            json.ceil_char_boundary(2)
        };
        match letter {
            Some(letter) => joined.push(letter),
            None => joined += &json[..length],
        }
        json = &json[length..];
    }
    joined + json
}

fn finish(reader: Reader) -> Result<Loaded, Diagnostics> {
    if reader.diagnostics.has_errors() {
        return Err(reader.diagnostics);
    }
    Ok(Loaded {
        policies: reader.policies,
        warnings: reader.diagnostics,
    })
}
