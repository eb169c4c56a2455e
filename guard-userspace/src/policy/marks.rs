//! The marks that `tag` and `executable` selectors stand for.

use std::{fs, os::unix::ffi::OsStrExt};

use guard_common::{
    names,
    subject::{Marks, SOFT, Selection},
};

use super::{model::Selector, tables::Compiled};

/// The keys that a selector gives a process, each with the selector's text. An
/// absolute `executable` also stands for the file that its symlinks lead to now.
pub fn keys(selector: &Selector) -> Vec<(u64, &str)> {
    match selector {
        Selector::Tag(tag) => vec![(names::tag_key(tag), tag)],
        Selector::Executable(program) => {
            let target = program
                .starts_with('/')
                .then(|| fs::canonicalize(program).ok())
                .flatten();
            let spellings = [
                Some(program.as_bytes()),
                target.as_ref().map(|path| path.as_os_str().as_bytes()),
            ];
            spellings
                .into_iter()
                .flatten()
                .map(|path| (names::executable_key(path), program.as_str()))
                .collect()
        }
        _ => Vec::new(),
    }
}

/// What each `executable` key selects on this host.
pub fn executables(compiled: &Compiled) -> Vec<(u64, Selection)> {
    let mut selections = Vec::new();
    for (index, policy) in compiled.loaded() {
        let (mut included, mut excluded) = (Selection::default(), Selection::default());
        included.include.insert(index);
        excluded.exclude.insert(index);
        for (selectors, selection) in [(&policy.workloads, included), (&policy.exclude, excluded)] {
            let programs = selectors
                .iter()
                .filter(|selector| matches!(selector, Selector::Executable(_)));
            selections.extend(programs.flat_map(keys).map(|(key, _)| (key, selection)));
        }
    }
    selections
}

/// The marks of an `exec` run. With `audit`, what the tag selects only reports.
pub fn of_run(tag: &str, audit: bool, run: u64) -> Marks {
    let mut marks = Marks {
        run,
        ..Marks::default()
    };
    marks.facts[0] = names::tag_key(tag) | if audit { SOFT } else { 0 };
    marks
}
