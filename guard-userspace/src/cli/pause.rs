//! `readguard pause` and `readguard resume`: the emergency switch.

use std::{
    io::{self, Write},
    path::Path,
    time::{Duration, SystemTime},
};

use guard_bpf::pause;
use guard_events::model::timestamp;
use guard_linux::host;

use super::flags::{self, StateDirArg};
use crate::missing_guard;

const MAX_LENGTH: Duration = Duration::from_hours(365 * 24);

/// The emergency switch: make every policy only report, at once
///
/// It needs root but no living guard, frees readers that have been refused, and
/// lasts through restarts until `readguard resume`.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo readguard pause --for 10m
  sudo readguard pause; ./urgent-job; sudo readguard resume")]
pub struct PauseArgs {
    /// End the pause after this long, such as 10m, even if the guard is dead by then
    #[arg(long = "for", value_name = "DURATION", value_parser = length)]
    length: Option<Duration>,

    #[command(flatten)]
    state_dir: StateDirArg,
}

/// Undo `pause`
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  sudo readguard resume")]
pub struct ResumeArgs {
    #[command(flatten)]
    state_dir: StateDirArg,
}

fn length(text: &str) -> Result<Duration, &'static str> {
    Some(flags::duration(text)?)
        .filter(|length| !length.is_zero() && *length <= MAX_LENGTH)
        .ok_or("give a time above zero and up to a year, such as 10m")
}

pub fn pause(args: PauseArgs) -> anyhow::Result<()> {
    host::require_sys_admin()?;
    let state_dir = &args.state_dir.path;
    let until = args.length.map(|it| SystemTime::now() + it);
    let end = until.map_or_else(|| "`readguard resume`".to_owned(), timestamp);
    match pause::pause(state_dir, until)? {
        true => print(&format!("paused: every policy only reports until {end}")),
        false => print_for_next_guard(state_dir, &format!("start paused, until {end}")),
    }
}

pub fn resume(args: ResumeArgs) -> anyhow::Result<()> {
    host::require_sys_admin()?;
    match pause::resume(&args.state_dir.path)? {
        true => print("resumed: policies in enforce mode refuse again"),
        false => print_for_next_guard(&args.state_dir.path, "enforce"),
    }
}

fn print_for_next_guard(state_dir: &Path, what: &str) -> anyhow::Result<()> {
    anyhow::ensure!(state_dir.exists(), missing_guard::not_running(state_dir));
    print(&format!("no guard is loaded; the next one will {what}"))
}

fn print(outcome: &str) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{outcome}")?)
}
