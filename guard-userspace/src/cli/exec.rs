//! `readguard exec`: runs one command, guarded.

use std::{ffi::OsString, process::ExitCode, time::Duration};

use super::flags::{self, RunFlags, StateDirArg};
use crate::{
    choose::EngineChoice,
    exec::{self, ExecOptions},
    hand_off, logging,
};

/// Run one command, guarded from its first instruction
///
/// Without --policy it asks the running guard, if there is one. Otherwise it loads
/// eBPF programs of its own if it may, or else watches the command, which needs no
/// privilege. A rule that must hold from the first byte gets seccomp instead. Under sudo the command runs as the user who called sudo.
#[derive(clap::Args)]
#[command(after_help = "\
It ends as the command does, with the same status or of the same signal. Otherwise it
exits 124 after a timeout; 125 when the guard failed and the command never ran; and 126
or 127 when the command cannot be run or found.

Examples:
  readguard exec -- cat /proc/self/pagemap >/dev/null
  readguard exec --timeout 10m --task t-17 -- python3 agent.py
  readguard exec --policy agents.yaml --audit --events audit.jsonl -- make")]
pub struct Args {
    #[command(flatten)]
    run: RunFlags,

    /// What does the guarding
    #[arg(long, value_enum, env = "READGUARD_ENGINE", default_value_t)]
    engine: EngineChoice,

    /// Stop the command and all its descendants after this long, such as 90s or 10m; 0s is no limit
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    timeout: Option<Duration>,

    /// After a timeout, how long to wait between TERM and KILL
    #[arg(long, value_name = "DURATION", value_parser = flags::duration, default_value = "5s")]
    kill_after: Duration,

    #[command(flatten)]
    state_dir: StateDirArg,

    /// The program to run
    #[arg(value_name = "CMD")]
    program: OsString,

    /// Its arguments
    #[arg(
        value_name = "ARG",
        trailing_var_arg = true,
        allow_hyphen_values = true
    )]
    arguments: Vec<OsString>,
}

pub fn run(args: Args) -> ExitCode {
    logging::for_command();
    let options = ExecOptions {
        engine: args.engine,
        run: args.run.into(),
        timeout: args.timeout.filter(|timeout| !timeout.is_zero()),
        kill_after: args.kill_after,
        state_dir: args.state_dir.path,
        program: args.program,
        arguments: args.arguments,
    };
    let words = [&options.program].into_iter().chain(&options.arguments);
    hand_off::warn(
        &Vec::from_iter(words.map(|it| it.to_string_lossy().into())),
        options.run.has_own_flags() || options.run.tag_request.audit,
        &options.state_dir,
    );
    let status = exec::run(&options).unwrap_or_else(|error| {
        logging::report(&error);
        exec::GUARD_FAILED
    });
    status.into()
}
