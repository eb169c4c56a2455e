//! `readguard check`: validates policies.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use guard_policy::tables;

use crate::logging;

/// Validate policies; needs no privilege and no kernel support
///
/// The policies are checked together, as `run` would load them.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  readguard check agents.yaml
  readguard check /etc/readguard/policies
  kubectl get readpolicies -o yaml | readguard check -")]
pub struct Args {
    /// A policy file, a directory of them, or - for stdin
    #[arg(value_name = "PATH", required_unless_present = "policy")]
    paths: Vec<PathBuf>,

    /// The same, spelt as for `run`
    #[arg(long, value_name = "PATH")]
    policy: Vec<PathBuf>,

    /// Fail on warnings too
    #[arg(long)]
    deny_warnings: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let loaded = guard_resolve::check(&[args.paths, args.policy].concat())?;
    tables::compile(&loaded.policies, &tables::CompileOptions::default())?;
    if args.deny_warnings && !loaded.warnings.is_empty() {
        return Err(loaded.warnings.into());
    }
    logging::print_diagnostics(&loaded.warnings);
    let mut out = io::stdout().lock();
    for policy in &loaded.policies {
        let place = policy.place.to_string();
        let place = guard_text::printable(&place);
        let note = match policy.process_rules_in_effect().next() {
            Some(_) => "; its process rules hold only under `exec` and `attach`",
            None => "",
        };
        writeln!(out, "ok: policy `{}` ({place}){note}", policy.name)?;
    }
    Ok(())
}
