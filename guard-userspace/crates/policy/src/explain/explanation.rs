//! What one rule does to a file, as JSON and as text. It is also sent over the control socket.

use std::{fmt, ops::Not};

use guard_text::printable;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Number;

use crate::{model::When, share, size};

#[derive(Debug, Serialize, Deserialize)]
pub struct RuleExplanation {
    pub action: String,
    pub policy: Option<String>,
    pub rule: Option<String>,
    #[serde(flatten)]
    pub details: Option<RuleDetails>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RuleDetails {
    pub enforced: bool,
    /// A size is an integer, in bytes. A share is a float, in per cent, with 100 for `auto`.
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
    /// Where the policy is, unless it is built in.
    #[serde(rename = "policyPlace", skip_serializing_if = "Option::is_none")]
    pub policy_place: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

fn field(out: &mut fmt::Formatter<'_>, label: &str, value: &str) -> fmt::Result {
    writeln!(out, "  {label:<8} {}", printable(value))
}

impl fmt::Display for RuleExplanation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&printable(&self.action))?;
        let (Some(policy), Some(rule), Some(details)) = (&self.policy, &self.rule, &self.details)
        else {
            return writeln!(out);
        };
        for (index, (key, limit)) in details.limits.iter().enumerate() {
            let separator = if index == 0 { " at" } else { "," };
            let per_cent = || share::format(share::of_per_cent(limit.as_f64().unwrap_or_default()));
            let limit = limit.as_u64().map_or_else(per_cent, size::format);
            write!(out, "{separator} {} {limit}", printable(key))?;
        }
        if let Some(when) = &details.when {
            let refused = if when == When::Blocking.name() {
                ""
            } else {
                "reads, "
            };
            write!(
                out,
                " when {}, that is, {refused}if opened read-only without O_NONBLOCK",
                printable(when)
            )?;
        }
        if let Some(program) = &details.except {
            write!(out, ", except for {}", printable(program))?;
        }
        if details.kill && details.enforced {
            out.write_str(", and kill the reader")?;
        }
        if details.quiet {
            out.write_str(", with no event")?;
        }
        if details.counted == Some(false) {
            out.write_str(
                ", but this file's reads are not counted for certain, so the cap may never trip",
            )?;
        } else if !details.enforced && self.action != "allow" {
            out.write_str(", in audit mode: reported, not refused")?;
        }
        writeln!(out)?;
        field(out, "policy", policy)?;
        match &details.set {
            Some(set) => field(out, "rule", &format!("{rule}, included from {set}"))?,
            None => field(out, "rule", rule)?,
        }
        field(out, "pattern", &details.pattern)?;
        field(out, "place", &details.place)?;
        (details.message.iter()).try_for_each(|why| field(out, "why", why))
    }
}
