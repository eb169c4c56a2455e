//! What `explain` prints, as text and as JSON.

use std::{fmt, os::unix::ffi::OsStrExt, path::Path};

use guard_common::verdict::Kind;
use serde::{Serialize, Serializer};

use super::{Decision, Explainer};
use crate::{
    identity::{File, Located},
    policy::{model::Action, pattern::Fault, size},
    text::{self, printable},
};

#[derive(Serialize)]
pub struct Answer<'a> {
    /// As it was typed.
    file: String,
    /// Where it conventionally lives.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    #[serde(flatten)]
    strictest: Outcome<'a>,
    /// The other rules that decide it, in this or other policies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    also: Vec<Outcome<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<&'static str>,
}

#[derive(Serialize)]
struct Outcome<'a> {
    action: &'static str,
    policy: Option<&'a str>,
    rule: Option<&'a str>,
    #[serde(flatten)]
    grounds: Option<Grounds<'a>>,
}

#[derive(Serialize)]
struct Grounds<'a> {
    enforced: bool,
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "as_object")]
    limits: Vec<(&'static str, u64)>,
    /// For a cap: whether this file's reads can be counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    counted: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    set: Option<&'a str>,
    pattern: String,
    place: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
}

fn as_object<S: Serializer>(pairs: &[(&str, u64)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(pairs.iter().copied())
}

impl<'a> Answer<'a> {
    pub fn new(explainer: &'a Explainer, typed: &Path, located: &Located) -> Self {
        let file = located.file.as_ref().ok();
        let mut outcomes = file.into_iter().flat_map(|file| {
            let decisions = explainer.decisions(file).into_iter();
            decisions.map(|decision| Outcome::new(decision, file))
        });
        let unruled = Outcome {
            action: "allow",
            policy: None,
            rule: None,
            grounds: None,
        };
        let strictest = outcomes.next().unwrap_or(unruled);
        let also: Vec<_> = outcomes.collect();

        let mut notes = Vec::new();
        match &located.file {
            Err(fault) => notes.push(why_unguarded(fault)),
            Ok(_) if strictest.rule.is_none() => notes.push("no rule matches it"),
            Ok(_) => {}
        }
        if !located.seen {
            notes.push("it is missing here or out of reach, so it was judged by its name");
        }
        if also.iter().any(|other| other.policy != strictest.policy) {
            notes.push("a reader is held only to the policies that select it");
        }
        Self {
            file: text::decode(typed.as_os_str().as_bytes()),
            path: file.map(File::to_string),
            strictest,
            also,
            notes,
        }
    }
}

fn why_unguarded(fault: &Fault) -> &'static str {
    match fault {
        Fault::Folder => "it is a folder, and rules apply to files",
        Fault::Terminal | Fault::UnknownDevice => "it is not a device that rules can name",
        _ => "it is not on a pseudo-filesystem that rules can cover",
    }
}

impl<'a> Outcome<'a> {
    fn new(decision: Decision<'a>, file: &File) -> Self {
        let named = |(kind, bytes)| match kind {
            Kind::Deny => None,
            Kind::Bytes => Some(("maxBytes", bytes)),
            Kind::Sequential => Some(("maxSequential", bytes)),
            Kind::Retained => Some(("maxRetained", bytes)),
        };
        Self {
            action: match decision.action {
                Action::Allow => "allow",
                Action::Deny => "deny",
                Action::Cap(_) => "cap",
            },
            policy: Some(&decision.policy.name),
            rule: Some(&decision.rule.name),
            grounds: Some(Grounds {
                enforced: decision.is_enforced(),
                limits: decision.action.limits().filter_map(named).collect(),
                counted: matches!(decision.action, Action::Cap(_)).then(|| file.is_counted()),
                set: decision.set,
                pattern: decision.pattern.to_string(),
                place: decision.rule.place.to_string(),
                message: decision.rule.message.as_deref(),
            }),
        }
    }
}

fn field(out: &mut fmt::Formatter<'_>, label: &str, value: &str) -> fmt::Result {
    writeln!(out, "  {label:<8} {}", printable(value))
}

impl fmt::Display for Answer<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", printable(&self.file))?;
        if let Some(path) = self.path.as_ref().filter(|path| **path != self.file) {
            write!(out, " (which is {})", printable(path))?;
        }
        write!(out, ": {}", self.strictest)?;
        for outcome in &self.also {
            write!(out, "also: {outcome}")?;
        }
        let mut notes = self.notes.iter();
        notes.try_for_each(|note| writeln!(out, "note: {note}"))
    }
}

impl fmt::Display for Outcome<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.action)?;
        let (Some(policy), Some(rule), Some(grounds)) = (self.policy, self.rule, &self.grounds)
        else {
            return writeln!(out);
        };
        for (index, (name, bytes)) in grounds.limits.iter().enumerate() {
            let joint = if index == 0 { " at" } else { "," };
            write!(out, "{joint} {name} {}", size::spell(*bytes))?;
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
        match grounds.set {
            Some(set) => field(out, "rule", &format!("{rule}, included from {set}"))?,
            None => field(out, "rule", rule)?,
        }
        field(out, "pattern", &grounds.pattern)?;
        field(out, "place", &grounds.place)?;
        grounds.message.map_or(Ok(()), |it| field(out, "why", it))
    }
}
