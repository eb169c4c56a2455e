//! The policies of a stand-alone run that names none: the user's own, or else the built-in one.

use std::{
    io::{self, PipeReader, Read, Write},
    os::fd::{AsFd, BorrowedFd},
    path::PathBuf,
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use anyhow::Result;
use guard_engine::Scope;
use guard_error::Failure;
use guard_linux::user::SudoUser;
use guard_policy::{
    Loaded, builtin, document,
    model::{Policy, Selector},
};
use guard_resolve::user_policies::{FileVersions, UserPolicies};
use guard_rootless::watch;

use crate::logging;

/// inotify has a low limit for each user, and cannot watch a directory that is yet to be made.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// An editor saves in several steps, so the files must have been left alone for this long.
const SETTLE_TIME: Duration = Duration::from_millis(100);

/// What is needed to build a run's scope again when the user's files change.
pub struct UserScope {
    policies: UserPolicies,
    versions: FileVersions,
    user: Option<SudoUser>,
    tag: String,
    audit: bool,
    /// The policies that the run enforces only for the run around it.
    outer: Vec<Policy>,
    /// Why the user's policies were not used at the start.
    pub problem: Option<Failure>,
}

/// For the commands that only look at policies: those in `paths`, or else the user's own, or else
/// the built-in one.
pub fn load(paths: &[PathBuf]) -> Result<Loaded> {
    if !paths.is_empty() {
        return Ok(guard_resolve::load(paths)?);
    }
    Ok(load_own()?.map_or_else(|| builtin::DEFAULT.parse(), Ok)?)
}

/// The policies that a stand-alone run with the default tag would get.
pub fn load_for_agent() -> Result<Loaded> {
    let own = load_own()?.and_then(|it| for_tag(it, "agent"));
    Ok(own.map_or_else(|| builtin::DEFAULT.parse(), Ok)?)
}

fn load_own() -> Result<Option<Loaded>> {
    let user = SudoUser::from_env()?;
    SudoUser::run_as_or_self(user.as_ref(), || {
        Ok(UserPolicies::of(user.as_ref()).map_or(Ok(None), |it| it.load())?)
    })
}

/// A run applies a policy to all its processes. So one that was written for some program or
/// container is left out, lest its exceptions reach the rest. `None` if no policy is left.
fn for_tag(mut own: Loaded, tag: &str) -> Option<Loaded> {
    own.policies
        .retain(|it| Scope::takes(it, tag) && !selects_otherwise(it));
    (!own.policies.is_empty()).then_some(own)
}

fn selects_otherwise(policy: &Policy) -> bool {
    let is_tag = |it: &Selector| matches!(it, Selector::Tag(_));
    !policy.workloads.is_empty() && !policy.workloads.iter().any(is_tag)
}

impl UserScope {
    /// The scope to start with. A mistake in the user's files costs a warning, and never the command.
    pub fn start(tag: &str, audit: bool, user: Option<&SudoUser>) -> Result<(Scope, Option<Self>)> {
        let built_in = || Scope::built_in(tag, audit);
        SudoUser::run_as_or_self(user, || {
            let Some(policies) = UserPolicies::of(user) else {
                return Ok((built_in()?, None));
            };
            let mut source = Self {
                versions: policies.versions(),
                policies,
                user: user.cloned(),
                tag: tag.to_owned(),
                audit,
                outer: Vec::new(),
                problem: None,
            };
            let scope = source.load(true).or_else(|error| {
                let problem = Failure::from_error(&error);
                let text = guard_text::printable(&problem.one_line()).into_owned();
                let scope = built_in()?;
                tracing::warn!("your policies are not used, so the built-in one applies: {text}");
                source.problem = Some(problem);
                anyhow::Ok(scope)
            })?;
            Ok((scope, Some(source)))
        })
    }

    /// An outer policy that equals one of `own` came from the same files, and changes with them.
    pub fn keep_outer(&mut self, own: &Scope, outer: &[Policy]) {
        let own = Vec::from_iter(own.policies().iter().map(document::to_json));
        let others = outer
            .iter()
            .filter(|it| !own.contains(&document::to_json(it)));
        self.outer = others.cloned().collect();
    }

    fn load(&self, warns: bool) -> Result<Scope> {
        let Self { tag, audit, .. } = self;
        let loaded = self.policies.load().map_err(|errors| errors.summary())?;
        let policies = loaded.iter().flat_map(|it| &it.policies);
        for Policy { name, place, .. } in policies.filter(|it| warns && selects_otherwise(it)) {
            let text = format!(
                "{place}: policy `{name}` is not used, since a run is selected only by its tag; add `- tag: {tag}` to apply it to the whole run"
            );
            tracing::warn!("{}", guard_text::printable(&text));
        }
        match loaded.and_then(|it| for_tag(it, tag)) {
            Some(loaded) => {
                if warns {
                    logging::print_diagnostics(&loaded.warnings);
                }
                Ok(Scope::new(loaded.policies, tag, *audit)?)
            }
            None => Scope::built_in(tag, *audit),
        }
    }

    fn wait_for_change(&mut self) {
        while self.policies.versions() == self.versions {
            thread::sleep(CHECK_INTERVAL);
        }
        loop {
            self.versions = self.policies.versions();
            thread::sleep(SETTLE_TIME);
            if self.policies.versions() == self.versions {
                return;
            }
        }
    }

    /// The files are read on a thread of their own, since a home directory's server may hang.
    pub fn follow(mut self) -> io::Result<ScopeUpdates> {
        let ((sender, scopes), (ready, mut wake)) = (mpsc::channel(), io::pipe()?);
        let user = self.user.clone();
        let send_updates = move || -> Result<()> {
            loop {
                self.wait_for_change();
                let scope = self.load(false);
                let scope = scope.and_then(|own| {
                    Ok(ScopeUpdate {
                        late_rules: watch::late_rules(&own.policies()),
                        scope: own.with_outer(self.outer.clone())?,
                    })
                });
                if sender.send(scope).is_err() {
                    return Ok(());
                }
                wake.write_all(&[0])?;
            }
        };
        let thread = thread::Builder::new().name("policies".into());
        thread.spawn(move || SudoUser::run_as_or_self(user.as_ref(), send_updates))?;
        Ok(ScopeUpdates { scopes, ready })
    }
}

pub struct ScopeUpdate {
    pub scope: Scope,
    /// Found with the rights of the run's user.
    pub late_rules: Vec<String>,
}

/// Readable when the user's policies have changed.
pub struct ScopeUpdates {
    scopes: Receiver<Result<ScopeUpdate>>,
    ready: PipeReader,
}

impl ScopeUpdates {
    /// Call this only when readable. `None` if the files are no longer followed.
    pub fn take(&mut self) -> Option<Result<ScopeUpdate>> {
        self.ready.read_exact(&mut [0]).ok()?;
        self.scopes.try_recv().ok()
    }
}

impl AsFd for ScopeUpdates {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }
}
