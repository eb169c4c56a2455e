//! The cluster's ReadPolicy objects. One that is invalid keeps its last good
//! version in force, and disturbs no other.

#[cfg(test)]
mod tests;
mod trial;

use std::{collections::BTreeMap, mem, sync::Arc};

use guard_error::Failure;
use guard_policy::model::{Labels, Policy};
use serde_json::json;
use tracing::warn;

use self::trial::Trial;
use crate::workloads::has_labels;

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
    /// From its status, for a guard that did not see that version.
    pub last_valid_spec: Option<String>,
    pub condition: Option<Condition>,
}

/// The `Valid` condition that an object has now.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub valid: bool,
    pub generation: i64,
    pub since: Option<String>,
}

/// The `Valid` condition that an object should have, and does not.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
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
    known: BTreeMap<String, Known>,
}

struct Known {
    object: Arc<PolicyObject>,
    latest: Result<Policy, Failure>,
    /// The last version that was admitted.
    good: Option<Policy>,
    /// Why the latest version is not that one.
    problem: Option<Failure>,
    /// This guard refused the object's present version, and now takes it.
    relented: bool,
}

impl ClusterPolicies {
    /// Takes all the objects there are. Returns whether more than a status changed.
    pub fn update(&mut self, objects: Vec<Arc<PolicyObject>>) -> bool {
        let (mut before, mut changed) = (mem::take(&mut self.known), false);
        for object in objects {
            let known = match before
                .remove(&object.name)
                .filter(|old| old.object.uid == object.uid)
            {
                Some(old) if old.object.spec == object.spec => Known {
                    relented: old.relented
                        && !object.condition.as_ref().is_some_and(|now| now.valid),
                    object,
                    ..old
                },
                old => {
                    changed = true;
                    Known {
                        latest: parse(&object.name, &object.spec),
                        good: old.and_then(|old| old.good).or_else(|| last_valid(&object)),
                        problem: None,
                        relented: false,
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
        let trial = Trial::new(|chosen: &[&Policy]| {
            let all = files.iter().chain(chosen.iter().copied());
            let here = all.filter(|policy| has_labels(node, &policy.node_selector));
            compile(&here.cloned().collect::<Vec<_>>())
        });
        let (clashing, mut usable): (Vec<_>, Vec<_>) = (self.known.values())
            .partition(|known| files.iter().any(|file| file.name == known.object.name));
        usable.sort_by_key(|known| &known.object.created);
        let good: Vec<_> = usable
            .iter()
            .filter_map(|known| known.good.as_ref())
            .collect();
        let latest: Vec<_> = usable
            .iter()
            .filter_map(|known| known.latest.as_ref().ok())
            .collect();
        let (compiled, mut refused) = trial.run(&good, &latest)?;
        refused.extend(
            clashing
                .iter()
                .map(|known| (known.object.name.clone(), name_clash())),
        );
        for (name, known) in &mut self.known {
            known.settle(refused.remove(name));
        }

        Ok(compiled)
    }

    /// The objects whose latest version is not in force, and why.
    pub fn problems(&self) -> impl Iterator<Item = (&str, &Failure)> {
        (self.known.iter())
            .filter_map(|(name, known)| Some((name.as_str(), known.problem.as_ref()?)))
    }

    /// Valid only after [`resolve`](Self::resolve).
    pub fn verdicts(&self) -> Vec<Verdict> {
        self.known.values().filter_map(Known::verdict).collect()
    }
}

impl Known {
    fn settle(&mut self, refusal: Option<Failure>) {
        let problem = self.latest.as_ref().err().cloned().or(refusal);
        match (&problem, &self.latest) {
            (None, Ok(policy)) => {
                self.good = Some(policy.clone());
                self.relented |= self.problem.is_some();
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

    /// Nodes can disagree, as when a policy is one too many on some. Then `False`
    /// stands until a guard that said so relents, or they would overwrite each other for ever.
    fn verdict(&self) -> Option<Verdict> {
        let (object, valid) = (&self.object, self.problem.is_none());
        let condition = object.condition.as_ref();
        let stands = |now: &Condition| {
            now.generation == object.generation && (now.valid == valid || valid && !self.relented)
        };
        (!condition.is_some_and(stands)).then(|| Verdict {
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
        // The line is in the text above, which no user has seen.
        let mut failure = diagnostics.summary();
        failure.cause = failure.cause.replacen(&format!("{origin}:1: "), "", 1);
        failure
    })?;
    loaded
        .policies
        .pop()
        .ok_or_else(|| loaded.warnings.summary())
}

fn name_clash() -> Failure {
    Failure::new(
        "policy.duplicate-name",
        "a file given with --policy has a policy of the same name",
        "rename one of them",
    )
}
