//! The shell command that goes into an agent's settings.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::{self, Path},
};

use anyhow::{Context, Result};
use guard_control::state_dir;
use guard_error::Failure;
use guard_linux::file;

/// The path is absolute, since an agent's `PATH` may differ. Without `|| true`, the hook would fail
/// once readguard is removed, and the agent would take that for an objection to the tool call.
pub fn line(state_dir: &Path, is_for_everyone: bool) -> Result<String> {
    let (own, dir) = (env::current_exe()?, path::absolute(state_dir)?);
    // A link on `PATH` outlasts an upgrade that moves the file behind it.
    let on_path = which::which("readguard")
        .ok()
        .filter(|it| it.is_absolute() && file::identity(it) == file::identity(&own));
    let program = on_path.unwrap_or(own);
    if is_for_everyone {
        check_shared(&program)?;
        check_shared(&fs::canonicalize(&program)?)?;
    }
    let mut words = vec![program.to_str(), Some("hook")];
    if dir != Path::new(state_dir::DEFAULT) {
        words.extend([Some("--state-dir"), dir.to_str()]);
    }
    let words: Option<Vec<&str>> = words.into_iter().collect();
    let words = words.context("a path is not UTF-8, so settings cannot hold it")?;
    Ok(shlex::try_join(words)? + " || true")
}

/// Every user's agents will run it, so all must be able to reach it, and only root to change it.
fn check_shared(program: &Path) -> Result<(), Failure> {
    let is_safe = |found: fs::Metadata| {
        let is_protected = found.mode() & 0o002 == 0 || found.mode() & libc::S_ISVTX != 0;
        found.uid() == 0 && is_protected && found.mode() & 0o001 != 0
    };
    match program
        .ancestors()
        .find(|it| !fs::metadata(it).is_ok_and(is_safe))
    {
        None => Ok(()),
        Some(weak) => Err(Failure::new(
            "hook.private-program",
            format_args!(
                "every user's agents would run {}, but {} is not root's alone, or not open to all",
                program.display(),
                weak.display()
            ),
            "`sudo install` the program into /usr/local/bin, and run that copy",
        )),
    }
}
