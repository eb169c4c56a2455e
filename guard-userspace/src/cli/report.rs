//! `readguard report`: sums up event logs, or suggests a policy from them.

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
    time::Duration,
};

use guard_events::{
    history::History,
    report,
    report::{SuggestOptions, Suggestion, Summary},
};
use guard_linux::user::SudoUser;
use guard_policy::{model::Policy, tables};

use super::flags::{self, Format};
use crate::user_scope;

/// Sum up event logs, or suggest a policy under which the recorded work would pass
///
/// Reads JSON lines, as `--events FILE` and `--output json` write them. Other
/// lines, and the prefixes that `kubectl logs` adds, are skipped.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  readguard report --since 7d
  readguard report events.jsonl*
  kubectl logs -n readguard -l app.kubernetes.io/component=guard --tail=-1 | readguard report -
  readguard report --suggest --policy agents.yaml events.jsonl > agents.new.yaml")]
pub struct Args {
    /// An event log, or - for stdin [default: your history, by directory]
    #[arg(value_name = "FILE")]
    logs: Vec<PathBuf>,

    /// Only the events that are no older than this, such as 7d
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    since: Option<Duration>,

    /// Print the narrowest policy that lets the recorded work pass
    #[arg(long)]
    suggest: bool,

    /// The policies to amend, as a file or a directory; may repeat [default: for your history, your own; or else the built-in one]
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
    let is_history = args.logs.is_empty();
    let policies = match is_history && args.suggest {
        true => user_scope::load(&args.policy)?.policies,
        false => guard_resolve::load(&args.policy)?.policies,
    };
    let mut summary = Summary::default();
    summary.earliest = args.since.map(flags::timestamp_ago);
    summary.is_by_directory = is_history && !args.suggest;
    let logs = match is_history {
        true => History::of(SudoUser::from_env()?.as_ref()).map_or_else(Vec::new, |it| it.files()),
        false => args.logs.clone(),
    };
    for log in &logs {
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
        has_given_policies: !policies.iter().all(|it| it.place.is_built_in()),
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
