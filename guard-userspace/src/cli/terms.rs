//! The flags that `exec` and `attach` share.

use std::path::PathBuf;

use guard_control::protocol::TagRequest;

use crate::exec::Terms;

#[derive(clap::Args)]
pub struct TermsArgs {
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

impl From<TermsArgs> for Terms {
    fn from(args: TermsArgs) -> Self {
        Self {
            policy_paths: args.policies,
            tagging: TagRequest {
                tag: args.tag,
                audit: args.audit,
                task: args.task,
            },
            events: args.events,
        }
    }
}
