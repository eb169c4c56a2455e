//! `readguard events`: the running guard's events.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use super::{Format, StateDirArg};
use crate::{
    control::protocol::{Reply, Request},
    engine::remote,
};

/// Follow the running guard's events
///
/// Root sees every event, and any other user only their own.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  readguard events --recent
  sudo readguard events --output json | jq .path")]
pub struct Args {
    /// Print the latest events and exit
    #[arg(long)]
    recent: bool,

    #[command(flatten)]
    state_dir: StateDirArg,

    /// The form of the events
    #[arg(long, value_enum, default_value_t)]
    output: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut client = remote::connect(&args.state_dir.path)?;
    client.send(if args.recent {
        &Request::Recent
    } else {
        &Request::Follow
    });
    let (render, mut out) = (args.output.renderer(), io::stdout().lock());
    loop {
        match client.receive()? {
            Reply::Event(event) => out.write_all(render(&event).as_bytes())?,
            _ if args.recent => return Ok(ExitCode::SUCCESS),
            _ => client.wait_forever()?,
        }
    }
}
