//! The command line: one file a command.

mod attach;
mod check;
mod completions;
mod doctor;
mod duration;
mod events;
mod exec;
mod explain;
pub mod explain_answer;
mod guarding;
mod hook;
mod man;
mod no_guard;
mod pause;
mod ps;
mod report;
mod rules;
mod run;
mod run_containers;
mod schema;
mod status;
mod status_text;
mod terms;
mod uninstall_hook;
mod unload;

use std::{path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand, ValueEnum};
use guard_control::state_dir;
use guard_events::{render, render::Render};

#[derive(Parser)]
#[command(name = "readguard", version, about)]
#[command(after_help = "\
Examples:
  sudo readguard doctor                             can this host enforce?
  readguard exec -- python3 agent.py                guard one command
  readguard attach 4711                             guard one that is running
  readguard hook install                            have agents told what was refused
  readguard ps                                      what is guarded, and what is not?
  sudo readguard run --policy agents.yaml --audit   a dry run of a policy
  readguard explain /proc/self/pagemap              which rule decides a file?")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Exec(exec::Args),
    Attach(attach::Args),
    Hook(hook::Args),
    Ps(ps::Args),
    Check(check::Args),
    Explain(explain::Args),
    Report(report::Args),
    Status(status::Args),
    Events(events::Args),
    Pause(pause::Pause),
    Resume(pause::Resume),
    Doctor(doctor::Args),
    Unload(unload::Args),
    Rules(rules::Args),
    Schema(schema::Args),
    Completions(completions::Args),
    Man(man::Args),
    UninstallHook(uninstall_hook::Args),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl Format {
    fn renderer(self) -> Render {
        match self {
            Self::Text => render::sentence,
            Self::Json => render::json,
        }
    }
}

#[derive(clap::Args)]
struct StateDirArg {
    /// The directory with the guard's control socket
    #[arg(long = "state-dir", value_name = "DIR", env = "READGUARD_STATE_DIR", default_value = state_dir::DEFAULT)]
    path: PathBuf,
}

#[derive(clap::Args)]
struct BpffsArg {
    /// If /sys/fs/bpf has no BPF filesystem, use the host's or mount one there, also from a container
    #[arg(long, env = "READGUARD_MOUNT_BPFFS", value_parser = clap::builder::BoolishValueParser::new())]
    mount_bpffs: bool,
}

impl BpffsArg {
    /// A guard that needs it fails later, in a way that `--stay-up` can report.
    fn mount(&self) {
        if self.mount_bpffs
            && let Err(error) = guard_bpf::bpffs::mount_if_missing()
        {
            tracing::warn!("cannot mount a BPF filesystem: {error:#}");
        }
    }
}

impl Cli {
    pub fn from_arguments() -> Self {
        Self::try_parse()
            .inspect_err(hook::pardon)
            .unwrap_or_else(|error| error.exit())
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Run(args) => run::run(args),
            Command::Exec(args) => exec::run(args),
            Command::Attach(args) => attach::run(args),
            Command::Hook(args) => hook::run(args),
            Command::Ps(args) => ps::run(args),
            Command::Status(args) => status::run(args),
            Command::Events(args) => events::run(args),
            Command::Pause(args) => pause::pause(args),
            Command::Resume(args) => pause::resume(args),
            Command::Doctor(args) => doctor::run(args),
            Command::Unload(args) => unload::run(args),
            Command::Check(args) => check::run(args),
            Command::Explain(args) => explain::run(args),
            Command::Report(args) => report::run(args),
            Command::Rules(args) => rules::run(args),
            Command::Schema(args) => schema::run(args),
            Command::Completions(args) => completions::run(args),
            Command::Man(args) => man::run(args),
            Command::UninstallHook(args) => uninstall_hook::run(args),
        }
    }
}
