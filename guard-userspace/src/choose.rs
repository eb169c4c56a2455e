//! Picks the engine for one `exec`.

use std::{
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use anyhow::{Result, anyhow, bail};
use guard_bpf::{pins::Pins, standalone::Standalone, switch};
use guard_control::{client::Client, protocol::TagRequest, runs::EngineName, state_dir};
use guard_engine::{Engine, Scope, remote::Remote};
use guard_error::{Blame, Failure};
use guard_harm::Hierarchy;
use guard_linux::{process, signal, thread::Thread, user::User};
use guard_policy::model::Policy;
use guard_rootless::{seccomp, watch, watch::Root};

/// Where the packaged service keeps its policies.
const INSTALLED_POLICIES: &str = "/etc/readguard/policies";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Choice {
    /// bpf where it can be had; or else watch, unless a rule needs seccomp
    #[default]
    // An empty variable is as good as none.
    #[value(alias = "")]
    Auto,
    /// The running guard, or else eBPF programs of its own, which need root
    Bpf,
    /// A watcher that stops an accident some milliseconds after it begins; needs no privilege
    Watch,
    /// A supervisor that keeps every limit to the byte, and slows opens down; needs no privilege
    Seccomp,
}

impl Choice {
    pub fn may_be_ebpf(self) -> bool {
        matches!(self, Self::Auto | Self::Bpf)
    }
}

pub struct Wanted {
    pub choice: Choice,
    pub tagging: TagRequest,
    pub state_dir: PathBuf,
    /// From `--policy`.
    pub scope: Option<Scope>,
    /// Whom the command will run as, under sudo.
    pub user: Option<User>,
}

/// The engine that a run has got.
pub struct Chosen {
    pub engine: Box<dyn Engine>,
    pub name: EngineName,
    pub run: u64,
    /// The running guard keeps its own.
    pub policies: Vec<Policy>,
}

/// Returns once an engine has proven itself. The calling thread must be the one that starts `command`.
/// `inherit` gives the policies of an outer run that a stand-alone engine must enforce too.
pub fn guard_this_thread(
    wanted: Wanted,
    inherit: impl FnOnce() -> Vec<Policy>,
    command: &mut Command,
) -> Result<Chosen> {
    let Wanted {
        choice,
        tagging,
        state_dir,
        scope,
        user,
    } = wanted;
    let (is_built_in, may_use_ebpf) = (scope.is_none(), choice.may_be_ebpf());
    if is_built_in
        && may_use_ebpf
        && let Some(client) = Client::try_connect(&state_dir)?
    {
        let (engine, run) = Remote::guard_this_thread(client, &tagging, &state_dir)?;
        tracing::info!("using the running guard");
        return Ok(Chosen {
            engine: Box::new(engine),
            name: EngineName::Guard,
            run,
            policies: Vec::new(),
        });
    }
    let own = scope.map_or_else(|| Scope::built_in(&tagging.tag, tagging.audit), Ok)?;
    let late = match choice {
        Choice::Auto | Choice::Watch => late_rules(&own, user.as_ref())?,
        Choice::Bpf | Choice::Seccomp => Vec::new(),
    };
    let (scope, run) = (own.within(inherit())?, process::random()?);
    let policies = scope.policies();
    let mut obstacle = None;
    if may_use_ebpf {
        match Standalone::guard_this_thread(&scope, run) {
            Ok(engine) => {
                if is_built_in && switch::activity(&state_dir).is_some() {
                    warn_of_missing_guard();
                }
                tracing::info!("using eBPF programs of its own");
                let (engine, name) = (Box::new(engine), EngineName::Bpf);
                return Ok(Chosen {
                    engine,
                    name,
                    run,
                    policies,
                });
            }
            Err(error) => match Failure::from_error(&error) {
                failure if choice == Choice::Auto && failure.blame() == Blame::Host => {
                    obstacle = Some(failure.cause)
                }
                _ => return Err(error),
            },
        }
    }
    let (engine, name, reason) =
        without_ebpf(choice, &late, scope, run, command).map_err(|error| {
            let mut failure = Failure::from_error(&error);
            failure.cause.extend(
                obstacle
                    .iter()
                    .map(|it| format!("; eBPF cannot be used either: {it}")),
            );
            failure
        })?;
    let obstacle = obstacle.map(|it| format!("; eBPF cannot be used: {it}"));
    tracing::info!(
        "using the {name} engine, since {reason}{}",
        guard_text::printable(&obstacle.unwrap_or_default())
    );
    if is_built_in && may_use_ebpf && is_guard_expected(&state_dir) {
        warn_of_missing_guard();
    }
    Ok(Chosen {
        engine,
        name,
        run,
        policies,
    })
}

fn warn_of_missing_guard() {
    tracing::warn!(
        "this host's guard is not running or cannot be reached, so this command gets the built-in policy and not that guard's"
    );
}

fn warn_of_hidden_limits() {
    if let Err(error) = Hierarchy::default().bounds(Thread(std::process::id())) {
        tracing::warn!(
            "a limit on this cgroup's memory cannot be seen, so a stream may not be stopped before it: {error}; mount /sys/fs/cgroup"
        );
    }
}

/// Also returns the reason for the choice.
fn without_ebpf(
    choice: Choice,
    late: &[String],
    scope: Scope,
    run: u64,
    command: &mut Command,
) -> Result<(Box<dyn Engine>, EngineName, String)> {
    warn_of_hidden_limits();
    let named = "it was asked for".to_owned();
    let reason = match (choice, late) {
        (Choice::Watch, _) => {
            warn_of(late);
            return Ok((
                watch::start(scope, run, Root::Descendants)?,
                EngineName::Watch,
                named,
            ));
        }
        (Choice::Seccomp, _) => named,
        (_, [rule, ..]) => format!("{rule} must hold from the first byte"),
        _ if seccomp::is_supervised() => "the run around this one uses it".to_owned(),
        _ => match watch::start(scope.clone(), run, Root::Descendants) {
            Ok(engine) => {
                return Ok((
                    engine,
                    EngineName::Watch,
                    "no rule needs to hold from the first byte".into(),
                ));
            }
            Err(error) => Failure::from_error(&error).cause,
        },
    };
    let engine = seccomp::guard_this_thread(scope, run, command).map_err(|error| {
        let mut failure = Failure::from_error(&error);
        if choice == Choice::Auto && !failure.cause.contains(&reason) {
            failure.cause += &format!("; the seccomp engine is needed, since {reason}");
        }
        if !late.is_empty() {
            failure.cure += "; or give `--engine watch`, which enforces that rule late";
        }
        failure
    })?;
    Ok((engine, EngineName::Seccomp, reason))
}

/// The watch engine, whatever the policies need.
pub fn watch_late(scope: Scope, root: Root, user: Option<&User>) -> Result<Chosen> {
    warn_of(&late_rules(&scope, user)?);
    warn_of_hidden_limits();
    let (run, policies) = (process::random()?, scope.policies());
    Ok(Chosen {
        engine: watch::start(scope, run, root)?,
        name: EngineName::Watch,
        run,
        policies,
    })
}

fn late_rules(scope: &Scope, user: Option<&User>) -> Result<Vec<String>> {
    let find = || Ok(watch::late_rules(&scope.policies()));
    user.map_or_else(find, |user| user.act(find))
}

fn warn_of(late: &[String]) {
    if !late.is_empty() {
        tracing::warn!(
            "the watch engine can enforce these only late, so a short read gets past them: {}",
            late.join(", ")
        );
    }
}

/// Proves the engine that `exec` would take in place of eBPF, starts nothing, and says why it is that one.
pub fn try_without_ebpf(choice: Choice, scope: Scope) -> Result<(EngineName, String)> {
    if choice == Choice::Bpf {
        bail!(Failure::new(
            "host.no-privilege",
            "only the eBPF engine is asked for, and it cannot be used",
            "name another with `--engine` or READGUARD_ENGINE"
        ));
    }
    let trial = move || {
        signal::block_all()?;
        let late = late_rules(&scope, User::behind_sudo()?.as_ref())?;
        let (_, name, reason) = without_ebpf(
            choice,
            &late,
            scope,
            process::random()?,
            &mut Command::new(""),
        )?;
        Ok((name, reason))
    };
    thread::Builder::new()
        .spawn(trial)?
        .join()
        .map_err(|_| anyhow!("the trial crashed"))?
}

/// Only root can see the pins, but anyone can see that a guard has run here, or is installed.
pub fn is_guard_expected(state_dir: &Path) -> bool {
    Pins::of(state_dir).exist()
        || state_dir::has_been_used(state_dir)
        || state_dir == Path::new(state_dir::DEFAULT) && Path::new(INSTALLED_POLICIES).exists()
}
