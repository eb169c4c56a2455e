//! `readguard pause` and `readguard resume`: the emergency switch.

use std::{
    io::{self, Write},
    path::Path,
    process::ExitCode,
    time::{Duration, SystemTime},
};

use guard_bpf::switch;
use guard_events::model::timestamp;
use guard_linux::host;

use super::{StateDirArg, duration, no_guard};

const LONGEST: Duration = Duration::from_hours(365 * 24);

/// The emergency switch: make every policy only report, at once
///
/// It needs root but no living guard, frees readers that have been refused, and
/// lasts through restarts until `readguard resume`.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo readguard pause --for 10m
  sudo readguard pause; ./urgent-job; sudo readguard resume")]
pub struct Pause {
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
pub struct Resume {
    #[command(flatten)]
    state_dir: StateDirArg,
}

fn length(text: &str) -> Result<Duration, &'static str> {
    Some(duration::parse(text)?)
        .filter(|length| !length.is_zero() && *length <= LONGEST)
        .ok_or("give a time above zero and up to a year, such as 10m")
}

pub fn pause(args: Pause) -> anyhow::Result<ExitCode> {
    host::check_root()?;
    let (state_dir, until) = (
        &args.state_dir.path,
        args.length.map(|it| SystemTime::now() + it),
    );
    let end = until.map_or_else(|| "`readguard resume`".to_owned(), timestamp);
    match switch::pause(state_dir, until)? {
        true => say(&format!("paused: every policy only reports until {end}")),
        false => say_of_the_next(state_dir, &format!("start paused, until {end}")),
    }
}

pub fn resume(args: Resume) -> anyhow::Result<ExitCode> {
    host::check_root()?;
    match switch::resume(&args.state_dir.path)? {
        true => say("resumed: policies in enforce mode refuse again"),
        false => say_of_the_next(&args.state_dir.path, "enforce"),
    }
}

fn say_of_the_next(state_dir: &Path, what: &str) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(state_dir.exists(), no_guard::not_running(state_dir));
    say(&format!("no guard is loaded; the next one will {what}"))
}

fn say(outcome: &str) -> anyhow::Result<ExitCode> {
    writeln!(io::stdout(), "{outcome}")?;
    Ok(ExitCode::SUCCESS)
}
