//! `readguard pause` and `readguard resume`: the emergency switch.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use super::StateDirArg;
use crate::{
    engine::{bpf::switch, remote},
    sys::host,
};

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  sudo readguard pause; ./urgent-job; sudo readguard resume")]
pub struct Args {
    #[command(flatten)]
    state_dir: StateDirArg,
}

pub fn run(args: Args, paused: bool) -> anyhow::Result<ExitCode> {
    host::check_root()?;
    let state_dir = &args.state_dir.path;
    let outcome = match (switch::set_paused(state_dir, paused)?, paused) {
        (true, true) => "paused: every policy only reports until `readguard resume`",
        (true, false) => "resumed: policies in enforce mode refuse again",
        (false, _) if !state_dir.exists() => return Err(remote::not_running(state_dir).into()),
        (false, true) => "no guard is loaded; the next one will start paused",
        (false, false) => "no guard is loaded; the next one will enforce",
    };
    writeln!(io::stdout(), "{outcome}")?;
    Ok(ExitCode::SUCCESS)
}
