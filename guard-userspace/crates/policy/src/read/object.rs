//! Reads the Kubernetes object around a policy's `spec`: its kind, version and name.

use super::{
    field::Field,
    spec,
    state::{Counted, ParseState},
};
use crate::{
    diagnostic::Diagnostic,
    model::{API_VERSION, KIND, Policy},
    names,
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

/// The objects in the list that `kubectl get` prints, or else the document itself.
pub fn unwrap_list(document: Field) -> Result<Vec<Field>, Diagnostic> {
    let kind = document.get("kind").map(Field::text);
    if !matches!(kind, Some(Ok("List" | "ReadPolicyList"))) {
        return Ok(vec![document]);
    }
    document.check_keys(LIST_KEYS)?;
    let items = document.required("items", "[...]")?.items()?;
    Ok(items.map(|item| Field { key: KIND, ..item }).collect())
}

pub fn read(state: &mut ParseState, object: Field) -> Result<Policy, Diagnostic> {
    state.count(Counted::Policies, 1, object)?;
    // The kind comes first, so that a ConfigMap is not reported as an unknown key `data`.
    if let Some(kind) = object.get("kind") {
        kind.one_of("policy.wrong-kind", &[(KIND, ())])?;
    }
    if let Some(misplaced) = object.entries()?.find(|it| spec::KEYS.contains(&it.key)) {
        let cause = format!("`{}` is outside `spec`", misplaced.key);
        let cure = "indent it under `spec:`";
        return Err(misplaced.diagnose_key("policy.unknown-key", cause, cure));
    }
    object.check_keys(KEYS)?;
    object.required("kind", KIND)?;
    let version = object.required("apiVersion", API_VERSION)?;
    version.one_of("policy.wrong-kind", &[(API_VERSION, ())])?;

    let metadata = object.required("metadata", "{ name: agents }")?;
    metadata.check_keys(METADATA_KEYS)?;
    let field = metadata.required("name", "agents")?;
    let (name, place) = (
        field.name(&names::POLICY)?,
        state.source.place(field.span()),
    );
    if let Some(first) = state.policy_names.insert(name.clone(), place) {
        let cause = format!("there is already a policy named `{name}`, at {first}");
        let cure = "rename one, or load it only once";
        return Err(field.diagnose("policy.duplicate-name", cause, cure));
    }
    let spec = object.required("spec", "{ include: [baseline] }")?;
    let place = state.source.place(object.span());
    spec::read(state, spec, name, place)
}
