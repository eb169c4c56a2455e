//! The way in: texts to policies, or to everything that is wrong with them.

use std::borrow::Cow;

use guard_error::Failure;
use serde::de::IgnoredAny;

use crate::{
    checks::Checks,
    diagnostic::{Diagnostics, Source, Span},
    limits::MAX_FILE_BYTES,
    model::Policy,
    read::Reader,
};

#[derive(Debug)]
pub struct Loaded {
    pub policies: Vec<Policy>,
    pub warnings: Diagnostics,
}

/// Parses one text, which messages call `origin`.
pub fn parse(origin: &str, text: &str) -> Result<Loaded, Diagnostics> {
    let mut parser = Parser::new(Checks::default());
    match check_size(origin, text.len()) {
        Ok(()) => parser.add(origin, text),
        Err(failure) => parser.diagnostics().fail(failure),
    }
    parser.finish()
}

pub fn check_size(origin: &str, bytes: usize) -> Result<(), Failure> {
    if bytes <= MAX_FILE_BYTES {
        return Ok(());
    }
    let cause = format!("{origin} is larger than {} MiB", MAX_FILE_BYTES >> 20);
    Err(Failure::new(
        "policy.too-large",
        cause,
        "split it into several files",
    ))
}

/// Parses several texts as one set, in which names are unique and limits apply to the total.
pub struct Parser(Reader);

impl Parser {
    pub fn new(checks: Checks) -> Self {
        Self(Reader::new(checks))
    }

    /// Reads one more text, which messages call `origin`.
    pub fn add(&mut self, origin: &str, text: &str) {
        let reader = &mut self.0;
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

    /// Whether the set is already too large, so that no further text need be read.
    pub fn is_past_a_limit(&self) -> bool {
        self.0.is_past_a_limit()
    }

    pub fn diagnostics(&mut self) -> &mut Diagnostics {
        &mut self.0.diagnostics
    }

    pub fn finish(self) -> Result<Loaded, Diagnostics> {
        let Reader {
            policies,
            diagnostics,
            ..
        } = self.0;
        if diagnostics.has_errors() {
            return Err(diagnostics);
        }
        Ok(Loaded {
            policies,
            warnings: diagnostics,
        })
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
