//! `readguard hook attach`: an agent runs it as it starts, and it attaches a watcher to that agent.

use std::{
    env,
    io::{self, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use crate::{Agent, HookOrigin, SettingsScope, caller, hook::read_input, protocol::HookInput};

/// Ends before the hook's own deadline, so that there is time to say so.
const ATTACH_TIMEOUT: Duration = Duration::from_millis(2500);

/// It prints only what the person should know, and never fails.
pub fn run_start_hook(agent: Agent, origin: Option<HookOrigin>, state_dir: &Path) {
    read_input();
    let message = attach(agent, origin, state_dir)
        .unwrap_or_else(|cause| format!("this session is NOT guarded: {cause}"));
    if !message.is_empty() {
        let reply =
            HookInput::at_start_of(agent).reply(None, Some(&format!("readguard: {message}")));
        let _ = writeln!(io::stdout(), "{reply}");
    }
}

/// A running agent may keep its hooks after `disable`, and must not start a watcher again.
fn enabling_settings(agent: Agent, origin: HookOrigin) -> Result<PathBuf, String> {
    let find =
        |scope: &SettingsScope| Ok((!scope.is_disabled(agent)).then(|| scope.settings_path(agent)));
    let found =
        SettingsScope::enter(origin == HookOrigin::System, find).map_err(|it| it.to_string())?;
    found.ok_or("it has been disabled".into())
}

/// Returns the warnings of `attach`. It is another process, since this one has threads.
fn attach(agent: Agent, origin: Option<HookOrigin>, state_dir: &Path) -> Result<String, String> {
    let settings = origin.map(|it| enabling_settings(agent, it)).transpose()?;
    let pid = caller::pid().ok_or("the process that waits for this hook cannot be found")?;
    let mut attach = Command::new(env::current_exe().map_err(|error| error.to_string())?);
    (attach.args(["attach", "--started-by", agent.program(), "--state-dir"]))
        .arg(state_dir)
        .args(settings.iter().flat_map(|it| [Path::new("--settings"), it]))
        .arg(pid.to_string())
        .env_remove("CLICOLOR_FORCE")
        .process_group(0)
        .stdin(Stdio::null());
    let (sender, outcome) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || sender.send(attach.output()));
    let Ok(outcome) = outcome.recv_timeout(ATTACH_TIMEOUT) else {
        return Ok(
            "it is slow to start; `readguard ps` shows whether this session is guarded".into(),
        );
    };
    let output = outcome.map_err(|error| error.to_string())?;
    let message = guard_text::decode(&output.stderr).trim().to_owned();
    match output.status.success() {
        true => Ok(message),
        false => Err(message),
    }
}
