//! What `explain` prints, as text and as JSON.

use std::{fmt, os::unix::ffi::OsStrExt, path::Path};

use guard_common::verdict::Kind;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::{Decision, Explainer};
use crate::{
    identity::{File, Located},
    policy::{
        caps,
        model::{Action, When},
        pattern::Fault,
        precedence::Decider,
        share,
    },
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
    limits: Vec<(Kind, u64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    when: Option<&'static str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    kill: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    quiet: bool,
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

/// A size is in bytes, and a share in per cent.
fn as_object<S: Serializer>(limits: &[(Kind, u64)], out: S) -> Result<S::Ok, S::Error> {
    let value = |kind: Kind, limit| match kind.is_share() {
        true => Value::from(share::per_cent(limit)),
        false => Value::from(limit),
    };
    let keyed = |&(kind, limit)| Some((caps::key(kind)?, value(kind, limit)));
    out.collect_map(limits.iter().filter_map(keyed))
}

impl<'a> Answer<'a> {
    pub fn new(explainer: &Explainer<'a>, typed: &Path, located: &Located) -> Self {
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
        if file.is_some_and(File::may_be_terminal) && strictest.rule.is_some() {
            notes.push("no rule applies while it is the reader's terminal, or on its stdio");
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
        Fault::Terminal => "it is the caller's own terminal, which is left alone",
        Fault::Disk | Fault::DeviceAlias | Fault::DeviceNumber | Fault::Misspelled(_) => {
            "it is not a device that rules can name"
        }
        _ => "it is not on a pseudo-filesystem that rules can cover",
    }
}

impl<'a> Outcome<'a> {
    fn new(decision: Decision<'a>, file: &File) -> Self {
        let Decider {
            set,
            rule,
            pattern,
            action,
        } = decision.decider;
        Self {
            action: action.name(),
            policy: Some(&decision.policy.name),
            rule: Some(&rule.name),
            grounds: Some(Grounds {
                enforced: decision.is_enforced(),
                limits: action
                    .limits()
                    .filter(|limit| limit.0 != Kind::Deny)
                    .collect(),
                when: rule.manner.when.map(When::name),
                kill: rule.manner.kill,
                quiet: rule.manner.quiet,
                counted: matches!(action, Action::Cap(_)).then(|| file.is_counted()),
                set,
                pattern: pattern.to_string(),
                place: rule.place.to_string(),
                message: rule.message.as_deref(),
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
        for (index, &(kind, limit)) in grounds.limits.iter().enumerate() {
            let (joint, key) = (if index == 0 { " at" } else { "," }, caps::key(kind));
            write!(
                out,
                "{joint} {} {}",
                key.unwrap_or_default(),
                caps::spell(kind, limit)
            )?;
        }
        if let Some(when) = grounds.when {
            write!(
                out,
                " when {when}, that is, if opened read-only without O_NONBLOCK"
            )?;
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
        match grounds.set {
            Some(set) => field(out, "rule", &format!("{rule}, included from {set}"))?,
            None => field(out, "rule", rule)?,
        }
        field(out, "pattern", &grounds.pattern)?;
        field(out, "place", &grounds.place)?;
        grounds.message.map_or(Ok(()), |it| field(out, "why", it))
    }
}
