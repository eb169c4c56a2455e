//! The `readguard` binary, which joins the crates into commands.
//!
//! Start at [`cli`], which has a module for each command. Two commands do their work elsewhere:
//! `run` in [`daemon`], and `exec` in [`exec`], with the engine that [`choose`] picks.

mod choose;
mod cli;
mod daemon;
mod exec;
mod hand_off;
mod inspect;
mod logging;
mod memory_limit;
mod metrics;
mod missing_guard;
mod user_scope;

use std::{io, process::ExitCode};

fn main() -> ExitCode {
    guard_linux::passwd::use_builtin_nss_modules();
    cli::Cli::from_arguments().run().unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        logging::report(&error).exit_status().into()
    })
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
