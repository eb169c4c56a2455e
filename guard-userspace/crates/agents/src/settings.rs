//! An agent's settings file, edited so that all else in it stays byte for byte.

use std::{
    fmt, fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use guard_error::Failure;
use jsonc_parser::{ParseOptions, cst::CstRootNode, parse_to_value};

use crate::{Agent, agent::OWN_FILE, change::Change};

const BYTE_ORDER_MARK: &str = "\u{feff}";
const MAX_BYTES: u64 = 4 << 20;
/// What editors allow in settings. Anything looser is a mistake that the agent would trip over too.
const DIALECT: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub struct SettingsFile {
    pub path: PathBuf,
    pub root: CstRootNode,
    original: String,
    was_missing: bool,
}

impl SettingsFile {
    /// A file that is missing is empty.
    pub fn read(path: PathBuf) -> Result<Self, Failure> {
        let original = match fs::metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
            Ok(found) if !found.is_file() || found.len() > MAX_BYTES => {
                return Err(invalid(&path, "it is not a regular file of at most 4 MiB"));
            }
            _ => fs::read_to_string(&path),
        };
        let original = original.map_err(|error| invalid(&path, error))?;
        let root = CstRootNode::parse(original.trim_start_matches(BYTE_ORDER_MARK), &DIALECT)
            .map_err(|error| invalid(&path, error))?;
        Ok(Self {
            was_missing: !path.exists(),
            path,
            root,
            original,
        })
    }

    pub fn invalid(&self, cause: impl fmt::Display) -> Failure {
        invalid(&self.path, cause)
    }

    fn text(&self) -> String {
        let has_mark = self.original.starts_with(BYTE_ORDER_MARK);
        format!(
            "{}{}",
            if has_mark { BYTE_ORDER_MARK } else { "" },
            self.root
        )
    }

    /// What it has that the agent's own parser refuses, though ours takes it.
    pub fn unreadable_part(&self, agent: Agent) -> Option<&'static str> {
        // The parser that keeps comments never refuses them.
        let fails = |dialect| parse_to_value(&self.root.to_string(), &dialect).is_err();
        if fails(ParseOptions {
            allow_trailing_commas: false,
            ..DIALECT
        }) {
            Some("a trailing comma")
        } else if agent != Agent::Gemini
            && fails(ParseOptions {
                allow_comments: false,
                ..DIALECT
            })
        {
            Some("a comment")
        } else {
            (agent == Agent::Codex && self.original.starts_with(BYTE_ORDER_MARK))
                .then_some("a byte-order mark")
        }
    }

    pub fn is_changed(&self) -> bool {
        self.text() != self.original
    }

    /// Saves those that have changed, or else none. With `is_public`, every user can read a new one.
    pub fn save_all<'a>(
        files: impl Iterator<Item = &'a Self>,
        is_public: bool,
    ) -> Result<(), Failure> {
        let (mut ready, mut saved) = (Vec::new(), Vec::<&Self>::new());
        for file in files.filter(|it| it.is_changed()) {
            let change = match file.is_needless() {
                true => Change::deleting(&file.path),
                false => Change::writing(&file.path, &file.text(), is_public),
            };
            ready.push((file, change.map_err(|error| file.unwritable(&error))?));
        }
        for (file, change) in ready {
            if let Err(error) = change.commit() {
                saved.iter().for_each(|it| drop(it.restore(is_public)));
                return Err(file.unwritable(&error));
            }
            saved.push(file);
        }
        Ok(())
    }

    /// It is ours alone, and has no hook left.
    fn is_needless(&self) -> bool {
        let has_hooks = self
            .root
            .object_value()
            .is_some_and(|it| it.get("hooks").is_some());
        self.path.ends_with(OWN_FILE) && !has_hooks
    }

    fn restore(&self, is_public: bool) -> io::Result<()> {
        match self.was_missing {
            true => Change::deleting(&self.path)?.commit(),
            false => Change::writing(&self.path, &self.original, is_public)?.commit(),
        }
    }

    fn unwritable(&self, error: &io::Error) -> Failure {
        Failure::new(
            "hook.cannot-write",
            format_args!("cannot write {}: {error}", self.path.display()),
            "make it writable, or name the other agents; a file in /etc needs sudo",
        )
    }
}

fn invalid(path: &Path, cause: impl fmt::Display) -> Failure {
    Failure::new(
        "hook.invalid-settings",
        format_args!("cannot use {}: {cause}", path.display()),
        "fix it, as JSON in UTF-8, and run this again; nothing was changed",
    )
}
