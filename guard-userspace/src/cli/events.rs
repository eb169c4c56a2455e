//! `readguard events`: the events of the running guard, of one run, or in the user's history.

use std::{
    collections::VecDeque,
    io::{self, BufWriter, Write},
    time::Duration,
};

use anyhow::Context;
use guard_control::{
    client::Client,
    protocol::{MAX_RECENT, Reply, Request},
    run_socket::KeeperClient,
};
use guard_events::{
    history::History,
    model,
    model::{Event, EventAction},
};
use guard_linux::{tree::ProcessTree, user::SudoUser};

use super::flags::{self, Format, StateDirArg};
use crate::missing_guard;

/// Follow the events of the running guard, or of one run
///
/// Root sees every event, and any other user only their own. Inside a stand-alone
/// `readguard exec` or `attach`, they are that run's events instead. With neither,
/// --recent and --since read your history.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  readguard events --recent
  readguard events --since 7d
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
    let earliest = args.since.map(flags::timestamp_ago);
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
            let guard = Client::try_connect(&args.state_dir.path)?;
            if guard.is_none()
                && !follow
                && let Some(history) = history_to_show(&args)?
            {
                let events = history.events().context("cannot read your history")?;
                let is_of_run = |it: &Event| run_name.is_none() || it.run == run_name;
                return print_history(events.filter(is_wanted).filter(is_of_run), &args);
            }
            let client = guard.ok_or_else(|| {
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

/// With no history, a missing guard is still an error where one is expected, or for `--recent`.
fn history_to_show(args: &Args) -> anyhow::Result<Option<History>> {
    let may_be_empty = args.since.is_some() && !missing_guard::is_expected(&args.state_dir.path);
    let history = History::of(SudoUser::from_env()?.as_ref());
    Ok(history.filter(|it| may_be_empty || !it.files().is_empty()))
}

fn print_history(events: impl Iterator<Item = Event>, args: &Args) -> anyhow::Result<()> {
    let (render, mut out) = (args.output.renderer(), BufWriter::new(io::stdout().lock()));
    let mut latest = VecDeque::new();
    for event in events {
        if args.since.is_some() {
            out.write_all(render(&event).as_bytes())?;
        } else {
            latest.push_back(event);
            latest.drain(..latest.len().saturating_sub(MAX_RECENT));
        }
    }
    latest
        .iter()
        .try_for_each(|it| out.write_all(render(it).as_bytes()))?;
    Ok(out.flush()?)
}
