//! Reading event logs.

use serde_json::Value;

use super::host;

/// Every complete line, each of which must be a JSON object.
#[track_caller]
pub fn parse(log: &str) -> Vec<Value> {
    let lines = log
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
    lines.map(parse).collect()
}

/// Whether `event` has all of `fields`. A null stands for a field left out.
pub fn has(event: &Value, fields: &Value) -> bool {
    fields
        .as_object()
        .unwrap()
        .iter()
        .all(|(name, value)| event[name] == *value)
}

pub fn with(events: &[Value], fields: Value) -> Vec<Value> {
    events
        .iter()
        .filter(|event| has(event, &fields))
        .cloned()
        .collect()
}

/// The number of refusals that `events` stand for.
pub fn count(events: &[Value]) -> u64 {
    events
        .iter()
        .filter_map(|event| event["count"].as_u64())
        .sum()
}

#[track_caller]
pub fn assert_has(event: &Value, fields: Value) {
    assert!(has(event, &fields), "expected {fields}\n      in {event}");
}

#[track_caller]
pub fn assert_none(events: &[Value]) {
    assert!(
        events.is_empty(),
        "expected no event: {}",
        Value::from(events)
    );
}

#[track_caller]
pub fn only(events: &[Value]) -> &Value {
    assert_eq!(
        events.len(),
        1,
        "expected one event: {}",
        Value::from(events)
    );
    &events[0]
}

/// Asserts that a refusal came after this many bytes, or later where the engine acts late.
#[track_caller]
pub fn assert_after(event: &Value, bytes: u64) {
    let delivered = event["bytes"].as_u64().unwrap();
    assert!(
        delivered == bytes || delivered > bytes && !host::is_exact(),
        "{event}"
    );
}
