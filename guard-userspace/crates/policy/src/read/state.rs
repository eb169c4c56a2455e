//! What the parser carries from one value, policy and file to the next.

use std::{collections::HashMap, sync::Arc};

use super::{field::Field, lint::Linter};
use crate::{
    diagnostic::{Diagnostic, Diagnostics, Severity, Source},
    input_limits::{MAX_NODES, MAX_PATTERNS, MAX_POLICIES, MAX_SELECTORS},
    model::{RuleSet, SourcePlace},
};

/// The rule sets that `include` can name. They are passed in because this parser also reads them.
pub type IncludableSets = &'static [(&'static str, fn() -> Arc<RuleSet>)];

#[derive(Default)]
pub struct ParseState {
    /// The text that is being read.
    pub source: Source,
    pub diagnostics: Diagnostics,
    pub linter: Linter,
    pub sets: IncludableSets,
    pub policy_names: HashMap<String, SourcePlace>,
    pub yaml_nodes: usize,
    /// Indexed by [`Counted`].
    totals: [usize; 3],
    has_too_many: bool,
}

/// What is limited in all files together.
#[derive(Clone, Copy)]
pub enum Counted {
    Policies,
    Patterns,
    Selectors,
}

impl ParseState {
    pub fn error(&mut self, error: Diagnostic) {
        (self.diagnostics).add_at(Severity::Error, &self.source, error);
    }

    pub fn warn(&mut self, warning: Diagnostic) {
        (self.diagnostics).add_at(Severity::Warning, &self.source, warning);
    }

    /// Adds `more` to a total. Past its maximum, the error points at `field`.
    pub fn count(&mut self, what: Counted, more: usize, field: Field) -> Result<(), Diagnostic> {
        let (max, code, things) = match what {
            Counted::Policies => (MAX_POLICIES, "policy.too-many-policies", "policies"),
            Counted::Patterns => (MAX_PATTERNS, "policy.too-many-patterns", "path patterns"),
            Counted::Selectors => (MAX_SELECTORS, "policy.too-many-selectors", "selectors"),
        };
        self.totals[what as usize] += more;
        if self.totals[what as usize] <= max {
            return Ok(());
        }
        self.has_too_many = true;
        let cause = format!("there are more than {max} {things} in all");
        Err(field.diagnose(code, cause, format_args!("merge or remove some {things}")))
    }

    pub fn is_past_a_limit(&self) -> bool {
        self.has_too_many || self.yaml_nodes > MAX_NODES
    }
}
