//! Picks the engine for one `exec`.

use std::{
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use anyhow::{Result, anyhow};

use super::{
    Engine, Scope,
    bpf::{pins::Pins, standalone::Standalone, switch},
    remote::Remote,
    seccomp,
};
use crate::{
    control::{client::Client, protocol::TagRequest, runs::EngineName, state_dir},
    error::{Blame, Failure},
    policy::{self, model::Policy},
    sys::process,
    text,
};

/// Where the packaged service keeps its policies.
const INSTALLED_POLICIES: &str = "/etc/readguard/policies";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Choice {
    /// bpf where it can be had, or else seccomp
    #[default]
    // An empty variable is as good as none.
    #[value(alias = "")]
    Auto,
    /// The running guard, or else eBPF programs of its own, which need root
    Bpf,
    /// A supervisor for this command alone, which needs no privilege
    Seccomp,
}

pub struct Wanted {
    pub choice: Choice,
    pub tagging: TagRequest,
    pub state_dir: PathBuf,
    /// From `--policy`.
    pub scope: Option<Scope>,
}

/// The engine that a run has got.
pub struct Chosen {
    pub engine: Box<dyn Engine>,
    pub name: EngineName,
    /// Those two are for a stand-alone engine. The running guard keeps its own.
    pub run: u64,
    pub policies: Vec<Policy>,
}

/// Returns once an engine has proven itself. The calling thread must be the one that starts `command`.
pub fn guard_this_thread(wanted: Wanted, command: &mut Command) -> Result<Chosen> {
    let Wanted {
        choice,
        tagging,
        state_dir,
        scope,
    } = wanted;
    let is_built_in = scope.is_none();
    if is_built_in
        && choice != Choice::Seccomp
        && let Some(client) = Client::try_connect(&state_dir)?
    {
        return Ok(Chosen {
            engine: Box::new(Remote::guard_this_thread(client, &tagging)?),
            name: EngineName::Guard,
            run: 0,
            policies: Vec::new(),
        });
    }
    let scope = scope.map_or_else(|| built_in(&tagging.tag, tagging.audit), Ok)?;
    let run = process::random()?;
    let policies = scope.compiled.loaded().map(|(_, it)| it.clone()).collect();
    let chosen = |engine, name| Chosen {
        engine,
        name,
        run,
        policies,
    };
    if choice == Choice::Seccomp {
        let engine = seccomp::guard_this_thread(scope, run, command)?;
        return Ok(chosen(engine, EngineName::Seccomp));
    }
    let obstacle = match Standalone::guard_this_thread(&scope, run) {
        Ok(engine) => {
            if is_built_in && switch::activity(&state_dir).is_some() {
                tracing::warn!(
                    "this host's guard is not running or cannot be reached, so this command gets the built-in policy and not that guard's"
                );
            }
            return Ok(chosen(Box::new(engine), EngineName::Bpf));
        }
        Err(error) => match Failure::from_error(&error) {
            failure if choice == Choice::Auto && failure.blame() == Blame::Host => failure.cause,
            _ => return Err(error),
        },
    };
    let engine = seccomp::guard_this_thread(scope, run, command).map_err(|error| {
        let failure = Failure::from_error(&error);
        Failure {
            cause: format!("{}; eBPF cannot be used either: {obstacle}", failure.cause),
            ..failure
        }
    })?;
    let substitute = if is_built_in && is_guard_expected(&state_dir) {
        "; this host's guard is not running, so the built-in policy stands in for its own"
    } else {
        ""
    };
    tracing::warn!(
        "using the seccomp engine, since {}{substitute}",
        text::printable(&obstacle)
    );
    Ok(chosen(engine, EngineName::Seccomp))
}

/// Proves the seccomp engine as `exec` would, and starts nothing.
pub fn try_seccomp() -> Result<()> {
    let trial = || {
        seccomp::guard_this_thread(
            built_in("agent", false)?,
            process::random()?,
            &mut Command::new(""),
        )
        .map(drop)
    };
    thread::Builder::new()
        .spawn(trial)?
        .join()
        .map_err(|_| anyhow!("the trial crashed"))?
}

fn built_in(tag: &str, audit: bool) -> Result<Scope> {
    Ok(Scope::new(policy::load(&[])?.policies, tag, audit)?)
}

/// Only root can see the pins, but anyone can see that a guard has run here, or is installed.
pub fn is_guard_expected(state_dir: &Path) -> bool {
    Pins::of(state_dir).exist()
        || state_dir::has_been_used(state_dir)
        || state_dir == Path::new(state_dir::DEFAULT) && Path::new(INSTALLED_POLICIES).exists()
}
