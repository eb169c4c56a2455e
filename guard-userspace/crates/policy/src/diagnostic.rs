//! Errors and warnings that point into a policy's text.

use std::{fmt, io::Write, ops::Range, sync::Arc};

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use guard_error::Failure;

use crate::model::Place;

/// Past this many errors, or warnings, the rest are only counted.
const MAX_SHOWN: usize = 20;
/// How many characters of a line are kept for the excerpt.
const MAX_EXCERPT: usize = 400;

/// A stretch of one line, in characters. Lines count from 1, columns from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub line: usize,
    pub column: usize,
    pub width: usize,
}

/// Something wrong with the text at `span`.
#[derive(Debug)]
pub struct Problem {
    pub code: &'static str,
    pub cause: String,
    pub cure: String,
    pub span: Span,
}

impl Span {
    pub fn problem(
        self,
        code: &'static str,
        cause: impl fmt::Display,
        cure: impl fmt::Display,
    ) -> Problem {
        Problem {
            code,
            cause: cause.to_string(),
            cure: cure.to_string(),
            span: self,
        }
    }
}

/// Quotes a user's value in a message, cut to a readable length.
pub fn quote(value: &str) -> String {
    match value.char_indices().nth(80) {
        Some((end, _)) => format!("`{}...`", &value[..end]),
        None => format!("`{value}`"),
    }
}

/// A policy's text, and the name that messages call it by.
pub struct Source<'a> {
    pub origin: Arc<str>,
    pub text: &'a str,
}

impl Source<'_> {
    pub fn place(&self, span: Span) -> Place {
        Place {
            file: Arc::clone(&self.origin),
            line: span.line,
        }
    }

    fn excerpt(&self, span: Span) -> Excerpt {
        let line = self
            .text
            .split('\n')
            .nth(span.line.saturating_sub(1))
            .unwrap_or_default();
        // One character for one, so that the columns still line up.
        let inert = |letter| {
            if letter != '\t' && guard_text::is_active(letter) {
                '\u{fffd}'
            } else {
                letter
            }
        };
        let line = line.chars().take(MAX_EXCERPT).map(inert).collect();
        Excerpt {
            origin: Arc::clone(&self.origin),
            span,
            line,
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
    fn marked_bytes(&self) -> Range<usize> {
        let offset = |column| {
            self.line
                .char_indices()
                .nth(column)
                .map_or(self.line.len(), |(at, _)| at)
        };
        offset(self.span.column)..offset(self.span.column.saturating_add(self.span.width))
    }
}

#[derive(Clone, Debug)]
struct Diagnostic {
    failure: Failure,
    /// Missing when the fault is with a whole file.
    excerpt: Option<Excerpt>,
}

impl Diagnostic {
    fn render(&self, level: Level<'static>, renderer: &Renderer) -> String {
        let Failure { code, cause, cure } = &self.failure;
        let mut group =
            Group::with_title(level.primary_title(guard_text::printable(cause)).id(code));
        if let Some(excerpt) = &self.excerpt {
            let (path, span) = (guard_text::printable(&excerpt.origin), excerpt.span);
            group = if span.column < MAX_EXCERPT {
                let mark = AnnotationKind::Primary.span(excerpt.marked_bytes());
                group.element(
                    Snippet::source(&excerpt.line)
                        .path(path)
                        .line_start(span.line)
                        .annotation(mark),
                )
            } else {
                group.element(
                    Origin::path(path)
                        .line(span.line)
                        .char_column(span.column + 1),
                )
            };
        }
        let help = Group::with_title(Level::HELP.secondary_title(guard_text::printable(cure)));
        renderer.render(&[group, help])
    }
}

/// Everything that is wrong with some policies.
#[derive(Clone, Debug, Default)]
pub struct Diagnostics {
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
    not_shown: usize,
}

impl Diagnostics {
    pub fn is_empty(&self) -> bool {
        self.errors.is_empty() && self.warnings.is_empty()
    }

    /// Writes to stderr, in colour where that is wanted.
    pub fn print(&self) {
        if !self.is_empty() {
            let _ = writeln!(anstream::stderr(), "{}", self.render(&Renderer::styled()));
        }
    }

    /// The first error on one line, for logs and status.
    pub fn summary(&self) -> Failure {
        let Some(first) = self.errors.first().or(self.warnings.first()) else {
            return Failure::new(
                "policy.empty",
                "no policy was given",
                "name a file or a directory",
            );
        };
        let mut failure = first.failure.clone();
        if let Some(Excerpt { origin, span, .. }) = &first.excerpt {
            failure.cause = format!("{origin}:{}: {}", span.line, failure.cause);
        }
        failure
    }

    pub(super) fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    pub(super) fn error(&mut self, source: &Source, problem: Problem) {
        self.not_shown += usize::from(!record(&mut self.errors, source, problem));
    }

    pub(super) fn warn(&mut self, source: &Source, problem: Problem) {
        self.not_shown += usize::from(!record(&mut self.warnings, source, problem));
    }

    /// Records an error that concerns a whole file or folder.
    pub fn fail(&mut self, failure: Failure) {
        self.not_shown += usize::from(!push(&mut self.errors, || failure.into()));
    }

    /// Records such a warning.
    pub fn note(&mut self, failure: Failure) {
        self.not_shown += usize::from(!push(&mut self.warnings, || failure.into()));
    }

    fn render(&self, renderer: &Renderer) -> String {
        let errors = self
            .errors
            .iter()
            .map(|error| error.render(Level::ERROR, renderer));
        let warnings = self
            .warnings
            .iter()
            .map(|warning| warning.render(Level::WARNING, renderer));
        let rest = (self.not_shown > 0).then(|| format!("... and {} more", self.not_shown));
        errors
            .chain(warnings)
            .chain(rest)
            .collect::<Vec<_>>()
            .join("\n\n")
    }
}

fn record(list: &mut Vec<Diagnostic>, source: &Source, problem: Problem) -> bool {
    push(list, || Diagnostic {
        failure: Failure::new(problem.code, problem.cause, problem.cure),
        excerpt: Some(source.excerpt(problem.span)),
    })
}

/// Returns false when the list is full.
fn push(list: &mut Vec<Diagnostic>, diagnostic: impl FnOnce() -> Diagnostic) -> bool {
    let has_room = list.len() < MAX_SHOWN;
    list.extend(has_room.then(diagnostic));
    has_room
}

impl From<Failure> for Diagnostic {
    fn from(failure: Failure) -> Self {
        Self {
            failure,
            excerpt: None,
        }
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.render(&Renderer::plain()))
    }
}

impl std::error::Error for Diagnostics {}
