//! What `explain` prints, as text and as JSON.

use std::{fmt, os::unix::ffi::OsStrExt, path::Path};

use guard_policy::{explain::RuleExplanation, pattern::Unmatchable, pseudo_file::PseudoFile};
use guard_resolve::Located;
use guard_text::printable;
use serde::Serialize;

use super::fifo_rule::FifoRule;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// The path as it was typed.
    file: String,
    /// The file's usual path, whatever link or mount led to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(flatten)]
    pub strictest: RuleExplanation,
    /// The other rules that decide it, in this or other policies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    also: Vec<RuleExplanation>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub process_rules: Vec<FifoRule>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<&'static str>,
}

impl Explanation {
    /// `outcomes` is `None` for a process that no policy selects.
    pub fn new(typed: &Path, located: &Located, outcomes: Option<Vec<RuleExplanation>>) -> Self {
        let (file, is_selected) = (located.file.as_ref().ok(), outcomes.is_some());
        let mut outcomes = outcomes.unwrap_or_default();
        // Strictest first. The outcomes may come from several engines, so they are in no order yet.
        outcomes.sort_by_key(|it| {
            let is_enforced = it.details.as_ref().is_some_and(|grounds| grounds.enforced);
            let is_conditional = it.details.as_ref().is_some_and(|it| it.when.is_some());
            let (allows, denies) = (it.action == "allow", it.action == "deny");
            (allows, !is_enforced, !denies, is_conditional)
        });
        let mut outcomes = outcomes.into_iter();
        let strictest = outcomes.next().unwrap_or(RuleExplanation {
            action: "allow".into(),
            policy: None,
            rule: None,
            details: None,
        });
        let also: Vec<_> = outcomes.collect();

        let mut notes = Vec::new();
        match &located.file {
            Err(fault) => notes.push(why_unguarded(fault)),
            Ok(_) if !is_selected => notes.push("no policy selects that process"),
            Ok(_) if strictest.rule.is_none() => notes.push("no rule matches it"),
            Ok(_) => {}
        }
        if file.is_some_and(PseudoFile::may_be_terminal) && strictest.rule.is_some() {
            notes.push("no rule applies while it is the reader's terminal, or on its stdio");
        }
        if !located.is_reachable {
            notes.push("it is missing here or out of reach, so it was judged by its name");
        }
        if also.iter().any(|other| other.policy != strictest.policy) {
            notes.push("a reader is held only to the policies that select it");
        }
        Self {
            file: guard_text::decode(typed.as_os_str().as_bytes()),
            path: file.map(PseudoFile::to_string),
            strictest,
            also,
            process_rules: Vec::new(),
            notes,
        }
    }
}

fn why_unguarded(fault: &Unmatchable) -> &'static str {
    match fault {
        Unmatchable::Directory => "it is a directory, and rules apply to files",
        Unmatchable::Terminal => "it is the caller's own terminal, which is left alone",
        Unmatchable::Disk
        | Unmatchable::DeviceAlias
        | Unmatchable::DeviceNumber
        | Unmatchable::Misspelled(_) => "it is not a device that rules can name",
        _ => "it is not on a pseudo-filesystem that rules can cover",
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", printable(&self.file))?;
        if let Some(path) = self.path.as_ref().filter(|path| **path != self.file) {
            write!(out, " (which is {})", printable(path))?;
        }
        write!(out, ": {}", self.strictest)?;
        for outcome in &self.also {
            write!(out, "also: {outcome}")?;
        }
        for rule in &self.process_rules {
            writeln!(out, "under `exec` and `attach`: {rule}")?;
        }
        let mut notes = self.notes.iter();
        notes.try_for_each(|note| writeln!(out, "note: {note}"))
    }
}

#[cfg(test)]
mod tests {
    use guard_policy::explain::Explainer;
    use guard_resolve::locate;
    use serde_json::{Value, json};

    use super::*;

    const POLICIES: &str = "\
apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata: {name: agents}
spec:
  rules:
    - {name: own, paths: [/proc/self/pagemap], action: allow}
    - {name: process, paths: [/proc/*/a*], action: cap, maxBytes: 1KiB, message: Too long.}
  include: [baseline]
---
apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata: {name: trial}
spec:
  mode: audit
  rules:
    - {name: zero, paths: [/dev/zero, /dev/null], action: deny}
";

    fn explained(path: &str) -> (String, Value) {
        let policies = guard_policy::parse("p.yaml", POLICIES).unwrap().policies;
        let (explainer, path) = (Explainer::new(&policies).unwrap(), Path::new(path));
        let located = locate(path).unwrap();
        let outcomes = located.file.iter().flat_map(|it| explainer.explain(it));
        let explanation = Explanation::new(path, &located, Some(outcomes.collect()));
        (
            explanation.to_string(),
            serde_json::to_value(&explanation).unwrap(),
        )
    }

    #[test]
    fn the_explanation_names_the_rule_its_limits_and_its_place() {
        let (text, json) = explained("/proc/self/auxv");
        assert_eq!(
            json,
            json!({
                "file": "/proc/self/auxv", "path": "/proc/self/auxv", "action": "cap",
                "policy": "agents", "rule": "process", "enforced": true, "counted": false,
                "limits": {"maxBytes": 1024}, "pattern": "/proc/*/a*", "place": "p.yaml:7",
                "policyPlace": "p.yaml:1", "message": "Too long.",
            })
        );
        for part in ["maxBytes 1KiB", "not counted", "p.yaml:7", "Too long."] {
            assert!(text.contains(part), "{text}");
        }
    }

    #[test]
    fn the_strictest_enforced_rule_comes_first() {
        for (path, expected) in [
            ("/proc/self/pagemap", json!(["allow", "agents", "own"])),
            (
                "/proc/thread-self/pagemap",
                json!(["allow", "agents", "own"]),
            ),
            ("/proc/4194304/pagemap", json!(["cap", "agents", "pagemap"])),
            ("/dev/zero", json!(["cap", "agents", "endless-devices"])),
            ("/dev/null", json!(["deny", "trial", "zero"])),
            ("/dev/watchdog31", json!(["deny", "agents", "watchdog"])),
            ("/proc/version", json!(["allow", null, null])),
            ("/etc/passwd", json!(["allow", null, null])),
        ] {
            let (_, it) = explained(path);
            assert_eq!(
                json!([it["action"], it["policy"], it["rule"]]),
                expected,
                "{path}"
            );
        }
        let (text, json) = explained("/dev/zero");
        assert_eq!(json["also"][0]["enforced"], false);
        assert!(text.contains("also: deny, in audit mode"), "{text}");
    }

    #[test]
    fn a_hostile_name_stays_text() {
        let (text, _) = explained("/proc/a\n\x1b[2J");
        assert!(text.starts_with(r"/proc/a\n\u{1b}[2J: allow"), "{text}");
    }
}
