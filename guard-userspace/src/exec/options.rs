//! The settings of `exec` and `attach`, from their flags.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::Result;
use guard_control::protocol::TagRequest;
use guard_engine::Scope;
use guard_linux::user::SudoUser;

use super::output::RunOutput;
use crate::{choose::EngineChoice, logging};

pub struct ExecOptions {
    pub engine: EngineChoice,
    pub run: RunOptions,
    pub timeout: Option<Duration>,
    pub kill_after: Duration,
    pub state_dir: PathBuf,
    pub program: OsString,
    pub arguments: Vec<OsString>,
}

/// Which policies apply to a run, and where its events go.
pub struct RunOptions {
    pub policy_paths: Vec<PathBuf>,
    pub tag_request: TagRequest,
    pub events: Option<PathBuf>,
    /// The agent whose start-up hook has asked for the run.
    pub started_by: Option<String>,
    /// The file that holds that hook.
    pub settings: Option<String>,
}

impl RunOptions {
    pub fn has_own_flags(&self) -> bool {
        !self.policy_paths.is_empty() || self.events.is_some() || self.tag_request.task.is_some()
    }

    /// Loads the policies and opens the events file, with the rights of the `user` behind sudo.
    /// The policies come first, so a bad one creates no file.
    pub(super) fn open(&self, user: Option<&SudoUser>) -> Result<(Option<Scope>, RunOutput)> {
        let TagRequest {
            tag, audit, task, ..
        } = &self.tag_request;
        let open = || {
            let mut scope = None;
            if !self.policy_paths.is_empty() {
                let loaded = guard_resolve::load(&self.policy_paths)?;
                logging::print_diagnostics(&loaded.warnings);
                scope = Some(Scope::new(loaded.policies, tag, *audit)?);
            }
            let output = RunOutput::open(self.events.as_deref(), task.clone(), user)?;
            Ok((scope, output))
        };
        SudoUser::run_as_or_self(user, open)
    }
}
