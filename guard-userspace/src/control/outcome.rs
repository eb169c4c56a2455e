//! What one rule does to one file, as `explain` reports it.

use std::ops::Not;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Number;

#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub action: String,
    pub policy: Option<String>,
    pub rule: Option<String>,
    #[serde(flatten)]
    pub grounds: Option<Grounds>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Grounds {
    pub enforced: bool,
    /// A size is a whole number of bytes, and a share a fraction in per cent, with 100 for `auto`.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub limits: IndexMap<String, Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub except: Option<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub kill: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub quiet: bool,
    /// For a cap: whether this file's reads can be counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counted: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set: Option<String>,
    pub pattern: String,
    pub place: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}
