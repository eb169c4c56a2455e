//! `readguard events`: the running guard's events.

use std::{
    io::{self, Write},
    time::{Duration, SystemTime},
};

use guard_control::{
    client::Client,
    protocol::{Reply, Request},
    run_socket::KeeperClient,
};
use guard_events::{
    model,
    model::{Event, EventAction},
};
use guard_linux::tree::ProcessTree;

use super::flags::{self, Format, StateDirArg};
use crate::missing_guard;

/// Follow the events of the running guard, or of one run
///
/// Root sees every event, and any other user only their own. Inside a stand-alone
/// `readguard exec` or `attach`, they are that run's events instead.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  readguard events --recent
  readguard events --since 10m --task t-17
  sudo readguard events --output json | jq .path")]
pub struct Args {
    /// Print the latest events and exit
    #[arg(long)]
    recent: bool,

    /// Print those of the latest events that are no older than this, such as 10m, and exit
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    since: Option<Duration>,

    /// Only the events of this run, and of the runs nested in it; `readguard ps` lists them
    #[arg(long, value_name = "ID", value_parser = run_id)]
    run: Option<u64>,

    /// Only the events with this task
    #[arg(long, value_name = "ID")]
    task: Option<String>,

    #[command(flatten)]
    state_dir: StateDirArg,

    /// The form of the events
    #[arg(long, value_enum, default_value_t)]
    output: Format,
}

fn run_id(text: &str) -> Result<u64, &'static str> {
    let id = u64::from_str_radix(text, 16).ok();
    id.filter(|&id| id != 0 && text.len() == model::run_name(id).len())
        .ok_or("give all 16 digits of an event's `run`, or of a row of `readguard ps`")
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let follow = !args.recent && args.since.is_none();
    // Timestamps sort as text.
    let since = args
        .since
        .and_then(|age| SystemTime::now().checked_sub(age));
    let earliest = since.map(model::timestamp);
    // A `lost` event names no task, and may stand for events of any.
    let is_wanted = |event: &Event| {
        earliest.as_ref().is_none_or(|time| event.time >= *time)
            && (args.task.is_none() || event.task == args.task || event.action == EventAction::Lost)
    };
    let run_name = args.run.map(model::run_name);
    let is_wanted_run =
        |exec: &KeeperClient| run_name.as_ref().is_none_or(|it| *it == exec.status.run);
    let elsewhere = || {
        let tree = args.run.and(ProcessTree::scan().ok())?;
        let processes = tree.descendants(0).into_iter();
        let mut keepers = processes.filter_map(KeeperClient::connect);
        keepers.find(|it| it.is_stand_alone() && is_wanted_run(it))
    };
    let enclosing = KeeperClient::guarding(std::process::id().cast_signed()).find(is_wanted_run);
    let (mut client, run) = match enclosing.or_else(elsewhere) {
        Some(exec) => (exec.client, None),
        None => {
            let client = Client::try_connect(&args.state_dir.path)?.ok_or_else(|| {
                let mut failure = missing_guard::not_running(&args.state_dir.path);
                failure.cure.insert_str(0, "for an `exec` or `attach`, give `--run` its id from `readguard ps`; for a guard, ");
                failure
            });
            (client?, args.run)
        }
    };
    let mut reply = client.ask(&match run {
        Some(run) => Request::EventsOf { run, follow },
        None if follow => Request::Follow,
        None => Request::Recent,
    })?;
    let (render, mut out) = (args.output.renderer(), io::stdout().lock());
    loop {
        match reply {
            Reply::Event(event) if is_wanted(&event) => out.write_all(render(&event).as_bytes())?,
            Reply::Event(_) => {}
            _ if follow => client.clear_timeout()?,
            _ => return Ok(()),
        }
        reply = client.receive()?;
    }
}
