//! `readguard schema`: prints the policy format for other tools.

use std::io::{self, Write};

/// Print the JSON Schema of a policy, for editors
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  readguard schema > readpolicy.schema.json
  readguard schema --crd | kubectl apply -f -")]
pub struct Args {
    /// Print the Kubernetes CustomResourceDefinition instead
    #[arg(long)]
    crd: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let text = if args.crd {
        serde_yaml::to_string(&guard_policy::crd())?
    } else {
        format!("{:#}\n", guard_policy::schema())
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(())
}
