//! Writes a suggestion as YAML with its evidence in comments, or as JSON.

use std::mem;

use guard_policy::document::ReadPolicy;
use serde_json::json;

use super::{Suggestion, amend::Draft};

const COMMENT_WIDTH: usize = 88;

impl Suggestion {
    pub fn to_yaml(&self) -> Result<String, serde_yaml::Error> {
        let origin = format!("Suggested by `readguard report` from {}.", self.footer);
        let mut yaml = comment("", &origin);
        for warning in &self.warnings {
            yaml += "#\n";
            yaml += &comment("", &warning.to_string());
        }
        let documents: Result<Vec<_>, _> = self.drafts.iter().map(document).collect();
        Ok(yaml + &documents?.join("---\n"))
    }

    pub fn to_json(&self) -> String {
        let items = Vec::from_iter(self.drafts.iter().map(|it| ReadPolicy::from(&it.policy)));
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": items });
        format!("{list:#}\n")
    }
}

/// A serialiser writes no comments, so the rules are written one by one.
fn document(draft: &Draft) -> Result<String, serde_yaml::Error> {
    let mut policy = ReadPolicy::from(&draft.policy);
    let rules = mem::take(&mut policy.spec.rules);
    let mut yaml: String = draft.note.iter().map(|note| comment("", note)).collect();
    yaml += &serde_yaml::to_string(&policy)?;
    if !rules.is_empty() {
        yaml += "  rules:\n";
    }
    for (written, rule) in rules.iter().zip(&draft.policy.rules) {
        for line in draft.comments.get(&rule.name).into_iter().flatten() {
            yaml += &comment("  ", line);
        }
        for line in serde_yaml::to_string(&[written])?.lines() {
            yaml += &format!("  {line}\n");
        }
    }
    Ok(yaml)
}

/// Only printable ASCII goes in, so no name from a log can end the comment.
fn comment(indent: &str, text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        match letter {
            ' '..='~' => escaped.push(letter),
            _ => escaped.extend(letter.escape_default()),
        }
    }
    let mut lines: Vec<String> = Vec::new();
    for word in escaped.split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < COMMENT_WIDTH => *line += &format!(" {word}"),
            _ => lines.push(format!("{indent}# {word}")),
        }
    }
    lines.join("\n") + "\n"
}
