//! `readguard report`: sums up event logs, or suggests a policy from them.

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use guard_events::{
    report,
    report::{SuggestOptions, Suggestion, Summary},
};
use guard_policy::{model::Policy, tables};

use super::flags::Format;

/// Sum up event logs, or suggest a policy under which the recorded work would pass
///
/// Reads JSON lines, as `--events FILE` and `--output json` write them. Other
/// lines, and the prefixes that `kubectl logs` adds, are skipped.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  readguard report events.jsonl*
  kubectl logs -n readguard -l app.kubernetes.io/component=guard --tail=-1 | readguard report -
  readguard report --suggest --policy agents.yaml events.jsonl > agents.new.yaml")]
pub struct Args {
    /// An event log, or - for stdin
    #[arg(value_name = "FILE", required = true)]
    logs: Vec<PathBuf>,

    /// Print the narrowest policy that lets the recorded work pass
    #[arg(long)]
    suggest: bool,

    /// The policies to amend, as a file or a directory; may repeat [default: the built-in policy]
    #[arg(long, value_name = "PATH", requires = "suggest")]
    policy: Vec<PathBuf>,

    /// Allow what this rule of a built-in set denied, where the default only makes it quiet; may repeat
    #[arg(value_parser = rule_name, long, value_name = "RULE", requires = "suggest")]
    lift: Vec<String>,

    /// With --suggest, text is YAML with the evidence in comments
    #[arg(long, value_enum, default_value_t)]
    output: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    // A bad policy is reported before a long log is read.
    let policies = guard_resolve::load(&args.policy)?.policies;
    let mut summary = Summary::default();
    for log in &args.logs {
        report::read(log, &mut summary)?;
    }
    let mut out = BufWriter::new(io::stdout().lock());
    match args.output {
        _ if args.suggest => out.write_all(suggest(&summary, &policies, &args)?.as_bytes())?,
        Format::Text => report::write_text(&summary, &mut out)?,
        Format::Json => report::write_json(&summary, &mut out)?,
    }
    out.flush()?;
    Ok(())
}

fn suggest(summary: &Summary, policies: &[Policy], args: &Args) -> anyhow::Result<String> {
    let wishes = SuggestOptions {
        lifts: &args.lift,
        has_given_policies: !args.policy.is_empty(),
    };
    let suggestion = Suggestion::new(summary, policies, &wishes);
    let text = match args.output {
        Format::Text => suggestion.to_yaml()?,
        Format::Json => suggestion.to_json(),
    };
    // New rules can push the policies past a limit. Nothing is printed that `check` would refuse.
    let loaded = guard_policy::parse("<suggestion>", &text)?;
    tables::compile(&loaded.policies, &tables::CompileOptions::default())?;
    for warning in &suggestion.warnings {
        let _ = writeln!(io::stderr(), "{warning}");
    }
    Ok(text)
}

/// Also accepts `POLICY/RULE`, as the report prints it.
fn rule_name(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(text.rsplit('/').next().unwrap_or(text).to_owned())
}
