//! `readguard doctor`: can this host enforce?

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::ValueEnum;
use guard_agents::setup::{Hook, HookStatus, Owner};
use guard_bpf::{Guard, Settings, host::lsm_inactive};
use guard_control::{client::Client, runs::EngineName, status::Mechanism};
use guard_engine::Scope;
use guard_error::Failure;
use guard_linux::host;
use guard_policy::{tables, tables::Options};
use serde::Serialize;

use super::{Format, StateDirArg};
use crate::{choose::Choice, logging};

/// Find out whether this host can enforce, and if not, why
///
/// It loads the hooks, has a probe of its own refused, and unloads them. No other
/// process is affected. It also says which engine `exec` would use for this user,
/// and whether each installed agent has the hook.
#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 if this host can enforce, and 3 if not. Without root, or with --engine
watch or seccomp, it is 0 if `exec` works.

Examples:
  readguard doctor --policy agents.yaml
  sudo readguard doctor
  sudo readguard doctor --output json | jq .mechanism")]
pub struct Args {
    /// With watch or seccomp, try only that engine, and load no eBPF
    #[arg(long, value_enum)]
    engine: Option<Choice>,

    /// Say which engine `exec` would use for this policy file or directory; repeats
    #[arg(long = "policy", value_name = "PATH")]
    policies: Vec<PathBuf>,

    /// The tag that it would be given
    #[arg(long, default_value = "agent")]
    tag: String,

    /// Also require what `run --kubernetes` and `run --docker` need
    #[arg(long)]
    containers: bool,

    /// The form of the answer
    #[arg(long, value_enum, default_value_t)]
    output: Format,

