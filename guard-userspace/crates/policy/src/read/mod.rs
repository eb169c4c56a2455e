//! Turns YAML documents into policies, and keeps the totals that span files.

mod field;
mod limit;
mod lint;
pub mod rule;
pub mod selector;
pub mod spec;

use std::collections::HashMap;

use guard_error::Failure;

use self::field::Field;
use crate::{
    API_VERSION, KIND,
    checks::Checks,
    diagnostic::{Diagnostics, Problem, Source, Span},
    limits::{MAX_NODES, MAX_PATTERNS, MAX_POLICIES, MAX_SELECTORS},
    model::{Place, Policy},
    names, yaml,
};

pub const KEYS: &[&str] = &["apiVersion", "kind", "metadata", "spec", "status"];
const LIST_KEYS: &[&str] = &["apiVersion", "kind", "metadata", "items"];
/// All of Kubernetes' object metadata. Only `name` means anything here.
const METADATA_KEYS: &[&str] = &[
    "name",
    "labels",
    "annotations",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "generateName",
    "selfLink",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "ownerReferences",
    "finalizers",
    "managedFields",
];

#[derive(Default)]
pub struct Reader {
    pub policies: Vec<Policy>,
    pub diagnostics: Diagnostics,
    checks: Checks,
    names: HashMap<String, Place>,
    totals: Totals,
    lint: lint::Lint,
}

#[derive(Default)]
struct Totals {
    nodes: usize,
    policies: usize,
    patterns: usize,
    selectors: usize,
}

impl Reader {
    pub fn new(checks: Checks) -> Self {
        Self {
            checks,
            ..Self::default()
        }
    }

    pub fn is_past_a_limit(&self) -> bool {
        let Totals {
            nodes,
            policies,
            patterns,
            selectors,
        } = self.totals;
        nodes > MAX_NODES
            || policies > MAX_POLICIES
            || patterns > MAX_PATTERNS
            || selectors > MAX_SELECTORS
    }

    pub fn read(&mut self, source: &Source) {
        let documents = match yaml::documents(source.text, &mut self.totals.nodes) {
            Ok(documents) => documents,
            Err(problem) => return self.diagnostics.error(source, problem),
        };
        let policies_before = self.totals.policies;
        for node in &documents {
            let document = Field {
                key: KIND,
                key_span: node.span,
                node,
            };
            let Some(items) = self.accept(source, unwrap_list(document)) else {
                return;
            };
            for item in items {
                let policy = self.policy(source, item);
                let policy = self.accept(source, policy);
                self.policies.extend(policy);
                if self.is_past_a_limit() {
                    return;
                }
            }
        }
        // A file caught half written must not pass for one that lifts its rules.
        if self.totals.policies == policies_before {
            let cause = format!("{} holds no policy", source.origin);
            self.diagnostics.fail(Failure::new(
                "policy.empty",
                cause,
                "write a ReadPolicy in it, or remove it",
            ));
        }
    }

    /// Notes a problem and carries on, so that one run reports many.
    fn accept<T>(&mut self, source: &Source, outcome: Result<T, Problem>) -> Option<T> {
        outcome
            .map_err(|problem| self.diagnostics.error(source, problem))
            .ok()
    }

    fn policy(&mut self, source: &Source, document: Field) -> Result<Policy, Problem> {
        count(
            &mut self.totals.policies,
            1,
            MAX_POLICIES,
            document.span(),
            ("policy.too-many-policies", "policies"),
        )?;
        // Another kind of object is named as such, not by its first unknown key.
        if let Some(kind) = kind(document) {
            kind.one_of("policy.wrong-kind", &[(KIND, ())])?;
        }
        let is_misplaced = |entry: &&yaml::Entry| spec::KEYS.contains(&&*entry.key);
        if let Some(entry) = document.entries()?.iter().find(is_misplaced) {
            let cause = format!("`{}` is outside `spec`", entry.key);
            return Err(entry.key_span.problem(
                "policy.unknown-key",
                cause,
                "indent it under `spec:`",
            ));
        }
        let fields = document.mapping(KEYS)?;
        fields.required("kind", KIND)?;
        fields
            .required("apiVersion", API_VERSION)?
            .one_of("policy.wrong-kind", &[(API_VERSION, ())])?;
        let field = fields
            .required("metadata", "{ name: agents }")?
            .mapping(METADATA_KEYS)?
            .required("name", "agents")?;
        let name = field.name(&names::POLICY)?;
        if let Some(first) = self.names.insert(name.clone(), source.place(field.span())) {
            let cause = format!("there is already a policy named `{name}`, at {first}");
            return Err(field.span().problem(
                "policy.duplicate-name",
                cause,
                "rename one, or load it only once",
            ));
        }
        self.spec(
            source,
            fields.required("spec", "{ include: [baseline] }")?,
            name,
            source.place(document.span()),
        )
    }
}

fn kind(document: Field) -> Option<Field> {
    document
        .entries()
        .ok()?
        .iter()
        .map(Field::from)
        .find(|field| field.key == "kind")
}

/// The objects in what `kubectl get` prints, or else the document itself.
fn unwrap_list(document: Field) -> Result<Vec<Field>, Problem> {
    if !kind(document).is_some_and(|kind| matches!(kind.text(), Ok("List" | "ReadPolicyList"))) {
        return Ok(vec![document]);
    }
    let items = document
        .mapping(LIST_KEYS)?
        .required("items", "[...]")?
        .items()?;
    Ok(items.map(|item| Field { key: KIND, ..item }).collect())
}

fn count(
    total: &mut usize,
    more: usize,
    most: usize,
    span: Span,
    (code, things): (&'static str, &str),
) -> Result<(), Problem> {
    *total += more;
    if *total <= most {
        return Ok(());
    }
    let cause = format!("there are more than {most} {things} in all");
    Err(span.problem(code, cause, format_args!("merge or remove some {things}")))
}
