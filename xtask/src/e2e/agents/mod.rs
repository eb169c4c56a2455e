//! `e2e agents`: real coding agents, a mock model, and no network but loopback.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{
    arch::Arch,
    cache, dist,
    guest::{Guest, GuestCommand, GuestKernel},
    host, incident,
    process::CommandExt,
    python, workspace,
};

/// The scenarios of `scenario.py`.
pub const NAMES: &str = "claude claude-system claude-exec claude-bg claude-plugin \
    codex codex-system codex-exec codex-server gemini gemini-system gemini-exec \
    copilot copilot-system copilot-exec opencode opencode-system opencode-server deepagents wheel npm";
const PACKAGES: &[&str] = &[
    "@anthropic-ai/claude-code@2.1.358",
    "@openai/codex@0.177.3",
    "@google/gemini-cli@0.72.0",
    "@github/copilot@1.0.102",
    "opencode-ai@1.19.5",
];
/// Installed apart, since it has an `opencode` too.
const OPENCODE_2: &[&str] = &["@opencode/cli@2.2.5"];
const YAMA: &str = "/proc/sys/kernel/yama/ptrace_scope";
const GUEST_SECONDS: u64 = 3600;

/// Yama at 1 keeps an attached watcher from tracing, as on Ubuntu. A guest stands in for a host
/// that has another setting, unless `on_host` is set.
pub fn run(names: &[String], readguard: &Path, on_host: bool) -> Result<()> {
    host::require("ip", "iproute2")?;
    host::require("pgrep", "procps")?;
    let mut dirs = vec![
        readguard
            .parent()
            .context("the binary has no directory")?
            .to_owned(),
    ];
    if names.iter().any(|name| name != "deepagents") {
        dirs.extend([install(PACKAGES)?, install(OPENCODE_2)?]);
    }
    dirs.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let python = match names.iter().any(|name| name == "deepagents") {
        true => python::venv(incident::PACKAGE)?.join("bin/python"),
        false => host::require("/usr/bin/python3", "python3")?,
    };
    if names.iter().any(|name| name == "wheel" || name == "npm") {
        host::require("pipx", "pipx")?;
        let arch = vec![Arch::native()?];
        dist::Args { arch }.build()?;
    }
    let (scripts, mut failed) = (workspace::root().join("xtask/src/e2e/agents"), Vec::new());
    let on_host = on_host || fs::read_to_string(YAMA).is_ok_and(|it| it.trim() == "1");
    for name in names {
        let job = GuestCommand {
            command: vec![
                scripts.join("isolate.sh").into(),
                python.clone().into(),
                "-B".into(),
                scripts.join("scenario.py").into(),
                name.into(),
            ],
            env: vec![
                ("PACKAGES", dist::dir().into()),
                ("PATH", env::join_paths(&dirs)?),
                (
                    "PYTHONPATH",
                    workspace::root().join("packaging/python").into(),
                ),
            ],
            dir: workspace::root().into(),
        };
        if !passes(&job, on_host)? {
            failed.push(name.as_str());
        }
    }
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}

fn passes(job: &GuestCommand, on_host: bool) -> Result<bool> {
    if on_host {
        let mut command = Command::new("env");
        return Ok(command
            .args(&job.command)
            .envs(job.env.clone())
            .status()?
            .success());
    }
    let guest = Guest {
        timeout: GUEST_SECONDS,
        append: "sysctl.kernel.yama.ptrace_scope=1".into(),
        ..Guest::new(GuestKernel::default())
    };
    Ok(guest.run(job, io::stdout(), io::stderr())? == 0)
}

/// Installs from npm, and returns the directory of the programs.
fn install(packages: &[&str]) -> Result<PathBuf> {
    let versions = packages.iter().filter_map(|it| it.rsplit('@').next());
    let name = Vec::from_iter(["agents"].into_iter().chain(versions)).join("-");
    let prefix = cache::entry(&name, |prefix| {
        Command::new(host::require("npm", "npm")?)
            .args([
                "install",
                "--no-audit",
                "--no-fund",
                "--loglevel=error",
                "--prefix",
            ])
            .arg(prefix)
            .args(packages)
            .run()
    })?;
    Ok(prefix.join("node_modules/.bin"))
}
