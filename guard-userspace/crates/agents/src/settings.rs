//! An agent's settings file, edited so that all else in it stays byte for byte.

use std::{
    fmt, fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use guard_error::Failure;
use jsonc_parser::{
    ParseOptions,
    cst::{CstObject, CstRootNode},
    parse_to_value,
};

use crate::{Agent, change::FileChange};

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
    /// `None` if the file is missing.
    original: Option<String>,
}

/// `None` if the file is missing.
pub fn read_text(path: &Path) -> Result<Option<String>, Failure> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Ok(found) if !found.is_file() || found.len() > MAX_BYTES => {
            Err(invalid(path, "it is not a regular file of at most 4 MiB"))
        }
        _ => (fs::read_to_string(path).map(Some)).map_err(|error| invalid(path, error)),
    }
}

impl SettingsFile {
    pub fn read(path: PathBuf) -> Result<Self, Failure> {
        let original = read_text(&path)?;
        Self::parse(path, original)
    }

    /// A missing file counts as empty.
    pub fn parse(path: PathBuf, original: Option<String>) -> Result<Self, Failure> {
        let text = original.as_deref().unwrap_or_default();
        let root = CstRootNode::parse(text.trim_start_matches(BYTE_ORDER_MARK), &DIALECT)
            .map_err(|error| invalid(&path, error))?;
        Ok(Self {
            path,
            root,
            original,
        })
    }

    fn original(&self) -> &str {
        self.original.as_deref().unwrap_or_default()
    }

    pub fn invalid(&self, cause: impl fmt::Display) -> Failure {
        invalid(&self.path, cause)
    }

    pub fn hooks(&self) -> Option<CstObject> {
        self.root.object_value()?.object_value("hooks")
    }

    pub fn text(&self) -> String {
        let mark = Some(BYTE_ORDER_MARK).filter(|&it| self.original().starts_with(it));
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
            let has_mark = self.original().starts_with(BYTE_ORDER_MARK);
            (has_mark && !agent.spec().accepts_byte_order_mark).then_some("a byte-order mark")
        }
    }

    pub fn is_changed(&self) -> bool {
        self.text() != self.original()
    }

    /// A file of our own is deleted once it has no hook.
    pub(crate) fn change(&self) -> FileChange {
        let hooks = self.root.object_value().and_then(|it| it.get("hooks"));
        let is_needless = self.path.ends_with(OWN_FILE) && hooks.is_none();
        FileChange {
            path: self.path.clone(),
            before: self.original.clone(),
            after: (!is_needless).then(|| self.text()),
        }
    }
}

pub(crate) fn invalid(path: &Path, cause: impl fmt::Display) -> Failure {
    Failure::new(
        "hook.invalid-settings",
        format_args!("cannot use {}: {cause}", path.display()),
        "fix it, as JSON in UTF-8, and run this again; nothing was changed",
    )
}
