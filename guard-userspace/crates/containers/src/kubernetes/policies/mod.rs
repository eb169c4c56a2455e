//! The cluster's ReadPolicy objects. One that is invalid keeps its last good
//! version in force, and affects no other.

mod bisect;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, mem, sync::Arc};

use guard_error::Failure;
use guard_policy::model::{Labels, Policy};
use serde_json::json;
use tracing::warn;

use self::bisect::Bisection;
use crate::workloads::selectors::has_labels;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PolicyObject {
    pub name: String,
    pub uid: String,
    /// RFC 3339, so it sorts by time.
    pub created: String,
    pub generation: i64,
    pub resource_version: String,
    /// As JSON.
    pub spec: String,
    /// From its status, for a guard that started after that version was replaced.
    pub last_valid_spec: Option<String>,
    pub condition: Option<ValidCondition>,
}

/// The `Valid` condition that an object has now.
#[derive(Clone, Debug, PartialEq)]
pub struct ValidCondition {
    pub valid: bool,
    pub generation: i64,
    pub since: Option<String>,
}

/// The `Valid` condition that an object should have, and does not.
#[derive(Clone, Debug, PartialEq)]
pub struct StatusPatch {
    pub name: String,
    pub resource_version: String,
    pub generation: i64,
    pub problem: Option<String>,
    /// The spec, if it has no problem.
    pub valid_spec: Option<String>,
    /// The time of the last transition, unless this is one.
    pub since: Option<String>,
}

#[derive(Default)]
pub struct ClusterPolicies {
    known: BTreeMap<String, TrackedPolicy>,
}

struct TrackedPolicy {
    object: Arc<PolicyObject>,
    latest: Result<Policy, Failure>,
    /// The last version that compiled.
    good: Option<Policy>,
    /// Why the latest version is not that one.
    problem: Option<Failure>,
    /// This guard refused the object's present version earlier, and now accepts it.
    has_recovered: bool,
}

impl ClusterPolicies {
    /// Takes all the objects there are. Returns whether more than a status changed.
    pub fn update(&mut self, objects: Vec<Arc<PolicyObject>>) -> bool {
        let (mut before, mut changed) = (mem::take(&mut self.known), false);
        for object in objects {
            let old = before.remove(&object.name);
            let known = match old.filter(|old| old.object.uid == object.uid) {
                Some(old) if old.object.spec == object.spec => TrackedPolicy {
                    has_recovered: old.has_recovered
                        && !object.condition.as_ref().is_some_and(|now| now.valid),
                    object,
                    ..old
                },
                old => {
                    changed = true;
                    TrackedPolicy {
                        latest: parse(&object.name, &object.spec),
                        good: old.and_then(|old| old.good).or_else(|| last_valid(&object)),
                        problem: None,
                        has_recovered: false,
                        object,
                    }
                }
            };
            self.known.insert(known.object.name.clone(), known);
        }
        changed || !before.is_empty()
    }

    /// Compiles `files` and as many objects as fit beside them, for a node with these labels.
    pub fn resolve<T>(
        &mut self,
        files: &[Policy],
        node: &Labels,
        compile: impl Fn(&[Policy]) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let is_clash = |name: &String| files.iter().any(|file| file.name == *name);
        let mut usable =
            Vec::from_iter(self.known.values().filter(|it| !is_clash(&it.object.name)));
        usable.sort_by_key(|known| &known.object.created);
        let good = Vec::from_iter(usable.iter().filter_map(|it| it.good.as_ref()));
        let latest = Vec::from_iter(usable.iter().filter_map(|it| it.latest.as_ref().ok()));
        let search = Bisection::run(&good, &latest, |chosen| {
            let all = files.iter().chain(chosen.values().copied());
            let here = all.filter(|policy| has_labels(node, &policy.node_selector));
            compile(&here.cloned().collect::<Vec<_>>())
        })?;
        let (compiled, mut refused) = (search.compiled, search.refused);
        for (name, known) in &mut self.known {
            known.set_outcome(is_clash(name).then(name_clash).or(refused.remove(name)));
        }
        Ok(compiled)
    }

    /// The objects whose latest version is not in force, and why.
    pub fn problems(&self) -> impl Iterator<Item = (&str, &Failure)> {
        (self.known.iter())
            .filter_map(|(name, known)| Some((name.as_str(), known.problem.as_ref()?)))
    }

    /// Valid only after [`resolve`](Self::resolve).
    pub fn status_patches(&self) -> Vec<StatusPatch> {
        self.known
            .values()
            .filter_map(TrackedPolicy::status_patch)
            .collect()
    }
}

impl TrackedPolicy {
    fn set_outcome(&mut self, refusal: Option<Failure>) {
        let problem = self.latest.as_ref().err().cloned().or(refusal);
        match (&problem, &self.latest) {
            (None, Ok(policy)) => {
                self.good = Some(policy.clone());
                self.has_recovered |= self.problem.is_some();
            }
            (Some(failure), _) if problem != self.problem => {
                let fallback = if self.good.is_some() {
                    "its last valid version stays"
                } else {
                    "no version of it is"
                };
                warn!(
                    "ReadPolicy {} is refused, and {fallback} in force: {}",
                    self.object.name,
                    guard_text::printable(&failure.one_line())
                );
            }
            _ => {}
        }
        self.problem = problem;
    }

    /// Nodes can disagree, as when a policy is one too many on some. So that they do not
    /// overwrite each other for ever, only a guard that refused a version may change `False` to `True`.
    fn status_patch(&self) -> Option<StatusPatch> {
        let (object, valid) = (&self.object, self.problem.is_none());
        let condition = object.condition.as_ref();
        let is_current = |now: &ValidCondition| {
            now.generation == object.generation
                && (now.valid == valid || valid && !self.has_recovered)
        };
        (!condition.is_some_and(is_current)).then(|| StatusPatch {
            name: object.name.clone(),
            resource_version: object.resource_version.clone(),
            generation: object.generation,
            problem: self.problem.as_ref().map(Failure::one_line),
            valid_spec: valid.then(|| object.spec.clone()),
            since: (condition.filter(|now| now.valid == valid)).and_then(|now| now.since.clone()),
        })
    }
}

fn last_valid(object: &PolicyObject) -> Option<Policy> {
    parse(&object.name, object.last_valid_spec.as_ref()?).ok()
}

fn parse(name: &str, spec: &str) -> Result<Policy, Failure> {
    let (origin, metadata) = (format!("readpolicy/{name}"), json!({"name": name}));
    let (version, kind) = (guard_policy::API_VERSION, guard_policy::KIND);
    let text = format!(
        r#"{{"apiVersion":"{version}","kind":"{kind}","metadata":{metadata},"spec":{spec}}}"#
    );
    let mut loaded = guard_policy::parse(&origin, &text).map_err(|diagnostics| {
        // The line number refers to the text built above, which no user has seen.
        let mut failure = diagnostics.summary();
        failure.cause = failure.cause.replacen(&format!("{origin}:1: "), "", 1);
        failure
    })?;
    (loaded.policies.pop()).ok_or_else(|| loaded.warnings.summary())
}

fn name_clash() -> Failure {
    Failure::new(
        "policy.duplicate-name",
        "a file given with --policy has a policy of the same name",
        "rename one of them",
    )
}
