//! One rule's decision, in words and figures.

use std::{fmt, ops::Not};

use guard_common::limits::verdict::Kind;
use guard_text::printable;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Number;

use super::Decision;
use crate::{
    caps,
    model::{Action, When},
    precedence::Decider,
    pseudo_file::PseudoFile,
    share, size,
};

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

pub fn of(decision: Decision, file: &PseudoFile) -> Outcome {
    let Decider {
        set,
        rule,
        pattern,
        action,
    } = decision.decider;
    let keyed = |(kind, limit): (Kind, u64)| {
        let value = match kind.is_share() {
            true => Number::from_f64(share::per_cent(limit))?,
            false => limit.into(),
        };
        Some((caps::key(kind)?.to_owned(), value))
    };
    Outcome {
        action: action.name().into(),
        policy: Some(decision.policy.name.clone()),
        rule: Some(rule.name.clone()),
        grounds: Some(Grounds {
            enforced: decision.is_enforced(),
            limits: action.limits().filter_map(keyed).collect(),
            when: rule.manner.when.map(|when| when.name().into()),
            except: rule.manner.except.map(|it| it.to_string()),
            kill: rule.manner.kill,
            quiet: rule.manner.quiet,
            counted: matches!(action, Action::Cap(_)).then(|| file.is_counted()),
            set: set.map(Into::into),
            pattern: pattern.to_string(),
            place: rule.place.to_string(),
            message: rule.message.clone(),
        }),
    }
}

fn field(out: &mut fmt::Formatter<'_>, label: &str, value: &str) -> fmt::Result {
    writeln!(out, "  {label:<8} {}", printable(value))
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&printable(&self.action))?;
        let (Some(policy), Some(rule), Some(grounds)) = (&self.policy, &self.rule, &self.grounds)
        else {
            return writeln!(out);
        };
        for (index, (key, limit)) in grounds.limits.iter().enumerate() {
            let joint = if index == 0 { " at" } else { "," };
            let per_cent = || share::spell(share::of_per_cent(limit.as_f64().unwrap_or_default()));
            let limit = limit.as_u64().map_or_else(per_cent, size::spell);
            write!(out, "{joint} {} {limit}", printable(key))?;
        }
        if let Some(when) = &grounds.when {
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
        if let Some(program) = &grounds.except {
            write!(out, ", except for {}", printable(program))?;
        }
        if grounds.kill && grounds.enforced {
            out.write_str(", and kill the reader")?;
        }
        if grounds.quiet {
            out.write_str(", with no event")?;
        }
        if grounds.counted == Some(false) {
            out.write_str(
                ", but this file's reads are not counted for certain, so the cap may never trip",
            )?;
        } else if !grounds.enforced && self.action != "allow" {
            out.write_str(", in audit mode: reported, not refused")?;
        }
        writeln!(out)?;
        field(out, "policy", policy)?;
        match &grounds.set {
            Some(set) => field(out, "rule", &format!("{rule}, included from {set}"))?,
            None => field(out, "rule", rule)?,
        }
        field(out, "pattern", &grounds.pattern)?;
        field(out, "place", &grounds.place)?;
        (grounds.message.iter()).try_for_each(|why| field(out, "why", why))
    }
}
