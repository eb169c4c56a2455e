//! `readguard completions`: prints a shell's completion script.

use std::io::{self, Write};

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(readguard completions bash)
  readguard completions fish > ~/.config/fish/completions/readguard.fish")]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args, mut cli: clap::Command) -> anyhow::Result<()> {
    // The script goes to memory first, since the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut cli, "readguard", &mut script);
    io::stdout().write_all(&script)?;
    Ok(())
}
