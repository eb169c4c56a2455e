//! What `enable` records, so that `disable` can put each file back byte for byte.

use std::{collections::BTreeMap, fs, path::PathBuf};

use serde::{Deserialize, Serialize};
use similar::{Algorithm, DiffOp};

use crate::{Agent, change::FileChange, sha256};

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UndoRecord {
    pub files: BTreeMap<PathBuf, Undo>,
    /// The directories that `enable` made.
    pub new_dirs: Vec<PathBuf>,
}

/// Holds only the characters that `enable` took out of the file, since the rest may have API keys.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Undo {
    pub agent: Agent,
    /// `hook install` had been run, so its hook is to stay.
    pub had_hook: bool,
    pub was_missing: bool,
    /// Of the text that `enable` wrote.
    sha256: String,
    /// In the order of that text.
    edits: Vec<Edit>,
}

/// Lengths are in characters.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Edit {
    Kept(usize),
    Changed { added: usize, removed: String },
}

impl Undo {
    pub fn new(agent: Agent, before: Option<&str>, after: &str, had_hook: bool) -> Self {
        let [old, new] = [before.unwrap_or_default(), after].map(|it| Vec::from_iter(it.chars()));
        let diff = similar::capture_diff_slices(Algorithm::Myers, &old, &new);
        let edits = diff.iter().map(|it| match *it {
            DiffOp::Equal { len, .. } => Edit::Kept(len),
            _ => Edit::Changed {
                added: it.new_range().len(),
                removed: String::from_iter(&old[it.old_range()]),
            },
        });
        Self {
            agent,
            had_hook,
            was_missing: before.is_none(),
            sha256: sha256(after),
            edits: edits.collect(),
        }
    }

    /// The text as it was. `None` if someone has changed the file since.
    pub fn revert(&self, text: &str) -> Option<String> {
        (sha256(text) == self.sha256).then_some(())?;
        let (mut text, mut original) = (text.chars(), String::new());
        for edit in &self.edits {
            match edit {
                Edit::Kept(len) => original.extend(text.by_ref().take(*len)),
                Edit::Changed { added, removed } => {
                    text.by_ref().take(*added).for_each(drop);
                    original += removed;
                }
            }
        }
        Some(original)
    }
}

impl UndoRecord {
    /// Also returns the change that will save it. Without a record, `disable` still takes the
    /// hooks out, so a damaged one counts as empty.
    pub fn read(path: PathBuf) -> (Self, FileChange) {
        let before = fs::read_to_string(&path).ok();
        let record = before.as_ref().and_then(|it| serde_json::from_str(it).ok());
        let after = before.clone();
        (
            record.unwrap_or_default(),
            FileChange {
                path,
                before,
                after,
            },
        )
    }

    /// `None` once no agent is enabled.
    pub fn text(&self) -> Option<String> {
        (!self.files.is_empty()).then(|| guard_text::json(self) + "\n")
    }

    pub fn note_missing_dirs(&mut self, change: &FileChange) {
        let missing = change
            .path
            .ancestors()
            .skip(1)
            .take_while(|it| !it.exists());
        self.new_dirs.extend(missing.map(Into::into));
        self.new_dirs.sort();
        self.new_dirs.dedup();
    }

    /// Removes those that are empty, innermost first.
    pub fn remove_new_dirs(&self) {
        self.new_dirs
            .iter()
            .rev()
            .for_each(|dir| drop(fs::remove_dir(dir)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_untouched_file_is_restored_and_the_rest_of_it_is_not_kept() {
        for (before, after) in [
            ("", "{}"),
            (
                "{\"key\": \"secret\", \"é\": {}}",
                "{\"key\": \"secret\", \"è\": {\n}}",
            ),
            ("[a, secret, b]", "[ours, a, secret, b, ours]"),
            ("aa", "aaa"),
            ("aaa", "a"),
        ] {
            let undo = Undo::new(Agent::Claude, Some(before), after, false);
            assert_eq!(undo.revert(after).as_deref(), Some(before));
            assert_eq!(undo.revert(&format!("{after} ")), None);
            assert!(!guard_text::json(&undo).contains("secret"));
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn any_change_is_undone(before in "[ab é\n]{0,30}", after in "[ab é\n]{0,30}") {
            let undo = Undo::new(Agent::Claude, Some(&before), &after, false);
            assert_eq!(undo.revert(&after), Some(before));
        }
    }
}
