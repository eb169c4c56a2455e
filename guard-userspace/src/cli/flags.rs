//! The flags that several commands share.

use std::{
    path::PathBuf,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use clap::ValueEnum;
use guard_agents::Agent;
use guard_control::{protocol::TagRequest, state_dir};
use guard_events::render::{self, Render};

use crate::exec::RunOptions;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl Format {
    pub fn renderer(self) -> Render {
        match self {
            Self::Text => render::sentence,
            Self::Json => render::json,
        }
    }
}

#[derive(clap::Args)]
pub struct StateDirArg {
    /// The directory with the guard's control socket
    #[arg(long = "state-dir", value_name = "DIR", env = "READGUARD_STATE_DIR", default_value = state_dir::DEFAULT)]
    pub path: PathBuf,
}

#[derive(clap::Args)]
pub struct SettingsFlags {
    /// The agents [default: those that are installed]
    #[arg(value_enum, value_name = "AGENT")]
    pub agents: Vec<Agent>,

    /// Edit the settings in /etc, for every user
    #[arg(long)]
    pub system: bool,
}

#[derive(clap::Args)]
pub struct BpffsArg {
    /// If /sys/fs/bpf has no BPF filesystem, use the host's or mount one there, also from a container
    #[arg(long, env = "READGUARD_MOUNT_BPFFS", value_parser = clap::builder::BoolishValueParser::new())]
    mount_bpffs: bool,
}

impl BpffsArg {
    /// A failure is only a warning here. A guard that needs the mount fails later, in a way that
    /// `--stay-up` can report.
    pub fn mount(&self) {
        if self.mount_bpffs
            && let Err(error) = guard_bpf::bpffs::mount_if_missing()
        {
            tracing::warn!("cannot mount a BPF filesystem: {error:#}");
        }
    }
}

#[derive(clap::Args)]
pub struct RunFlags {
    /// A policy file or a directory of them, applied to this run alone; repeats
    #[arg(long = "policy", value_name = "PATH")]
    policies: Vec<PathBuf>,

    /// The tag that the run's processes carry
    #[arg(long, default_value = "agent")]
    tag: String,

    /// Report what this tag's policies would refuse, and refuse nothing for it
    #[arg(long)]
    audit: bool,

    /// Append events to this file as JSON lines, instead of writing them to stderr
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,

    /// A name for this run, copied into its events as `task`
    #[arg(long, value_name = "ID")]
    task: Option<String>,
}

impl From<RunFlags> for RunOptions {
    fn from(args: RunFlags) -> Self {
        Self {
            policy_paths: args.policies,
            tag_request: TagRequest {
                wants_process_rules: false,
                tag: args.tag,
                audit: args.audit,
                task: args.task,
            },
            events: args.events,
            started_by: None,
            settings: None,
        }
    }
}

/// Parses a duration. A bare number means seconds, as it does to timeout(1).
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok();
    (seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()))
        .or(humantime::parse_duration(text).ok())
        .ok_or("give a duration such as 90s, 10m, 1h30m or 7d")
}

/// The time that long ago, as events write it. Such times sort as text.
pub fn timestamp_ago(age: Duration) -> String {
    guard_events::model::timestamp(SystemTime::now().checked_sub(age).unwrap_or(UNIX_EPOCH))
}
