//! Picks the engine for one `exec`, and starts it.
//!
//! `auto` takes the first that works of: the running guard, eBPF programs of its own, the watch
//! engine, and seccomp. It skips the watch engine if a rule is **late** there: the rule must hold
//! from the first byte, and a watcher acts only after some milliseconds.

use std::{
    path::PathBuf,
    process::Command,
    sync::mpsc::{self, Receiver},
    thread,
};

use anyhow::{Result, anyhow, bail};
use guard_bpf::{pause, standalone::Standalone};
use guard_control::{client::Client, protocol::TagRequest, runs::EngineName};
use guard_engine::{Engine, Scope, remote::Remote};
use guard_error::{Failure, FailureKind};
use guard_harm::MemoryCgroups;
use guard_linux::{process, signal, thread::Thread, user::SudoUser};
use guard_policy::model::Policy;
use guard_rootless::{
    seccomp, watch,
    watch::{Companion, RunRoot},
};

use crate::{missing_guard, user_scope::UserScope};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum EngineChoice {
    /// bpf if available; otherwise watch, unless a rule needs seccomp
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

impl EngineChoice {
    pub fn may_be_ebpf(self) -> bool {
        matches!(self, Self::Auto | Self::Bpf)
    }
}

pub struct EngineRequest {
    pub choice: EngineChoice,
    pub tag_request: TagRequest,
    pub state_dir: PathBuf,
    /// The policies from `--policy`, if it was given.
    pub scope: Option<Scope>,
    /// The user that the command will run as, under sudo.
    pub user: Option<SudoUser>,
}

/// A started engine, and the id of its run.
pub struct ChosenEngine {
    pub engine: Box<dyn Engine>,
    pub name: EngineName,
    pub run: u64,
    /// Empty for the running guard, which has its own.
    pub policies: Vec<Policy>,
    /// Set if the run is to follow its user's policies.
    pub user_scope: Option<UserScope>,
}

/// Returns once an engine has passed its self-test. The calling thread must be the one that starts
/// `command`. `inherit` gives the policies of an outer run, which a stand-alone engine must enforce
/// too.
pub fn guard_this_thread(
    request: EngineRequest,
    inherit: impl FnOnce() -> Vec<Policy>,
    command: &mut Command,
) -> Result<ChosenEngine> {
    let (choice, tag, state_dir) = (request.choice, &request.tag_request, &request.state_dir);
    let prefers_guard = request.scope.is_none() && choice.may_be_ebpf();
    if prefers_guard && let Some(client) = Client::try_connect(state_dir)? {
        let (companion, (sender, updates)) = (Companion::new(), mpsc::channel());
        let (engine, run) = Remote::guard_this_thread(client, tag, state_dir, sender)?;
        let (scope, _) = Scope::of_process_rules(&[], &tag.tag, tag.audit)?;
        tracing::info!("using the running guard");
        return Ok(ChosenEngine {
            engine: accompany(Box::new(engine), companion, (scope, run), Some(updates))?,
            name: EngineName::Guard,
            run,
            policies: Vec::new(),
            user_scope: None,
        });
    }
    let (own, mut user_scope) = given_or_users(request.scope, tag, request.user.as_ref())?;
    let late = match choice {
        EngineChoice::Auto | EngineChoice::Watch => late_rules(&own, request.user.as_ref())?,
        EngineChoice::Bpf | EngineChoice::Seccomp => Vec::new(),
    };
    let outer = inherit();
    user_scope
        .iter_mut()
        .for_each(|it| it.keep_outer(&own, &outer));
    let (scope, run) = (own.with_outer(outer)?, process::random()?);
    let policies = scope.policies();
    let chosen = |engine: Box<dyn Engine>, name| ChosenEngine {
        engine,
        name,
        run,
        policies,
        user_scope,
    };
    let mut ebpf_failure = None;
    if choice.may_be_ebpf() {
        let companion = Companion::new();
        match Standalone::guard_this_thread(&scope, run) {
            Ok(engine) => {
                if prefers_guard && pause::activity(state_dir).is_some() {
                    warn_of_missing_guard();
                }
                tracing::info!("using eBPF programs of its own");
                let engine = accompany(Box::new(engine), companion, (scope, run), None)?;
                return Ok(chosen(engine, EngineName::Bpf));
            }
            Err(error) => match Failure::from_error(&error) {
                failure if choice == EngineChoice::Auto && failure.kind() == FailureKind::Host => {
                    ebpf_failure = Some(failure.cause)
                }
                _ => return Err(error),
            },
        }
    }
    let started = without_ebpf(choice, &late, scope, run, command);
    let (engine, name, reason) = started.map_err(|error| {
        let mut failure = Failure::from_error(&error);
        if let Some(cause) = &ebpf_failure {
            failure.cause += &format!("; eBPF cannot be used either: {cause}");
        }
        failure
    })?;
    let ebpf_failure = ebpf_failure.map(|it| format!("; eBPF cannot be used: {it}"));
    tracing::info!(
        "using the {name} engine, since {reason}{}",
        guard_text::printable(&ebpf_failure.unwrap_or_default())
    );
    if prefers_guard && missing_guard::is_expected(state_dir) {
        warn_of_missing_guard();
    }
    Ok(chosen(engine, name))
}

/// Adds the process rules to an eBPF engine. The rules for files hold without them.
fn accompany(
    engine: Box<dyn Engine>,
    companion: Result<Companion>,
    run: (Scope, u64),
    updates: Option<Receiver<Scope>>,
) -> Result<Box<dyn Engine>> {
    match companion {
        Ok(companion) => companion.beside(engine, run, updates),
        Err(error) => {
            let cause = Failure::from_error(&error).one_line();
            tracing::warn!("the process rules are NOT in force: {cause}");
            Ok(engine)
        }
    }
}

fn given_or_users(
    given: Option<Scope>,
    tag: &TagRequest,
    user: Option<&SudoUser>,
) -> Result<(Scope, Option<UserScope>)> {
    given.map_or_else(
        || UserScope::start(&tag.tag, tag.audit, user),
        |scope| Ok((scope, None)),
    )
}

fn warn_of_missing_guard() {
    tracing::warn!(
        "this host's guard is not running or cannot be reached, so this command gets your own policies or the built-in one, and not that guard's"
    );
}

fn warn_of_hidden_limits() {
    if let Err(error) = MemoryCgroups::default().limits_of(Thread(std::process::id())) {
        tracing::warn!(
            "a limit on this cgroup's memory cannot be seen, so a stream may not be stopped before it: {error}; mount /sys/fs/cgroup"
        );
    }
}

/// Starts the watch or the seccomp engine. Also returns the reason for the choice.
fn without_ebpf(
    choice: EngineChoice,
    late: &[String],
    scope: Scope,
    run: u64,
    command: &mut Command,
) -> Result<(Box<dyn Engine>, EngineName, String)> {
    warn_of_hidden_limits();
    let named = "it was asked for".to_owned();
    let reason = match (choice, late) {
        (EngineChoice::Watch, _) => {
            warn_of_late_rules(late);
            let engine = watch::start(scope, run, RunRoot::Descendants)?;
            return Ok((engine, EngineName::Watch, named));
        }
        (EngineChoice::Seccomp, _) => named,
        (_, [rule, ..]) => format!("{rule} must hold from the first byte"),
        _ if seccomp::is_supervised() => "the run around this one uses it".to_owned(),
        _ => match watch::start(scope.clone(), run, RunRoot::Descendants) {
            Ok(engine) => {
                let reason = "no rule needs to hold from the first byte";
                return Ok((engine, EngineName::Watch, reason.into()));
            }
            Err(error) => Failure::from_error(&error).cause,
        },
    };
    let engine = seccomp::guard_this_thread(scope, run, command).map_err(|error| {
        let mut failure = Failure::from_error(&error);
        if choice == EngineChoice::Auto && !failure.cause.contains(&reason) {
            failure.cause += &format!("; the seccomp engine is needed, since {reason}");
        }
        if !late.is_empty() {
            failure.cure += "; or give `--engine watch`, which enforces that rule late";
        }
        failure
    })?;
    Ok((engine, EngineName::Seccomp, reason))
}

/// Starts the watch engine for `attach`, which has no other, even if some rules are late.
pub fn start_watching(
    given: Option<Scope>,
    tag: &TagRequest,
    root: RunRoot,
    user: Option<&SudoUser>,
) -> Result<ChosenEngine> {
    let (scope, user_scope) = given_or_users(given, tag, user)?;
    warn_of_late_rules(&late_rules(&scope, user)?);
    warn_of_hidden_limits();
    let (run, policies) = (process::random()?, scope.policies());
    Ok(ChosenEngine {
        engine: watch::start(scope, run, root)?,
        name: EngineName::Watch,
        run,
        policies,
        user_scope,
    })
}

fn late_rules(scope: &Scope, user: Option<&SudoUser>) -> Result<Vec<String>> {
    SudoUser::run_as_or_self(user, || Ok(watch::late_rules(&scope.policies())))
}

fn warn_of_late_rules(late: &[String]) {
    if let Some(warning) = watch::late_warning(late) {
        tracing::warn!("{warning}");
    }
}

/// For `doctor`: runs the self-test of the engine that `exec` would use in place of eBPF, and says
/// why it is that one. No command is started.
pub fn try_without_ebpf(choice: EngineChoice, scope: Scope) -> Result<(EngineName, String)> {
    if choice == EngineChoice::Bpf {
        bail!(Failure::new(
            "host.no-privilege",
            "only the eBPF engine is asked for, and it cannot be used",
            "name another with `--engine` or READGUARD_ENGINE"
        ));
    }
    let trial = move || {
        signal::block_all()?;
        let late = late_rules(&scope, SudoUser::from_env()?.as_ref())?;
        let run = process::random()?;
        let (_, name, reason) = without_ebpf(choice, &late, scope, run, &mut Command::new(""))?;
        Ok((name, reason))
    };
    // The engine stays on the thread that starts it, so that thread is thrown away.
    let thread = thread::Builder::new().spawn(trial)?;
    thread.join().map_err(|_| anyhow!("the trial crashed"))?
}
