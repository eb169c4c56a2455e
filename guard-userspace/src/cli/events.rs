//! `readguard events`: the running guard's events.

use std::{
    io::{self, Write},
    process::ExitCode,
    time::{Duration, SystemTime},
};

use guard_control::{
    client::Client,
    protocol::{Reply, Request},
    run_socket::Exec,
};
use guard_events::{
    model,
    model::{Action, Event},
};
use guard_linux::tree::Tree;

use super::{Format, StateDirArg, duration, no_guard};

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
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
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

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let follow = !args.recent && args.since.is_none();
    // Times are written so that they sort as text.
    let earliest = (args
        .since
        .and_then(|age| SystemTime::now().checked_sub(age)))
    .map(model::timestamp);
    // A loss names no task, and may have been of any.
    let is_wanted = |event: &Event| {
        earliest
            .as_ref()
            .is_none_or(|earliest| event.time >= *earliest)
            && (args.task.is_none() || event.task == args.task || event.action == Action::Lost)
    };
    let is_meant = |exec: &Exec| {
        args.run
            .is_none_or(|run| model::run_name(run) == exec.status.run)
    };
    let elsewhere = || {
        let tree = args.run.and(Tree::now().ok())?;
        (tree.descendants(0).into_iter().filter_map(Exec::kept_by))
            .find(|it| it.stands_alone() && is_meant(it))
    };
    let around = Exec::around(std::process::id().cast_signed()).find(is_meant);
    let (mut client, run) = match around.or_else(elsewhere) {
        Some(exec) => (exec.client, None),
        None => {
            let client = Client::try_connect(&args.state_dir.path)?.ok_or_else(|| {
                let mut failure = no_guard::not_running(&args.state_dir.path);
                failure.cure.insert_str(0, "for an `exec` or `attach`, give `--run` its id from `readguard ps`; for a guard, ");
                failure
            });
            (client?, args.run)
        }
    };
    let mut reply = match run {
        Some(run) => client.ask(&Request::EventsOf { run, follow })?,
        None => {
            client.send(if follow {
                &Request::Follow
            } else {
                &Request::Recent
            });
            client.receive()?
        }
    };
    let (render, mut out) = (args.output.renderer(), io::stdout().lock());
    loop {
        match reply {
            Reply::Event(event) if is_wanted(&event) => out.write_all(render(&event).as_bytes())?,
            Reply::Event(_) => {}
            _ if follow => client.wait_forever()?,
            _ => return Ok(ExitCode::SUCCESS),
        }
        reply = client.receive()?;
    }
}