    #[command(flatten)]
    state_dir: StateDirArg,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Diagnosis {
    can_enforce: bool,
    kernel: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    mechanism: Option<Mechanism>,
    exec_engine: Option<EngineName>,
    /// Why it is that one, if it is no eBPF engine.
    #[serde(skip_serializing_if = "Option::is_none")]
    exec_engine_reason: Option<String>,
    agents: Vec<HookStatus>,
    findings: Vec<Remark>,
    #[serde(skip_serializing_if = "Option::is_none")]
    advice: Option<&'static str>,
}

#[derive(Serialize)]
struct Remark {
    severity: &'static str,
    #[serde(flatten)]
    failure: Failure,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    logging::for_command();
    let diagnosis = diagnose(&args)?;
    let is_about_exec =
        !args.engine.unwrap_or_default().may_be_ebpf() || !rustix::process::geteuid().is_root();
    let mut out = io::stdout().lock();
    let _ = match args.output {
        Format::Json => writeln!(out, "{}", guard_text::json(&diagnosis)),
        Format::Text => describe(&diagnosis, &mut out),
    };
    Ok(
        if diagnosis.can_enforce || is_about_exec && diagnosis.exec_engine.is_some() {
            ExitCode::SUCCESS
        } else {
            guard_error::CANNOT_ENFORCE.into()
        },
    )
}

fn diagnose(args: &Args) -> anyhow::Result<Diagnosis> {
    let scope = Scope::new(
        guard_resolve::load(&args.policies)?.policies,
        &args.tag,
        false,
    )?;
    let inherited = || Choice::from_str(&std::env::var("READGUARD_ENGINE").ok()?, false).ok();
    let choice = args.engine.or_else(inherited).unwrap_or_default();
    // Nothing can take the default policy's tag here, but its caps bring in every hook that `baseline` needs.
    let compiled = tables::compile(
        &guard_policy::builtin::DEFAULT.parse()?.policies,
        &Options::default(),
    )?;
    let start = || {
        if args.containers {
            host::check_cgroup_v2()?;
        }
        Guard::start(Settings::default(), &compiled).map(|guard| guard.mechanism())
    };
    let started = args
        .engine
        .unwrap_or_default()
        .may_be_ebpf()
        .then(start)
        .transpose();
    let mechanism = started.as_ref().ok().copied().flatten();
    let errors = started.err().map(|error| Remark {
        severity: "error",
        failure: Failure::from_error(&error),
    });
    let fallback = (mechanism == Some(Mechanism::FmodRet)).then(lsm_inactive);
    let has_guard = (choice.may_be_ebpf() && args.policies.is_empty())
        .then(|| Client::can_connect(&args.state_dir.path));
    let exec_engine = match has_guard.unwrap_or(Ok(false)) {
        Ok(true) => Ok((EngineName::Guard, None)),
        Ok(false) if mechanism.is_some() && choice.may_be_ebpf() => Ok((EngineName::Bpf, None)),
        Ok(false) => crate::choose::try_without_ebpf(choice, scope)
            .map(|(name, reason)| (name, Some(reason))),
        Err(error) => Err(error),
    };
    let no_exec = exec_engine.as_ref().err().map(Failure::from_error);
    let no_containers = host::check_cgroup_v2().err().filter(|_| !args.containers);
    let warnings = [fallback, no_containers, no_exec].into_iter().flatten();
    Ok(Diagnosis {
        can_enforce: mechanism.is_some(),
        kernel: host::release(),
        mechanism,
        exec_engine: exec_engine.as_ref().ok().map(|it| it.0),
        exec_engine_reason: exec_engine.ok().and_then(|it| it.1),
        agents: Owner::act(false, |owner| Ok(owner.survey())).unwrap_or_default(),
        findings: errors
            .into_iter()
            .chain(warnings.map(|failure| Remark {
                severity: "warning",
                failure,
            }))
            .collect(),
        advice: mechanism.is_none().then_some(host::ADVICE),
    })
}

fn describe(diagnosis: &Diagnosis, out: &mut impl Write) -> io::Result<()> {
    let kernel = guard_text::printable(&diagnosis.kernel);
    let is_unprivileged = |it: &Remark| it.failure == host::no_privilege();
    let was_tried = diagnosis.findings.iter().any(|it| it.severity == "error");
    match diagnosis.mechanism {
        Some(mechanism) => writeln!(
            out,
            "Linux {kernel} can enforce: a denial and a cap were proven through {mechanism}."
        )?,
        None if !was_tried => {}
        None if diagnosis.findings.iter().any(is_unprivileged) => writeln!(
            out,
            "Without privilege, there is no telling whether Linux {kernel} can enforce with eBPF."
        )?,
        None => writeln!(out, "The guard cannot enforce here, on Linux {kernel}.")?,
    }
    writeln!(
        out,
        "`readguard exec` {}.",
        match (diagnosis.exec_engine, &diagnosis.exec_engine_reason) {
            (Some(EngineName::Guard), _) => "would use the running guard".to_owned(),
            (Some(name), Some(reason)) => format!(
                "works here: a refusal was proven. It would use the {name} engine, since {}",
                guard_text::printable(reason)
            ),
            (Some(_), None) => "would load eBPF programs of its own".to_owned(),
            (None, _) => "has no engine that works here".to_owned(),
        }
    )?;
    for status in &diagnosis.agents {
        writeln!(out, "{}", guard_text::printable(&agent_line(status)))?;
    }
    let matters = |it: &&Remark| !is_unprivileged(it) || diagnosis.exec_engine.is_none();
    for Remark { severity, failure } in diagnosis.findings.iter().filter(matters) {
        writeln!(
            out,
            "\n{severity}[{}]: {}\nhelp: {}",
            failure.code,
            guard_text::printable(&failure.cause),
            failure.cure
        )?;
    }
    diagnosis
        .advice
        .filter(|_| diagnosis.exec_engine.is_none())
        .map_or(Ok(()), |advice| writeln!(out, "\nnote: {advice}"))
}

fn agent_line(status: &HookStatus) -> String {
    let state = match status.hook {
        Hook::Installed => "has the hook",
        Hook::Missing => "has no hook, so its model is not told of refusals",
        Hook::Broken => "cannot use the hook",
    };
    let mut line = format!("{} {state}", status.agent.program());
    line.extend(status.file.iter().map(|file| format!(", in {file}")));
    line.extend(status.note.iter().map(|note| format!("; {note}")));
    line + "."
}
