//! Parses one text without asking the host anything.

use crate::{Diagnostics, LintOptions, Loaded, Parser, builtin};

/// `origin` is the file name that messages show.
pub fn parse(origin: &str, text: &str) -> Result<Loaded, Diagnostics> {
    Parser::new(LintOptions::default(), builtin::INCLUDABLE).parse_one(origin, text)
}
