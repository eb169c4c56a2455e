//! What a suggestion warns of, on stderr and in its opening comment.

use std::fmt;

/// A read looks like the runaway read that the rules exist to stop.
pub const ACCIDENT: &str = "report.accident";
/// The log does not show enough.
pub const INCOMPLETE: &str = "report.incomplete";

pub struct ReportWarning {
    pub(super) code: &'static str,
    text: String,
}

pub fn warning(code: &'static str, text: impl Into<String>) -> ReportWarning {
    let text = text.into();
    ReportWarning { code, text }
}

impl fmt::Display for ReportWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = guard_text::printable(&self.text);
        write!(out, "warning[{}]: {text}", self.code)
    }
}
