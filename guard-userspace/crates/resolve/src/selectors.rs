//! The keys that `tag`, `executable`, `env` and `user` selectors stand for on this host.

use std::{fs, os::unix::ffi::OsStrExt, path::PathBuf};

use guard_common::matcher::{
    names,
    subject::{Marks, SOFT, Selection},
};
use guard_error::Failure;
use guard_linux::{look_up::LookUp, user};
use guard_policy::{
    catalog::Catalog,
    model::{Policy, Selector},
    tables::Compiled,
};

/// The keys that a selector gives a process, each with the selector's text. An
/// absolute `executable` also stands for the file that its symlinks lead to now.
pub fn keys(selector: &Selector) -> Vec<(u64, &str)> {
    match selector {
        Selector::Tag(tag) => vec![(names::tag_key(tag), tag)],
        Selector::Executable(program) => {
            static TARGETS: LookUp<PathBuf> = LookUp::new(|path| fs::canonicalize(path).ok());
            let target = program
                .starts_with('/')
                .then(|| TARGETS.of(program))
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
        Selector::Env(variable) => vec![(names::variable_key(variable.as_bytes()), variable)],
        Selector::User(name) => {
            Vec::from_iter(user::id_of(name).map(|id| (names::user_key(id), &**name)))
        }
        _ => Vec::new(),
    }
}

/// The names that events about this table use.
pub fn catalog(compiled: &Compiled) -> Catalog {
    Catalog::of(compiled, keys)
}

/// What each key selects that a program gets as it starts.
pub fn programs(compiled: &Compiled) -> Vec<(u64, Selection)> {
    selections(compiled, |it| {
        matches!(it, Selector::Executable(_) | Selector::Env(_))
    })
}

pub fn users(compiled: &Compiled) -> Vec<(u64, Selection)> {
    selections(compiled, |it| matches!(it, Selector::User(_)))
}

/// Refuses a policy that selects root under another name.
pub fn check_users(policy: &Policy) -> Result<(), Failure> {
    for selector in &policy.workloads {
        if let Selector::User(name) = selector
            && user::id_of(name) == Some(0)
        {
            let cause = format!("{}: the user `{name}` is root", policy.place);
            return Err(Failure::new(
                "policy.whole-host",
                cause,
                "give the agent a user of its own",
            ));
        }
    }
    Ok(())
}

fn selections(compiled: &Compiled, is_wanted: fn(&Selector) -> bool) -> Vec<(u64, Selection)> {
    let mut selections = Vec::new();
    for (index, policy) in compiled.loaded() {
        let (mut included, mut excluded) = (Selection::default(), Selection::default());
        included.include.insert(index);
        excluded.exclude.insert(index);
        for (selectors, selection) in [(&policy.workloads, included), (&policy.exclude, excluded)] {
            let wanted = selectors.iter().filter(|selector| is_wanted(selector));
            selections.extend(wanted.flat_map(keys).map(|(key, _)| (key, selection)));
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
