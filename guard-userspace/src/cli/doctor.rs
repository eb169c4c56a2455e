//! `readguard doctor`: finds out whether this host can enforce, and if not, why.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::ValueEnum;
use guard_agents::{HookState, HookStatus, SettingsScope};
use guard_bpf::{BpfGuard, Settings, host::lsm_inactive};
use guard_control::{client::Client, runs::EngineName, status::Mechanism};
use guard_engine::Scope;
use guard_error::Failure;
use guard_linux::{host, user::SudoUser};
use guard_policy::{tables, tables::CompileOptions};
use serde::Serialize;

use super::flags::{Format, StateDirArg};
use crate::{
    choose::{self, EngineChoice},
    logging,
    user_scope::UserScope,
};

/// Find out whether this host can enforce, and if not, why
///
/// It loads the hooks, has a probe of its own refused, and unloads them. No other
/// process is affected. It also says which engine `exec` would use for this user,
/// and whether each installed agent has the hook.
#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 if this host can enforce, and 3 if not. Without root, or with --engine
watch or seccomp, it is 0 if `exec` works, unless --containers is given.

Examples:
  readguard doctor --policy agents.yaml
  sudo readguard doctor
  sudo readguard doctor --output json | jq .mechanism")]
pub struct Args {
    /// With watch or seccomp, try only that engine, and load no eBPF
    #[arg(long, value_enum)]
    engine: Option<EngineChoice>,

    /// Say which engine `exec` would use for this policy file or directory; repeats
    #[arg(long = "policy", value_name = "PATH")]
    policies: Vec<PathBuf>,

    /// The tag that it would be given
    #[arg(long, default_value = "agent")]
    tag: String,

    /// Also require what `run --kubernetes` and `run --docker` need
    #[arg(long, conflicts_with = "engine")]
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
    /// Why `exec` would use that engine, if it is not eBPF.
    #[serde(skip_serializing_if = "Option::is_none")]
    exec_engine_reason: Option<String>,
    agents: Vec<HookStatus>,
    findings: Vec<DoctorFinding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    advice: Option<&'static str>,
}

#[derive(Serialize)]
struct DoctorFinding {
    severity: &'static str,
    #[serde(flatten)]
    failure: Failure,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    logging::for_command();
    let diagnosis = diagnose(&args)?;
    let may_use_ebpf =
        args.engine.unwrap_or_default().may_be_ebpf() && rustix::process::geteuid().is_root();
    let is_about_exec = !may_use_ebpf && !args.containers;
    let mut out = io::stdout().lock();
    let _ = match args.output {
        Format::Json => writeln!(out, "{}", guard_text::json(&diagnosis)),
        Format::Text => describe(&diagnosis, &mut out),
    };
    if diagnosis.can_enforce || is_about_exec && diagnosis.exec_engine.is_some() {
        return Ok(ExitCode::SUCCESS);
    }
    Ok(guard_error::EXIT_CANNOT_ENFORCE.into())
}

