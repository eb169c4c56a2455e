//! `readguard run`: the guard.

mod containers;

use std::{io, path::PathBuf};

use guard_bpf::Capacities;
use guard_events::{
    log_file::{Anchor, LogFile, Rotation},
    writer::EventWriter,
};
use guard_linux::process;
use tokio::runtime::Builder;

use self::containers::ContainerArgs;
use super::flags::{BpffsArg, Format, StateDirArg};
use crate::{
    daemon::{self, DaemonConfig},
    logging, memory_limit,
};

/// Guard every process that the policies select
///
/// Events go to stdout, and logs to stderr. Policies reload when a file changes
/// and on SIGHUP.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo readguard run
  sudo readguard run --policy agents.yaml --audit --events audit.jsonl
  sudo readguard run --policy /etc/readguard/policies --persist")]
pub struct Args {
    /// A policy file or a directory of them; repeats [default: baseline for the tag `agent`]
    #[arg(long = "policy", value_name = "PATH")]
    policies: Vec<PathBuf>,

    /// Put every policy in audit mode: report, and refuse nothing
    #[arg(long)]
    audit: bool,

    /// The form of the events on stdout
    #[arg(long, value_enum, default_value_t)]
    output: Format,

    /// Also append events to this file, as JSON lines
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,

    /// Rotate the events file before it passes this size [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = size, requires = "events")]
    events_max_size: Option<u64>,

    /// How many rotated files to keep, as FILE.1 and on
    #[arg(long, value_name = "N", default_value_t = Rotation::default().keep, value_parser = clap::value_parser!(u32).range(..=1000))]
    events_keep: u32,

    #[command(flatten)]
    state_dir: StateDirArg,

    /// Keep enforcing after this process ends, until `readguard unload`
    #[arg(long)]
    persist: bool,

    #[command(flatten)]
    bpffs: BpffsArg,

    /// How many tagged threads may exist at once, in all runs [default: 65536, or what fits the guard's memory limit]
    #[arg(long, value_name = "N", value_parser = capacity())]
    max_threads: Option<u32>,

    /// How many files under a rule may be open at once, in all runs [default: likewise]
    #[arg(long, value_name = "N", value_parser = capacity())]
    max_open_files: Option<u32>,

    #[command(flatten)]
    containers: ContainerArgs,
}

/// The self-test at start-up needs a few slots of each table.
fn capacity() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(8..=1 << 22)
}

fn capacities(threads: Option<u32>, open_files: Option<u32>) -> Capacities {
    let fitting = Capacities::within(memory_limit::of(std::process::id()));
    if fitting != Capacities::default() {
        tracing::warn!(
            "the kernel charges its tables to the guard, whose memory limit has room for {} threads and {} open files",
            fitting.threads,
            fitting.open_files
        );
    }
    Capacities {
        threads: threads.unwrap_or(fitting.threads),
        open_files: open_files.unwrap_or(fitting.open_files),
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    guard_policy::size::parse(text).map_err(|_| "give a size such as 16MiB")
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let _log = logging::for_daemon()?;
    // Each `exec` run holds a connection.
    process::raise_file_limit();
    process::disable_huge_pages();
    args.bpffs.mount();

    let rotation = Rotation {
        max_bytes: (args.events_max_size).unwrap_or(Rotation::default().max_bytes),
        keep: args.events_keep,
    };
    let config = DaemonConfig {
        policy_paths: args.policies,
        audit: args.audit,
        state_dir: args.state_dir.path,
        persist: args.persist,
        docker: args.containers.docker_host(),
        kubernetes: args.containers.own_pod()?,
        hold: args.containers.hold_unknown,
        remove_taint: args.containers.remove_taint,
        unload_with: args.containers.unload_with,
        stay_up: args.containers.stay_up,
        metrics: args.containers.metrics,
        capacities: capacities(args.max_threads, args.max_open_files),
    };
    let open_outlets = || {
        let stdout = EventWriter::open("stdout", io::stdout(), args.output.renderer())?;
        let mut outlets = vec![stdout];
        if let Some(path) = &args.events {
            outlets.push(LogFile::writer(path, rotation, Anchor::Path)?);
        }
        Ok(outlets)
    };
    let runtime = Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(daemon::run(&config, open_outlets))
}
