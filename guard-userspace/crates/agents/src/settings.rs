//! An agent's settings file, edited so that all else in it stays byte for byte.

use std::{
    fmt, fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use guard_error::Failure;
use jsonc_parser::{
    ParseOptions,
    cst::{CstObject, CstRootNode},
    parse_to_value,
};

use crate::{Agent, staged::StagedChange};

/// A settings file of this name holds nothing but our hook.
const OWN_FILE: &str = "readguard.json";
const BYTE_ORDER_MARK: &str = "\u{feff}";
const MAX_BYTES: u64 = 4 << 20;
/// What editors allow in settings. Anything looser is a mistake that the agent would reject too.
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
    /// A missing file counts as empty.
    pub fn read(path: PathBuf) -> Result<Self, Failure> {
        let original = match fs::metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
            Ok(found) if !found.is_file() || found.len() > MAX_BYTES => {
                return Err(invalid(&path, "it is not a regular file of at most 4 MiB"));
            }
            _ => fs::read_to_string(&path),
        };
        let original = original.map_err(|error| invalid(&path, error))?;
        Ok(Self {
            was_missing: !path.exists(),
            ..Self::parse(path, original)?
        })
    }

    pub fn parse(path: PathBuf, original: String) -> Result<Self, Failure> {
        let root = CstRootNode::parse(original.trim_start_matches(BYTE_ORDER_MARK), &DIALECT)
            .map_err(|error| invalid(&path, error))?;
        Ok(Self {
            was_missing: false,
            path,
            root,
            original,
        })
    }

    pub fn invalid(&self, cause: impl fmt::Display) -> Failure {
        invalid(&self.path, cause)
    }

    pub fn hooks(&self) -> Option<CstObject> {
        self.root.object_value()?.object_value("hooks")
    }

    pub fn text(&self) -> String {
        let mark = Some(BYTE_ORDER_MARK).filter(|&it| self.original.starts_with(it));
        format!("{}{}", mark.unwrap_or_default(), self.root)
    }

    /// Syntax in the file that our parser accepts, but the agent's own does not.
    pub fn unreadable_part(&self, agent: Agent) -> Option<&'static str> {
        // `CstRootNode::parse` accepts comments whatever its options say, so this uses the plain parser.
        let fails = |allow_comments| {
            let dialect = ParseOptions {
                allow_comments,
                allow_trailing_commas: false,
                ..DIALECT
            };
            parse_to_value(&self.root.to_string(), &dialect).is_err()
        };
        if fails(true) {
            Some("a trailing comma")
        } else if !agent.spec().accepts_comments && fails(false) {
            Some("a comment")
        } else {
            let has_mark = self.original.starts_with(BYTE_ORDER_MARK);
            (has_mark && !agent.spec().accepts_byte_order_mark).then_some("a byte-order mark")
        }
    }

    pub fn is_changed(&self) -> bool {
        self.text() != self.original
    }

    /// Saves all the changed files, or none. With `is_public`, every user can read a new one.
    pub fn save_all<'a>(
        files: impl Iterator<Item = &'a Self>,
        is_public: bool,
    ) -> Result<(), Failure> {
        let (mut ready, mut saved) = (Vec::new(), Vec::<&Self>::new());
        for file in files.filter(|it| it.is_changed()) {
            let change = match file.is_empty_own_file() {
                true => StagedChange::delete(&file.path),
                false => StagedChange::write(&file.path, &file.text(), is_public),
            };
            ready.push((file, change.map_err(|error| file.unwritable(&error))?));
        }
        for (file, change) in ready {
            // A failed write in place may have changed the file, so it is restored too.
            saved.push(file);
            if let Err(error) = change.commit() {
                saved.iter().for_each(|it| drop(it.restore(is_public)));
                return Err(file.unwritable(&error));
            }
        }
        Ok(())
    }

    fn is_empty_own_file(&self) -> bool {
        let hooks = self.root.object_value().and_then(|it| it.get("hooks"));
        self.path.ends_with(OWN_FILE) && hooks.is_none()
    }

    fn restore(&self, is_public: bool) -> io::Result<()> {
        match self.was_missing {
            true => StagedChange::delete(&self.path)?.commit(),
            false => StagedChange::write(&self.path, &self.original, is_public)?.commit(),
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
