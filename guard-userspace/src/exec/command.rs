//! Starts the command, guarded, as the user who asked for it.

use std::{io, process::Command, sync::mpsc, thread};

use anyhow::{Context, Result};
use guard_engine::Scope;
use guard_error::Failure;
use guard_linux::{process, signal, user::User};
use rustix::process::Pid;

use super::{Plan, nesting::OuterRuns};
use crate::choose::{Chosen, Wanted};

pub const NOT_FOUND: &str = "exec.not-found";
pub const CANNOT_RUN: &str = "exec.cannot-run";

pub struct Started {
    pub pid: Pid,
    /// The thread that is the command's parent lives for as long as this does.
    parent: Option<mpsc::Sender<()>>,
}

impl Started {
    /// Has the kernel send the signal that the command asked for on its parent's death, if any.
    pub fn orphan(&mut self) {
        self.parent = None;
    }
}

/// A guard belongs to a thread and passes to its children. So a thread takes it
/// on and forks, and the rest of the keeper stays unguarded.
pub fn spawn(
    plan: &Plan,
    scope: Option<Scope>,
    user: Option<User>,
    signals: signal::Inherited,
) -> Result<(Started, Chosen, OuterRuns)> {
    let mut command = Command::new(&plan.program);
    command.args(&plan.arguments);
    let wanted = Wanted {
        choice: plan.engine,
        tagging: plan.terms.tagging.clone(),
        state_dir: plan.state_dir.clone(),
        scope,
        user: user.clone(),
    };
    let writes_to_stderr = plan.terms.events.is_none();
    let start = move || {
        let mut outer = OuterRuns::find();
        let chosen = crate::choose::guard_this_thread(wanted, || outer.take_over(), &mut command)?;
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
    let ((done, outcome), (parent, dismissed)) = (mpsc::channel(), mpsc::channel());
    thread::Builder::new()
        .name("parent".into())
        .spawn(move || {
            let _ = done.send(start());
            let _ = dismissed.recv();
        })?;
    let (pid, chosen, outer) = outcome.recv().context("starting the command crashed")??;
    Ok((
        Started {
            pid,
            parent: Some(parent),
        },
        chosen,
        outer,
    ))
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
