//! `readguard man`: writes the manual pages.

use std::{fs, path::PathBuf};

use guard_error::Failure;

/// Write a manual page for each command into a directory
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  readguard man ~/.local/share/man/man1")]
pub struct Args {
    /// Created if it does not exist
    #[arg(value_name = "DIR")]
    dir: PathBuf,
}

pub fn run(Args { dir }: Args, cli: clap::Command) -> anyhow::Result<()> {
    fs::create_dir_all(&dir)
        .and_then(|()| clap_mangen::generate_to(cli, &dir))
        .map_err(|error| {
            let cause = format!("cannot write to {}: {error}", dir.display());
            Failure::new(
                "man.unwritable",
                cause,
                "name a directory that you may write to",
            )
        })?;
    Ok(())
}