fn diagnose(args: &Args) -> anyhow::Result<Diagnosis> {
    let scope = match &args.policies[..] {
        [] => UserScope::start(&args.tag, false, SudoUser::from_env()?.as_ref())?.0,
        paths => Scope::new(guard_resolve::load(paths)?.policies, &args.tag, false)?,
    };
    let from_env = || EngineChoice::from_str(&std::env::var("READGUARD_ENGINE").ok()?, false).ok();
    let choice = args.engine.or_else(from_env).unwrap_or_default();
    // The default policy is loaded because its caps need every hook that `baseline` does. It
    // affects no process, since none can get its tag from this guard.
    let default = guard_policy::builtin::DEFAULT.parse()?.policies;
    let compiled = tables::compile(&default, &CompileOptions::default())?;
    let start = || {
        if args.containers {
            host::require_cgroup_v2()?;
        }
        BpfGuard::start(Settings::default(), &compiled).map(|guard| guard.mechanism())
    };
    let tries_ebpf = args.engine.unwrap_or_default().may_be_ebpf();
    let started = tries_ebpf.then(start).transpose();
    let mechanism = started.as_ref().ok().copied().flatten();
    let error = started.err().map(|it| ("error", Failure::from_error(&it)));
    let fallback = (mechanism == Some(Mechanism::FmodRet)).then(lsm_inactive);
    let has_guard = (choice.may_be_ebpf() && args.policies.is_empty())
        .then(|| Client::try_connect(&args.state_dir.path).map(|it| it.is_some()));
    let exec_engine = match has_guard.unwrap_or(Ok(false)) {
        Ok(true) => Ok((EngineName::Guard, None)),
        Ok(false) if mechanism.is_some() && choice.may_be_ebpf() => Ok((EngineName::Bpf, None)),
        Ok(false) => {
            choose::try_without_ebpf(choice, scope).map(|(name, reason)| (name, Some(reason)))
        }
        Err(error) => Err(error),
    };
    let no_exec = exec_engine.as_ref().err().map(Failure::from_error);
    let no_containers = host::require_cgroup_v2().err().filter(|_| !args.containers);
    let warnings = [fallback, no_containers, no_exec].into_iter().flatten();
    Ok(Diagnosis {
        can_enforce: mechanism.is_some(),
        kernel: host::kernel_release(),
        mechanism,
        exec_engine: exec_engine.as_ref().ok().map(|it| it.0),
        exec_engine_reason: exec_engine.ok().and_then(|it| it.1),
        agents: SettingsScope::enter(false, |owner| Ok(owner.hook_statuses())).unwrap_or_default(),
        findings: (error.into_iter().chain(warnings.map(|it| ("warning", it))))
            .map(|(severity, failure)| DoctorFinding { severity, failure })
            .collect(),
        advice: mechanism.is_none().then_some(guard_error::host::ADVICE),
    })
}

fn describe(diagnosis: &Diagnosis, out: &mut impl Write) -> io::Result<()> {
    let kernel = guard_text::printable(&diagnosis.kernel);
    let is_unprivileged = |it: &DoctorFinding| it.failure == guard_error::host::no_privilege();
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
    let exec = match (diagnosis.exec_engine, &diagnosis.exec_engine_reason) {
        (Some(EngineName::Guard), _) => "would use the running guard".to_owned(),
        (Some(name), Some(reason)) => format!(
            "works here: a refusal was proven. It would use the {name} engine, since {}",
            guard_text::printable(reason)
        ),
        (Some(_), None) => "would load eBPF programs of its own".to_owned(),
        (None, _) => "has no engine that works here".to_owned(),
    };
    writeln!(out, "`readguard exec` {exec}.")?;
    for status in &diagnosis.agents {
        writeln!(out, "{}", guard_text::printable(&agent_line(status)))?;
    }
    let matters = |it: &&DoctorFinding| !is_unprivileged(it) || diagnosis.exec_engine.is_none();
    for DoctorFinding { severity, failure } in diagnosis.findings.iter().filter(matters) {
        let Failure { code, cause, cure } = failure;
        let cause = guard_text::printable(cause);
        writeln!(out, "\n{severity}[{code}]: {cause}\nhelp: {cure}")?;
    }
    let advice = diagnosis.advice.filter(|_| diagnosis.exec_engine.is_none());
    advice.map_or(Ok(()), |advice| writeln!(out, "\nnote: {advice}"))
}

fn agent_line(status: &HookStatus) -> String {
    let state = match status.hook {
        HookState::Installed if status.enabled => "is enabled",
        HookState::Installed => "has the hook, but does not guard itself",
        HookState::Missing => "has no hook, so its model is not told of refusals",
        HookState::Broken => "cannot use the hook",
    };
    let mut line = format!("{} {state}", status.agent.program());
    line.extend(status.file.iter().map(|file| format!(", in {file}")));
    line.extend(status.note.iter().map(|note| format!("; {note}")));
    line + "."
}
