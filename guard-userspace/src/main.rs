//! The `readguard` command.

mod choose;
mod cli;
mod daemon;
mod exec;
mod logging;
mod metrics;

use std::{io, process::ExitCode};

fn main() -> ExitCode {
    guard_linux::account::use_only_built_in_modules();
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
