//! Parses policy texts into policies, or into everything that is wrong with them.

use guard_error::Failure;
use serde::de::IgnoredAny;

use super::{
    field::Field,
    lint::options::LintOptions,
    object,
    state::{IncludableSets, ParseState},
    yaml,
};
use crate::{
    diagnostic::{Diagnostic, Diagnostics, Severity, Source},
    input_limits::MAX_FILE_BYTES,
    model::{KIND, Policy},
};

#[derive(Debug)]
pub struct Loaded {
    pub policies: Vec<Policy>,
    pub warnings: Diagnostics,
}

pub fn check_size(origin: &str, bytes: usize) -> Result<(), Failure> {
    if bytes <= MAX_FILE_BYTES {
        return Ok(());
    }
    let cause = format!("{origin} is larger than {} MiB", MAX_FILE_BYTES >> 20);
    let cure = "split it into several files";
    Err(Failure::new("policy.too-large", cause, cure))
}

/// Parses several texts as one set, in which names are unique and limits apply to the total.
#[derive(Default)]
pub struct Parser {
    state: ParseState,
    policies: Vec<Policy>,
}

impl Parser {
    pub fn new(options: LintOptions, sets: IncludableSets) -> Self {
        let mut parser = Self::default();
        parser.state.linter.options = options;
        parser.state.sets = sets;
        parser
    }

    pub(crate) fn parse_one(mut self, origin: &str, text: &str) -> Result<Loaded, Diagnostics> {
        match check_size(origin, text.len()) {
            Ok(()) => self.add(origin, text),
            Err(failure) => self.report(Severity::Error, failure),
        }
        self.finish()
    }

    /// Reads one more text. `origin` is the file name that messages show.
    pub fn add(&mut self, origin: &str, text: &str) {
        let (origin, text) = (origin.into(), normalize(text));
        self.state.source = Source { origin, text };
        if let Err(error) = self.read_source() {
            self.state.error(error);
        }
    }

    /// Records an error or a warning about a whole file or directory.
    pub fn report(&mut self, severity: Severity, failure: Failure) {
        self.state.diagnostics.add(severity, failure);
    }

    /// Whether the set is already too large, so that no further text need be read.
    pub fn is_past_a_limit(&self) -> bool {
        self.state.is_past_a_limit()
    }

    pub fn finish(self) -> Result<Loaded, Diagnostics> {
        if self.state.diagnostics.has_errors() {
            return Err(self.state.diagnostics);
        }
        Ok(Loaded {
            policies: self.policies,
            warnings: self.state.diagnostics,
        })
    }

    fn read_source(&mut self) -> Result<(), Diagnostic> {
        let state = &mut self.state;
        let mut is_empty = true;
        for document in &yaml::documents(&state.source.text, &mut state.yaml_nodes)? {
            for item in object::unwrap_list(Field::unkeyed(KIND, document))? {
                is_empty = false;
                match object::read(state, item) {
                    Ok(policy) => self.policies.push(policy),
                    Err(error) => state.error(error),
                }
                if state.is_past_a_limit() {
                    return Ok(());
                }
            }
        }
        // An empty file may be half written. To accept it would lift the rules that it had.
        if is_empty {
            let cause = format!("{} holds no policy", state.source.origin);
            let cure = "write a ReadPolicy in it, or remove it";
            self.report(Severity::Error, Failure::new("policy.empty", cause, cure));
        }
        Ok(())
    }
}

/// Removes a byte order mark, and whatever else editors write that the YAML scanner misreads.
fn normalize(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}');
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if text.contains("\\u") && serde_json::from_str::<IgnoredAny>(&text).is_ok() {
        return join_surrogates(&text);
    }
    text
}

/// JSON may write one character as two `\u` escapes, which YAML does not allow.
fn join_surrogates(mut json: &str) -> String {
    const PAIR: usize = r"\ud83d\ude00".len();
    let decode = |pair| serde_json::from_str::<char>(&format!("\"{pair}\"")).ok();
    let mut joined = String::with_capacity(json.len());
    while let Some(at) = json.find('\\') {
        joined += &json[..at];
        json = &json[at..];
        if let Some(letter) = json.get(..PAIR).and_then(decode) {
            joined.push(letter);
            json = &json[PAIR..];
        } else {
            let (escape, rest) = json.split_at(json.ceil_char_boundary(2));
            joined += escape;
            json = rest;
        }
    }
    joined + json
}
