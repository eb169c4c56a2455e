//! Adds the keys of a policy to the schema of the chart's values.
//!
//! Under Helm 3 the API server silently drops an unknown key, so a policy with the typo
//! `mod: audit` would enforce.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

/// The last definition in the file. All before it is written by hand.
const START: &str = "\n    \"policy\": ";

pub fn with_policy(values_schema: &str, policy_schema: &Value) -> Result<String> {
    let (by_hand, _) = (values_schema.split_once(START))
        .context("values.schema.json must end with the definition `policy`")?;
    let mut spec = keys_of(&policy_schema["properties"]["spec"]);
    spec["$comment"] = json!("Written by `cargo xtask chart`. Do not edit.");
    spec["type"] = json!("object");
    spec["required"] = json!(["workloads"]);
    let spec = format!("{spec:#}").replace('\n', "\n    ");
    Ok(format!("{by_hand}{START}{spec}\n  }}\n}}\n"))
}

/// Keeps only key names and whether each is an object or a list. The API server does check scalar
/// values. Without the types, the keys inside a list given for an object would go unchecked.
fn keys_of(schema: &Value) -> Value {
    let mut kept = json!({});
    if let Some(properties) = schema["properties"].as_object() {
        let inner = properties
            .iter()
            .map(|(key, value)| (key.clone(), keys_of(value)));
        kept["properties"] = inner.collect::<Map<_, _>>().into();
        kept["additionalProperties"] = false.into();
        kept["type"] = json!(["object", "null"]);
    }
    if let Some(items) = schema
        .get("items")
        .filter(|items| items["properties"].is_object())
    {
        kept["items"] = keys_of(items);
        kept["type"] = json!(["array", "null"]);
    }
    kept
}
