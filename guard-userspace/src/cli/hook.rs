//! `readguard hook`: tells an agent's model what was refused.

use std::{
    env,
    io::{self, IsTerminal, Write},
    process,
    time::{Duration, UNIX_EPOCH},
};

use guard_agents::{Agent, HookOrigin, SettingsScope};

use super::{
    enable::print,
    flags::{SettingsFlags, StateDirArg},
};

/// The end of the year 9999, past which a time cannot be written.
const LATEST_MILLIS: u64 = 253_402_300_799_000;

/// Tell a coding agent which of its reads were refused, and why
///
/// An agent runs this after each tool call, once `readguard hook install` has set that up.
/// It reads the agent's message on stdin, and answers with the refusals that the caller's
/// run has not yet heard of. With nothing to say, or on any error, it prints nothing and exits 0.
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "\
Examples:
  readguard hook install
  sudo readguard hook install --system codex
  echo '{\"hook_event_name\":\"PostToolUse\"}' | readguard hook"
)]
pub struct Args {
    #[command(subcommand)]
    command: Option<HookCommand>,

    #[command(flatten)]
    state_dir: StateDirArg,
}

#[derive(clap::Subcommand)]
enum HookCommand {
    /// Add the hook to agents' settings, and leave the rest of them as it is
    Install {
        #[command(flatten)]
        flags: SettingsFlags,

        #[command(flatten)]
        state_dir: StateDirArg,
    },
    /// Remove the hook from agents' settings
    Uninstall(SettingsFlags),
    /// The start-up hook that `enable` installs: it guards the agent that runs it
    Attach {
        #[arg(value_enum)]
        agent: Agent,

        /// Do so only while the hook is still in these settings
        #[arg(long, value_enum)]
        from: Option<HookOrigin>,

        #[command(flatten)]
        state_dir: StateDirArg,
    },
    /// For the Python package: print the refusals between two times, in milliseconds since 1970
    #[command(hide = true)]
    Refusals {
        from: u64,
        until: u64,

        #[command(flatten)]
        state_dir: StateDirArg,
    },
}

pub fn run(args: Args) -> anyhow::Result<()> {
    match args.command {
        Some(HookCommand::Install { flags, state_dir }) => {
            SettingsScope::enter(flags.system, |it| {
                it.install(&flags.agents, &state_dir.path, print)
            })?;
            print("The hook only explains. To guard an agent, run `readguard enable`, or start it anew: `readguard exec -- AGENT`.".into());
        }
        Some(HookCommand::Uninstall(flags)) => {
            SettingsScope::enter(flags.system, |it| it.uninstall(&flags.agents, print))?
        }
        Some(HookCommand::Refusals {
            from,
            until,
            state_dir,
        }) => {
            let time = |millis| UNIX_EPOCH + Duration::from_millis(LATEST_MILLIS.min(millis));
            guard_agents::print_refusals(&(time(from)..time(until)), &state_dir.path);
        }
        _ if io::stdin().is_terminal() => {
            writeln!(
                io::stderr(),
                "An agent runs this. `readguard enable` sets that up."
            )?;
        }
        Some(HookCommand::Attach {
            agent,
            from,
            state_dir,
        }) => guard_agents::run_start_hook(agent, from, &state_dir.path),
        None => guard_agents::run_hook(&args.state_dir.path),
    }
    Ok(())
}

/// Exits with status 0 if an agent has called the hook with bad arguments. The agent would take the
/// status of a usage error for an objection to its tool call.
pub fn exit_quietly_for_agent(error: &clap::Error) {
    let words: Vec<_> = env::args_os().skip(1).collect();
    let is_setup = words.iter().any(|it| it == "install" || it == "uninstall");
    let is_hook = words.first().is_some_and(|word| word == "hook") && !is_setup;
    if is_hook && error.use_stderr() && !io::stdin().is_terminal() {
        guard_agents::read_input();
        process::exit(0);
    }
}
