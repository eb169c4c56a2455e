//! `readguard doctor`: can this host enforce?

use std::{
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use serde::Serialize;

use super::{Format, StateDirArg};
use crate::{
    control::{client::Client, runs::EngineName, status::Mechanism},
    engine,
    engine::bpf::{Guard, Settings, host::lsm_inactive},
    error::{self, Failure},
    hook::setup::{Hook, HookStatus, Owner},
    logging,
    policy::{
        self,
        tables::{self, Options},
    },
    sys::host,
    text,
};

/// Find out whether this host can enforce, and if not, why
///
/// It loads the hooks, has a probe of its own refused, and unloads them. No other
/// process is affected. It also says which engine `exec` would use for this user,
/// and whether each installed agent has the hook.
#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 if this host can enforce, and 3 if not.

Examples:
  sudo readguard doctor
  sudo readguard doctor --output json | jq .mechanism")]
pub struct Args {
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
    let diagnosis = diagnose(&args.state_dir.path)?;
    let mut out = io::stdout().lock();
    let _ = match args.output {
        Format::Json => writeln!(out, "{}", text::json(&diagnosis)),
        Format::Text => describe(&diagnosis, &mut out),
    };
    Ok(if diagnosis.can_enforce {
        ExitCode::SUCCESS
    } else {
        error::CANNOT_ENFORCE.into()
    })
}

fn diagnose(state_dir: &Path) -> anyhow::Result<Diagnosis> {
    // Nothing can take the default policy's tag here, but its caps bring in every hook that `baseline` needs.
    let compiled = tables::compile(&policy::load(&[])?.policies, &Options::default())?;
    let started = Guard::start(Settings::default(), &compiled).map(|guard| guard.mechanism());
    let mechanism = started.as_ref().ok().copied();
    let errors = started.err().map(|error| Remark {
        severity: "error",
        failure: Failure::from_error(&error),
    });
    let fallback = (mechanism == Some(Mechanism::FmodRet)).then(lsm_inactive);
    let exec_engine = match Client::can_connect(state_dir) {
        Ok(true) => Ok(EngineName::Guard),
        Ok(false) if mechanism.is_some() => Ok(EngineName::Bpf),
        Ok(false) => engine::try_seccomp().map(|()| EngineName::Seccomp),
        Err(error) => Err(error),
    };
    let no_exec = exec_engine.as_ref().err().map(Failure::from_error);
    let warnings = [fallback, host::check_cgroup_v2().err(), no_exec]
        .into_iter()
        .flatten();
    Ok(Diagnosis {
        can_enforce: mechanism.is_some(),
        kernel: host::release(),
        mechanism,
        exec_engine: exec_engine.ok(),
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
    let kernel = text::printable(&diagnosis.kernel);
    let is_unprivileged = diagnosis
        .findings
        .iter()
        .any(|finding| finding.failure == host::no_privilege());
    match diagnosis.mechanism {
        Some(mechanism) => writeln!(
            out,
            "Linux {kernel} can enforce: a denial and a cap were proven through {mechanism}."
        )?,
        None if is_unprivileged => writeln!(
            out,
            "Without privilege, there is no telling whether Linux {kernel} can enforce."
        )?,
        None => writeln!(out, "The guard cannot enforce here, on Linux {kernel}.")?,
    }
    writeln!(
        out,
        "`readguard exec` {}.",
        match diagnosis.exec_engine {
            Some(EngineName::Guard) => "would use the running guard",
            Some(EngineName::Bpf) => "would load eBPF programs of its own",
            Some(EngineName::Seccomp) =>
                "works here, with the seccomp engine: a denial and a cap were proven",
            None => "has no engine that works here",
        }
    )?;
    for status in &diagnosis.agents {
        writeln!(out, "{}", text::printable(&agent_line(status)))?;
    }
    for Remark { severity, failure } in &diagnosis.findings {
        writeln!(
            out,
            "\n{severity}[{}]: {}\nhelp: {}",
            failure.code,
            text::printable(&failure.cause),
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
