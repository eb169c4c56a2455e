//! `readguard rules`: prints the built-in rule sets.

use std::io::{self, Write};

use guard_policy::{
    builtin::{CODING_AGENTS, Embedded, SETS},
    document::{ProcessRuleDocument, RuleDocument},
};
use serde_json::json;

use super::flags::Format;

const PRINTABLE: [&Embedded; 3] = [&SETS[0], &SETS[1], &CODING_AGENTS];

/// Print the built-in rule sets, as policies that you can copy and change
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  readguard rules
  readguard rules baseline > mine.yaml
  readguard rules coding-agents | sudo tee /etc/readguard/policies/coding-agents.yaml
  readguard rules strict --output json")]
pub struct Args {
    /// One set, or the policy that selects coding agents; without it, all the sets
    #[arg(value_parser = PRINTABLE.map(|set| set.name))]
    set: Option<String>,

    /// JSON gives a line for each set, with its included rules spelled out
    #[arg(long, value_enum, default_value_t)]
    output: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let chosen = PRINTABLE.into_iter().filter(|set| match &args.set {
        Some(name) => name == set.name,
        None => set.name != CODING_AGENTS.name,
    });
    let text = match args.output {
        Format::Text => chosen.map(|set| set.text).collect::<Vec<_>>().join("---\n"),
        Format::Json => chosen
            .map(Embedded::rule_set)
            .map(|set| {
                let rules: Vec<_> = set.rules.iter().map(RuleDocument::from).collect();
                let process_rules =
                    Vec::from_iter(set.process_rules.iter().map(ProcessRuleDocument::from));
                let set =
                    json!({ "name": set.name, "rules": rules, "processRules": process_rules });
                format!("{set}\n")
            })
            .collect(),
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(())
}
