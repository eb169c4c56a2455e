//! The commands that go into an agent's settings.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::{self, Path},
};

use anyhow::{Context, Result};
use guard_control::state_dir;
use guard_error::Failure;
use guard_linux::file;

use crate::{Agent, entries::HookRole};

pub struct HookCommand {
    /// Absolute, since an agent's `PATH` may differ.
    program: String,
    /// `None` for the default.
    state_dir: Option<String>,
    is_for_everyone: bool,
}

impl HookCommand {
    pub fn new(state_dir: &Path, is_for_everyone: bool) -> Result<Self> {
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
        let text = |path: &Path| {
            let text = path.to_str().map(String::from);
            text.context("a path is not UTF-8, so settings cannot hold it")
        };
        Ok(Self {
            program: text(&program)?,
            is_for_everyone,
            state_dir: (dir != Path::new(state_dir::DEFAULT))
                .then(|| text(&dir))
                .transpose()?,
        })
    }

    pub fn words(&self, agent: Agent, role: HookRole) -> Vec<&str> {
        let mut words = vec![&*self.program, "hook"];
        if role == HookRole::Attach {
            let origin = if self.is_for_everyone {
                "system"
            } else {
                "user"
            };
            words.extend(["attach", agent.program(), "--from", origin]);
        }
        words.extend(self.state_dir.iter().flat_map(|dir| ["--state-dir", dir]));
        words
    }

    /// Without `|| true`, the hook would fail once readguard is removed, and the agent would take
    /// that for an objection.
    pub fn line(&self, agent: Agent, role: HookRole) -> Result<String> {
        Ok(shlex::try_join(self.words(agent, role))? + " || true")
    }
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
