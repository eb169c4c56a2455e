//! The command line, with a module for each command.
//!
//! The doc comments on the types that derive from clap are the help text and the manual pages.

mod attach;
mod check;
mod completions;
mod doctor;
mod enable;
mod events;
mod exec;
mod explain;
mod flags;
mod hook;
mod man;
mod pause;
mod ps;
mod report;
mod rules;
mod run;
mod schema;
mod status;
mod uninstall_hook;
mod unload;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

#[derive(Parser)]
#[command(name = "readguard", version, about)]
#[command(after_help = "\
Examples:
  readguard enable                                  guard your coding agents from now on
  readguard report --since 7d                       what was stopped this week?
  sudo readguard doctor                             can this host enforce?
  readguard exec -- python3 agent.py                guard one command
  readguard attach 4711                             guard one that is running
  readguard ps                                      what is guarded, and what is not?
  sudo readguard run --policy agents.yaml --audit   a dry run of a policy
  readguard explain /proc/self/pagemap              which rule decides a file?")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Enable(enable::EnableArgs),
    Disable(enable::DisableArgs),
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
    Pause(pause::PauseArgs),
    Resume(pause::ResumeArgs),
    Doctor(doctor::Args),
    Unload(unload::Args),
    Rules(rules::Args),
    Schema(schema::Args),
    Completions(completions::Args),
    Man(man::Args),
    UninstallHook(uninstall_hook::Args),
}

impl Cli {
    pub fn from_arguments() -> Self {
        Self::try_parse()
            .inspect_err(hook::exit_quietly_for_agent)
            .unwrap_or_else(|error| error.exit())
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Exec(args) => return Ok(exec::run(args)),
            Command::Attach(args) => return attach::run(args),
            Command::Status(args) => return status::run(args),
            Command::Doctor(args) => return doctor::run(args),
            Command::Run(args) => run::run(args)?,
            Command::Enable(args) => enable::enable(args)?,
            Command::Disable(args) => enable::disable(args)?,
            Command::Hook(args) => hook::run(args)?,
            Command::Ps(args) => ps::run(args)?,
            Command::Events(args) => events::run(args)?,
            Command::Pause(args) => pause::pause(args)?,
            Command::Resume(args) => pause::resume(args)?,
            Command::Unload(args) => unload::run(args)?,
            Command::Check(args) => check::run(args)?,
            Command::Explain(args) => explain::run(args)?,
            Command::Report(args) => report::run(args)?,
            Command::Rules(args) => rules::run(args)?,
            Command::Schema(args) => schema::run(args)?,
            Command::Completions(args) => completions::run(args, Self::command())?,
            Command::Man(args) => man::run(args, Self::command())?,
            Command::UninstallHook(args) => uninstall_hook::run(args)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
