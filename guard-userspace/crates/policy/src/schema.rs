//! The policy format as a JSON Schema for editors, and as a Kubernetes resource.

use schemars::{Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

use crate::{
    caps,
    document::ReadPolicy,
    model::{API_VERSION, Action, KIND, Limits},
};

pub fn schema() -> Value {
    let mut schema = generate(|_| {});
    schema["properties"]["status"] = status();
    let required = |key| json!({ "required": [key] });
    let any_limit = caps::KEYS.map(|(_, key)| required(key));
    let refused_with = |action: Action| {
        let any: Vec<_> = action
            .refused_keys()
            .iter()
            .copied()
            .map(required)
            .collect();
        json!({ "not": { "properties": { "action": { "const": action.name() } }, "anyOf": any } })
    };
    let rule = rule(&mut schema);
    rule["if"] = json!({ "properties": { "action": { "const": "cap" } } });
    rule["then"] = json!({ "anyOf": any_limit });
    rule["else"] = json!({ "not": { "anyOf": any_limit } });
    rule["allOf"] = json!([Action::Allow, Action::Cap(Limits::default())].map(refused_with));
    schema
}

/// The CustomResourceDefinition of `ReadPolicy`.
pub fn crd() -> Value {
    let (group, version) = API_VERSION.split_once('/').unwrap_or_default();
    let accepted = |field| format!(".status.conditions[0].{field}");
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("readpolicies.{group}") },
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": { "kind": KIND, "listKind": "ReadPolicyList", "plural": "readpolicies", "singular": "readpolicy" },
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": { "status": {} },
                "additionalPrinterColumns": [
                    { "name": "Mode", "type": "string", "jsonPath": ".spec.mode" },
                    { "name": "Include", "type": "string", "jsonPath": ".spec.include" },
                    { "name": "Valid", "type": "string", "jsonPath": accepted("status") },
                    { "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" },
                    { "name": "Workloads", "type": "string", "jsonPath": ".spec.workloads", "priority": 1 },
                    { "name": "Message", "type": "string", "jsonPath": accepted("message"), "priority": 1 },
                ],
                "schema": { "openAPIV3Schema": structural_schema() },
            }],
        },
    })
}

/// The subset of JSON Schema that the API server accepts.
fn structural_schema() -> Value {
    let mut schema = generate(|schema| {
        schema.remove("$schema");
        schema.remove("title");
        if schema.get("properties").is_some() {
            schema.remove("additionalProperties");
        }
        if schema.get("anyOf").is_some() {
            schema.insert("x-kubernetes-int-or-string".into(), true.into());
        }
    });
    schema["required"] = json!(["spec"]);
    let properties = &mut schema["properties"];
    properties["apiVersion"] = json!({ "type": "string" });
    properties["kind"] = json!({ "type": "string" });
    properties["metadata"] = json!({ "type": "object" });
    properties["status"] = status();
    properties["spec"]["required"] = json!(["workloads"]);
    let any_limit = caps::KEYS
        .map(|(_, key)| format!("has(self.{key})"))
        .join(" || ");
    rule(&mut schema)["x-kubernetes-validations"] = json!([{
        "rule": format!("(self.action == 'cap') == ({any_limit})"),
        "message": "`cap` needs a limit, and `allow` and `deny` take none",
    }, {
        "rule": "(self.action == 'deny' || !(has(self.when) || has(self.except))) && (self.action != 'allow' || !(has(self.kill) || has(self.quiet)))",
        "message": "only `deny` takes `when` and `except`, and `allow` takes neither `kill` nor `quiet`",
    }]);
    schema
}

fn generate(adjust: fn(&mut Schema)) -> Value {
    SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(RecursiveTransform(forbid_null))
        .with_transform(RecursiveTransform(adjust))
        .into_generator()
        .into_root_schema_for::<ReadPolicy>()
        .to_value()
}

/// schemars lets an `Option` be `null`. An optional key may be left out, but not left empty.
fn forbid_null(schema: &mut Schema) {
    if let Some(Value::Array(types)) = schema.get("type") {
        let first = types.first().cloned().unwrap_or_default();
        schema.insert("type".into(), first);
    }
    if let Some([inner, null]) = schema
        .get("anyOf")
        .and_then(Value::as_array)
        .cloned()
        .as_deref()
        && null["type"] == "null"
    {
        schema.remove("anyOf");
        schema
            .ensure_object()
            .extend(inner.as_object().cloned().unwrap_or_default());
    }
}

fn rule(schema: &mut Value) -> &mut Value {
    &mut schema["properties"]["spec"]["properties"]["rules"]["items"]
}

fn status() -> Value {
    let generation = json!({ "type": "integer", "format": "int64", "minimum": 0 });
    json!({
        "description": "Written by the guard: whether this version of the policy is valid.",
        "type": "object",
        "properties": {
            "observedGeneration": generation,
            "lastValidSpec": {
                "description": "The latest valid spec, as JSON. It stays in force while the spec is invalid.",
                "type": "string",
            },
            "conditions": {
                "type": "array",
                "items": {
                    "type": "object",
                    "required": ["type", "status"],
                    "properties": {
                        "type": { "type": "string" },
                        "status": { "type": "string", "enum": ["True", "False", "Unknown"] },
                        "reason": { "type": "string" },
                        "message": { "type": "string" },
                        "observedGeneration": generation,
                        "lastTransitionTime": { "type": "string", "format": "date-time" },
                    },
                },
            },
        },
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::{read, read::selector};

    #[test]
    fn the_schema_and_the_parser_know_the_same_keys() {
        for schema in [schema(), structural_schema()] {
            let spec = &schema["properties"]["spec"];
            let workload = &spec["properties"]["workloads"]["items"];
            let pod = &workload["properties"]["pod"];
            for (object, keys) in [
                (&schema, read::object::KEYS),
                (spec, read::spec::KEYS),
                (
                    &spec["properties"]["processRules"]["items"],
                    read::process_rule::KEYS,
                ),
                (&spec["properties"]["rules"]["items"], &read::rule::keys()),
                (workload, &selector::keys()),
                (
                    &workload["properties"]["container"],
                    selector::CONTAINER_KEYS,
                ),
                (pod, selector::POD_KEYS),
                (
                    &pod["properties"]["matchExpressions"]["items"],
                    selector::EXPRESSION_KEYS,
                ),
            ] {
                let described: BTreeSet<_> = object["properties"]
                    .as_object()
                    .unwrap()
                    .keys()
                    .map(String::as_str)
                    .collect();
                assert_eq!(described, keys.iter().copied().collect());
            }
        }
    }

    fn assert_structural(schema: &Value) {
        assert!(
            schema["type"].is_string() || schema["x-kubernetes-int-or-string"] == true,
            "{schema}"
        );
        assert!(
            ["$ref", "$schema", "if", "const"]
                .iter()
                .all(|key| schema.get(key).is_none()),
            "{schema}"
        );
        assert!(
            schema.get("properties").is_none() || schema.get("additionalProperties").is_none(),
            "{schema}"
        );
        let properties = schema["properties"]
            .as_object()
            .into_iter()
            .flat_map(|map| map.values());
        properties
            .chain(schema.get("items"))
            .chain(schema.get("additionalProperties"))
            .for_each(assert_structural);
    }

    #[test]
    fn the_resource_has_a_structural_schema() {
        assert_structural(&crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
    }
}
