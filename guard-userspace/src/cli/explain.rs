//! `readguard explain`: says which rule decides a file.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use super::Format;
use crate::{
    explain::{Answer, Explainer},
    identity::locate,
    policy, text,
};

/// Say which rule decides a file, and why; needs no privilege
///
/// The file is never read. Symlinks, other mounts and device nodes are followed
/// to the file itself; one that this host lacks is judged by its name.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  readguard explain /proc/self/pagemap
  readguard explain --policy agents.yaml ./data/link
  readguard explain --output json /dev/watchdog0")]
pub struct Args {
    /// A policy file or a folder of them; may repeat [default: the built-in policy]
    #[arg(long, value_name = "PATH")]
    policy: Vec<PathBuf>,

    /// How to print the answer
    #[arg(long, value_enum, default_value_t)]
    output: Format,

    /// The path, as a program would open it
    file: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let loaded = policy::load(&args.policy)?;
    loaded.warnings.print();
    let explainer = Explainer::new(&loaded.policies)?;
    let mut answer = Answer::new(&explainer, &args.file, &locate(&args.file)?);
    if args.policy.is_empty() {
        answer
            .notes
            .push("this is under the built-in policy; give others with --policy");
    }
    let mut out = io::stdout().lock();
    match args.output {
        Format::Text => write!(out, "{answer}")?,
        Format::Json => writeln!(out, "{}", text::json(&answer))?,
    }
    Ok(ExitCode::SUCCESS)
}
