//! Starts the command, guarded, as the user who asked for it.

use std::{io, process::Command, sync::mpsc, thread};

use anyhow::{Context, Result};
use guard_engine::Scope;
use guard_error::Failure;
use guard_linux::{process, signal, user::SudoUser};
use rustix::process::Pid;

use super::{nesting::OuterRuns, options::ExecOptions};
use crate::choose::{self, ChosenEngine, EngineRequest};

pub const NOT_FOUND: &str = "exec.not-found";
pub const CANNOT_RUN: &str = "exec.cannot-run";

pub struct StartedCommand {
    pub pid: Pid,
    /// The thread that is the command's parent lives for as long as this does.
    parent: Option<mpsc::Sender<()>>,
}

impl StartedCommand {
    /// Ends the command's parent thread, so that the kernel sends any signal that the command has
    /// asked for with `PR_SET_PDEATHSIG`.
    pub fn orphan(&mut self) {
        self.parent = None;
    }
}

/// An engine guards a thread and the children that it forks. So a new thread takes on the engine
/// and starts the command, and the rest of the keeper stays unguarded.
pub fn spawn(
    options: &ExecOptions,
    scope: Option<Scope>,
    user: Option<SudoUser>,
    signals: signal::InheritedSignals,
) -> Result<(StartedCommand, ChosenEngine, OuterRuns)> {
    let mut command = Command::new(&options.program);
    command.args(&options.arguments);
    let request = EngineRequest {
        choice: options.engine,
        tag_request: options.run.tag_request.clone(),
        state_dir: options.state_dir.clone(),
        scope,
        user: user.clone(),
    };
    let writes_to_stderr = options.run.events.is_none();
    let start = move || {
        let mut outer = OuterRuns::find();
        let chosen = choose::guard_this_thread(request, || outer.take_over(), &mut command)?;
        outer.announce(&chosen, writes_to_stderr);
        process::release_free_memory();
        if let Some(user) = &user {
            user.undo_sudo(&mut command);
        }
        process::restore_before_exec(&mut command, signals, user);
        let child = command
            .spawn()
            .map_err(|error| cannot_run(&command, &error))?;
        anyhow::Ok((Pid::from_child(&child), chosen, outer))
    };
    let ((done, outcome), (parent, exit_request)) = (mpsc::channel(), mpsc::channel());
    thread::Builder::new()
        .name("parent".into())
        .spawn(move || {
            let _ = done.send(start());
            let _ = exit_request.recv();
        })?;
    let (pid, chosen, outer) = outcome.recv().context("starting the command crashed")??;
    let parent = Some(parent);
    Ok((StartedCommand { pid, parent }, chosen, outer))
}

fn cannot_run(command: &Command, error: &io::Error) -> Failure {
    let cause = format!("cannot run `{}`: {error}", command.get_program().display());
    if error.kind() == io::ErrorKind::NotFound {
        Failure::new(
            NOT_FOUND,
            cause,
            "check its name and any `#!` line, or give its full path: under sudo, PATH is not yours",
        )
    } else {
        Failure::new(
            CANNOT_RUN,
            cause,
            "check that it is a program, and that this user may run it",
        )
    }
}
