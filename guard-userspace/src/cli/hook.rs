//! `readguard hook`: tells an agent's model what was refused.

use std::{
    env,
    io::{self, IsTerminal, Write},
    process,
};

use guard_agents::{Agent, SettingsScope};

use super::flags::StateDirArg;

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
}

#[derive(clap::Args)]
struct SettingsFlags {
    /// The agents [default: those that are installed]
    #[arg(value_enum, value_name = "AGENT")]
    agents: Vec<Agent>,

    /// Edit the settings in /etc, for every user
    #[arg(long)]
    system: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let print = |line: String| drop(writeln!(io::stdout(), "{}", guard_text::printable(&line)));
    match args.command {
        Some(HookCommand::Install { flags, state_dir }) => {
            SettingsScope::enter(flags.system, |it| {
                it.install(&flags.agents, &state_dir.path, print)
            })?;
            print("The hook only explains. To guard an agent, start it anew: `readguard exec -- AGENT`.".into());
        }
        Some(HookCommand::Uninstall(flags)) => {
            SettingsScope::enter(flags.system, |it| it.uninstall(&flags.agents, print))?
        }
        None if io::stdin().is_terminal() => {
            writeln!(
                io::stderr(),
                "An agent runs this. `readguard hook install` sets that up."
            )?;
        }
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
