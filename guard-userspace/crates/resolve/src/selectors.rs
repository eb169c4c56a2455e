//! The keys that `tag`, `executable`, `env` and `user` selectors stand for on this host.

use std::{fs, os::unix::ffi::OsStrExt, path::PathBuf};

use guard_common::matcher::{
    keys,
    marks::{AUDIT_ONLY, Marks},
    selection::Selection,
};
use guard_error::Failure;
use guard_linux::{lookup::TimedLookup, user};
use guard_policy::{
    model::{Policy, Selector},
    name_table::NameTable,
    tables::Compiled,
};

/// The keys by which a process matches a selector, each with the selector's text. An
/// absolute `executable` also stands for the file that its symlinks lead to now.
pub fn keys(selector: &Selector) -> Vec<(u64, &str)> {
    match selector {
        Selector::Tag(tag) => vec![(keys::tag_key(tag), tag)],
        Selector::Executable(program) => {
            static TARGETS: TimedLookup<PathBuf> =
                TimedLookup::new(|path| fs::canonicalize(path).ok());
            let key = |path: &[u8]| (keys::executable_key(path), program.as_str());
            let mut keys = vec![key(program.as_bytes())];
            if program.starts_with('/') {
                keys.extend(
                    TARGETS
                        .get(program)
                        .map(|it| key(it.as_os_str().as_bytes())),
                );
            }
            keys
        }
        Selector::Env(variable) => vec![(keys::variable_key(variable.as_bytes()), variable)],
        Selector::User(name) => {
            Vec::from_iter(user::id_of(name).map(|id| (keys::user_key(id), &**name)))
        }
        _ => Vec::new(),
    }
}

/// The names that events about this table use.
pub fn name_table(compiled: &Compiled) -> NameTable {
    NameTable::of(compiled, keys)
}

/// The selections of `executable` and `env` keys, which a process gets at `execve`.
pub fn programs(compiled: &Compiled) -> Vec<(u64, Selection)> {
    selections(compiled, |it| {
        matches!(it, Selector::Executable(_) | Selector::Env(_))
    })
}

/// The selections of `user` keys.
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
            let cure = "give the agent a user of its own";
            return Err(Failure::new("policy.whole-host", cause, cure));
        }
    }
    Ok(())
}

fn selections(compiled: &Compiled, is_wanted: fn(&Selector) -> bool) -> Vec<(u64, Selection)> {
    let mut selections = Vec::new();
    for (index, policy) in compiled.loaded() {
        for (selector, selection) in policy.selections(index).filter(|it| is_wanted(it.0)) {
            selections.extend(keys(selector).into_iter().map(|(key, _)| (key, selection)));
        }
    }
    selections
}

/// The marks that each thread of an `exec` run carries. With `audit`, the policies that the tag
/// selects only report.
pub fn marks_of_run(tag: &str, audit: bool, run: u64) -> Marks {
    let mut marks = Marks {
        run,
        ..Marks::default()
    };
    marks.keys[0] = keys::tag_key(tag) | if audit { AUDIT_ONLY } else { 0 };
    marks
}
