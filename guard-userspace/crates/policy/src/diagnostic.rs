//! Errors and warnings that point into a policy's text.

use std::{fmt, ops::Range, sync::Arc};

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use guard_error::Failure;

use crate::model::SourcePlace;

/// Past this many errors, or warnings, the rest are only counted.
const MAX_SHOWN: usize = 20;
/// How many characters of a line are kept for the excerpt.
const MAX_EXCERPT: usize = 400;

/// A part of one line, in characters. Lines count from 1, columns from 0.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub line: usize,
    pub column: usize,
    pub width: usize,
}

/// Something wrong with the text at `span`.
pub struct Diagnostic {
    failure: Failure,
    span: Span,
}

/// Lets `?` pass one error out of a function that can return several.
impl From<Diagnostic> for Vec<Diagnostic> {
    fn from(only: Diagnostic) -> Self {
        vec![only]
    }
}

impl Span {
    /// One character.
    pub fn at(line: usize, column: usize) -> Self {
        Self {
            line,
            column,
            width: 1,
        }
    }

    pub fn attach(self, failure: Failure) -> Diagnostic {
        Diagnostic {
            failure,
            span: self,
        }
    }

    pub fn diagnose(
        self,
        code: &'static str,
        cause: impl fmt::Display,
        cure: impl fmt::Display,
    ) -> Diagnostic {
        self.attach(Failure::new(code, cause, cure))
    }
}

/// Quotes a user's value in a message, cut to a readable length.
pub fn quote(value: &str) -> String {
    match value.char_indices().nth(80) {
        Some((end, _)) => format!("`{}...`", &value[..end]),
        None => format!("`{value}`"),
    }
}

/// A policy's text, and the file name that messages show.
#[derive(Default)]
pub struct Source {
    pub origin: Arc<str>,
    pub text: String,
}

impl Source {
    pub fn place(&self, span: Span) -> SourcePlace {
        SourcePlace {
            file: Arc::clone(&self.origin),
            line: span.line,
        }
    }

    fn excerpt(&self, span: Span) -> Excerpt {
        let line = self.text.split('\n').nth(span.line.saturating_sub(1));
        // A control character is replaced, not escaped, so that the columns still line up.
        let printable = |letter| match letter != '\t' && guard_text::needs_escaping(letter) {
            true => char::REPLACEMENT_CHARACTER,
            false => letter,
        };
        let kept = line.unwrap_or_default().chars().take(MAX_EXCERPT);
        Excerpt {
            origin: Arc::clone(&self.origin),
            span,
            line: kept.map(printable).collect(),
        }
    }
}

#[derive(Clone, Debug)]
struct Excerpt {
    origin: Arc<str>,
    span: Span,
    line: String,
}

impl Excerpt {
    fn underlined_bytes(&self) -> Range<usize> {
        let offset = |column| self.line.chars().take(column).map(char::len_utf8).sum();
        offset(self.span.column)..offset(self.span.column.saturating_add(self.span.width))
    }
}

/// A failure and the line that it is about, unless it is about a whole file.
type Recorded = (Failure, Option<Excerpt>);

fn render((failure, excerpt): &Recorded, level: Level<'static>, renderer: &Renderer) -> String {
    let Failure { code, cause, cure } = failure;
    let mut group = Group::with_title(level.primary_title(guard_text::printable(cause)).id(code));
    if let Some(excerpt) = excerpt {
        let (path, Span { line, column, .. }) =
            (guard_text::printable(&excerpt.origin), excerpt.span);
        group = if column < MAX_EXCERPT {
            let underline = AnnotationKind::Primary.span(excerpt.underlined_bytes());
            let snippet = Snippet::source(&excerpt.line).path(path).line_start(line);
            group.element(snippet.annotation(underline))
        } else {
            group.element(Origin::path(path).line(line).char_column(column + 1))
        };
    }
    let help = Group::with_title(Level::HELP.secondary_title(guard_text::printable(cure)));
    renderer.render(&[group, help])
}

#[derive(Clone, Copy)]
pub enum Severity {
    Error,
    Warning,
}

/// Everything that is wrong with some policies.
#[derive(Clone, Debug, Default)]
pub struct Diagnostics {
    errors: Vec<Recorded>,
    warnings: Vec<Recorded>,
    not_shown: usize,
}

impl Diagnostics {
    pub fn is_empty(&self) -> bool {
        self.errors.is_empty() && self.warnings.is_empty()
    }

    /// The same text as `Display` gives, with ANSI colours.
    pub fn styled(&self) -> String {
        self.render(&Renderer::styled())
    }

    /// The first error on one line, for logs and status.
    pub fn summary(&self) -> Failure {
        let Some((mut failure, excerpt)) = self.errors.first().or(self.warnings.first()).cloned()
        else {
            let cure = "name a file or a directory";
            return Failure::new("policy.empty", "no policy was given", cure);
        };
        if let Some(Excerpt { origin, span, .. }) = excerpt {
            failure.cause = format!("{origin}:{}: {}", span.line, failure.cause);
        }
        failure
    }

    pub(crate) fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    /// Records an error or a warning about a whole file or directory.
    pub fn add(&mut self, severity: Severity, failure: Failure) {
        self.push(severity, || (failure, None));
    }

    pub(crate) fn add_at(&mut self, severity: Severity, source: &Source, it: Diagnostic) {
        self.push(severity, || (it.failure, Some(source.excerpt(it.span))));
    }

    /// `record` runs only if there is room, since an excerpt takes a pass over the text.
    fn push(&mut self, severity: Severity, record: impl FnOnce() -> Recorded) {
        let list = match severity {
            Severity::Error => &mut self.errors,
            Severity::Warning => &mut self.warnings,
        };
        if list.len() < MAX_SHOWN {
            list.push(record());
        } else {
            self.not_shown += 1;
        }
    }

    fn render(&self, renderer: &Renderer) -> String {
        let errors = (self.errors.iter()).map(|it| render(it, Level::ERROR, renderer));
        let warnings = (self.warnings.iter()).map(|it| render(it, Level::WARNING, renderer));
        let rest = (self.not_shown > 0).then(|| format!("... and {} more", self.not_shown));
        Vec::from_iter(errors.chain(warnings).chain(rest)).join("\n\n")
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.render(&Renderer::plain()))
    }
}

impl std::error::Error for Diagnostics {}
