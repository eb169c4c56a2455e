//! `readguard explain`: says which rule decides a file.

mod exception;
mod explanation;
mod fifo_rule;

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use guard_control::{
    client::Client,
    protocol::{Reply, Request},
    run_socket::KeeperClient,
};
use guard_error::Failure;
use guard_linux::thread::Thread;
use guard_policy::{
    Loaded,
    explain::{Explainer, RuleExplanation},
    pseudo_file::PseudoFile,
};
use guard_resolve::{locate, locate_for};

use self::{explanation::Explanation, fifo_rule::FifoRule};
use super::flags::{Format, StateDirArg};
use crate::{inspect, logging, missing_guard, user_scope};

/// Say which rule decides a file, and why; needs no privilege
///
/// The file is never read. Symlinks, other mounts and device nodes are followed
/// to the file itself; one that this host lacks is judged by its name.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  readguard explain /proc/self/pagemap
  readguard explain --pid 4711 /dev/zero
  readguard explain --policy agents.yaml ./data/link
  readguard explain --output json /dev/watchdog0")]
pub struct Args {
    /// A policy file or a directory of them; may repeat [default: those in force, or else your own, or the built-in one]
    #[arg(long, value_name = "PATH")]
    policy: Vec<PathBuf>,

    /// Answer for this process: as it sees the path, and under the policies that select it
    #[arg(long)]
    pid: Option<u32>,

    #[command(flatten)]
    state_dir: StateDirArg,

    /// How to print the answer
    #[arg(long, value_enum, default_value_t)]
    output: Format,

    /// The path, as a program would open it
    file: PathBuf,
}

#[derive(Default)]
struct Answers {
    /// `None` if no policy selects the process.
    outcomes: Option<Vec<RuleExplanation>>,
    notes: Vec<&'static str>,
    /// The running guard gave some of them.
    is_guard: bool,
}

impl Answers {
    fn add(&mut self, outcomes: Vec<RuleExplanation>) {
        self.outcomes.get_or_insert_default().extend(outcomes);
    }
}

pub fn run(args: Args) -> Result<()> {
    let pid = args.pid.map(inspect::resolve_exec).transpose()?;
    let located = match pid {
        Some(pid) => locate_for(Thread(pid), &args.file)?,
        None => locate(&args.file)?,
    };
    let file = located.file.as_ref().ok();
    let mut process_rules = Vec::new();
    let answers = match file {
        Some(file) if args.policy.is_empty() => in_force(file, pid, &args.state_dir.path)?,
        _ => {
            let loaded = match &args.policy[..] {
                [] => user_scope::load_for_agent()?,
                paths => user_scope::load(paths)?,
            };
            if fs::metadata(&args.file).is_ok_and(|it| it.file_type().is_fifo()) {
                process_rules = FifoRule::all_of(&loaded.policies);
            }
            Answers {
                outcomes: Some(under_policies(&loaded, file)?),
                ..Answers::default()
            }
        }
    };
    let mut explanation = Explanation::new(&args.file, &located, answers.outcomes);
    if !process_rules.is_empty() {
        // That no rule can name the file would only mislead.
        explanation.notes.clear();
    }
    explanation.notes.extend(answers.notes);
    explanation.process_rules = process_rules;
    let mut out = io::stdout().lock();
    match args.output {
        Format::Text => {
            write!(out, "{explanation}")?;
            let path = explanation.path.as_deref();
            if let Some(advice) =
                path.and_then(|it| exception::advice(&explanation.strictest, it, answers.is_guard))
            {
                write!(out, "\n{advice}")?;
            }
        }
        Format::Json => writeln!(out, "{}", guard_text::json(&explanation))?,
    }
    Ok(())
}

fn under_policies(loaded: &Loaded, file: Option<&PseudoFile>) -> Result<Vec<RuleExplanation>> {
    logging::print_diagnostics(&loaded.warnings);
    let explainer = Explainer::new(&loaded.policies)?;
    Ok(file.map_or_else(Vec::new, |file| explainer.explain(file)))
}

/// Asks the running guard, and each stand-alone `exec` around the process, or around this one.
fn in_force(file: &PseudoFile, pid: Option<u32>, state_dir: &Path) -> Result<Answers> {
    let request = Request::Explain {
        file: file.clone(),
        pid,
    };
    let ask = |mut client: Client| match client.ask(&request)? {
        Reply::Outcomes(outcomes) => Ok(outcomes),
        _ => bail!("the guard gave no explanation"),
    };
    let mut answers = Answers::default();
    match Client::try_connect(state_dir).and_then(|guard| guard.map(ask).transpose()) {
        Ok(Some(Some(outcomes))) => {
            answers.add(outcomes);
            answers.is_guard = true;
            answers
                .notes
                .push("this is under the running guard's policies");
        }
        Ok(None) if pid.is_some() && missing_guard::is_expected(state_dir) => answers.notes.push(
            "no guard is running to ask, and one with `--persist` may have left rules in force",
        ),
        Ok(_) => {}
        Err(error) if pid.is_some() => return Err(error),
        Err(_) => answers
            .notes
            .push("a guard is running, but cannot be asked: see `readguard status`"),
    }
    for exec in KeeperClient::guarding(pid.unwrap_or_else(std::process::id).cast_signed()) {
        if let Some(outcomes) = ask(exec.client).map_err(|_| no_explanation())? {
            answers.add(outcomes);
        }
        answers.notes.push(match exec.status.with_exclusions.is_empty() {
            true => "this is under the policies of the `exec` or `attach` that guards the process",
            false => "this is under the policies of the `exec` or `attach` that guards the process, unless their `exclude` spares it",
        });
    }
    answers.notes.dedup();
    if let Some(pid) = pid.filter(|_| answers.outcomes.is_none()) {
        inspect::check_visible(pid)?;
    }
    if answers.outcomes.is_none() && pid.is_none() {
        let loaded = user_scope::load_for_agent()?;
        answers.add(under_policies(&loaded, Some(file))?);
        let is_built_in = loaded.policies.iter().all(|it| it.place.is_built_in());
        answers.notes.push(match is_built_in {
            true => "this is under the built-in policy; give others with --policy",
            false => "this is under your own policies; give others with --policy",
        });
    }
    Ok(answers)
}

fn no_explanation() -> Failure {
    Failure::new(
        "guard.disconnected",
        "the `readguard exec` around that process gave no explanation",
        "ask as the user who started it, or as root",
    )
}
