//! `readguard man`: writes the manual pages.

use std::{fs, path::PathBuf, process::ExitCode};

use clap::CommandFactory;
use guard_error::Failure;

/// Write a manual page for each command into a directory
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  readguard man ~/.local/share/man/man1")]
pub struct Args {
    /// Created if it does not exist
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(Args { folder }: Args) -> anyhow::Result<ExitCode> {
    fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(super::Cli::command(), &folder))
        .map_err(|error| {
            let cause = format!("cannot write to {}: {error}", folder.display());
            Failure::new(
                "man.unwritable",
                cause,
                "name a directory that you may write to",
            )
        })?;
    Ok(ExitCode::SUCCESS)
}
