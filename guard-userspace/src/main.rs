//! The `readguard` command.

mod cli;
mod cluster;
mod control;
mod daemon;
mod engine;
mod error;
mod event;
mod exec;
mod explain;
mod hook;
mod identity;
mod logging;
mod metrics;
mod policy;
mod report;
mod stream;
mod sys;
mod text;
mod workload;

use std::{io, process::ExitCode};

fn main() -> ExitCode {
    sys::account::use_only_built_in_modules();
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
