//! Puts a set of policies in force.

use std::collections::HashSet;

use anyhow::Result;

use super::Config;
use crate::{
    engine::bpf::{Guard, Settings, running},
    error::Failure,
    policy::{
        marks,
        model::{Mode, Policy, Selector},
        tables::{self, Compiled, Options},
    },
    sys::host,
    workload::containers::{Registry, Selectors},
};

/// Policies that have passed every check that needs no kernel.
pub struct Prepared {
    compiled: Compiled,
    options: Options,
}

pub fn prepare(policies: &[Policy], config: &Config) -> Result<Prepared, Failure> {
    let containers = config.docker.is_some() || config.kubernetes.is_some();
    if containers {
        host::check_cgroup_v2()?;
    }
    policies
        .iter()
        .try_for_each(|policy| check_servable(policy, config))?;
    let options = Options {
        watchdog_major: host::watchdog_major(),
        audit_all: config.audit,
        hold: config.hold,
        containers,
    };
    Ok(Prepared {
        compiled: tables::compile(policies, &options)?,
        options,
    })
}

/// Refuses a policy that would load, and then guard less than it says.
fn check_servable(policy: &Policy, config: &Config) -> Result<(), Failure> {
    let refusal = |code, cause: &str, cure: &str| {
        Err(Failure::new(
            code,
            format_args!("{}: policy `{}` {cause}", policy.place, policy.name),
            cure,
        ))
    };
    if policy.workloads.is_empty() {
        return refusal(
            "policy.no-workloads",
            "selects nothing",
            "add `workloads: [{ tag: agent }]`; only `exec --policy` can do without",
        );
    }
    if !policy.node_selector.is_empty() && config.kubernetes.is_none() {
        return refusal(
            "policy.needs-kubernetes",
            "has a `nodeSelector`",
            "run with `--kubernetes`, or remove it",
        );
    }
    policy
        .workloads
        .iter()
        .chain(&policy.exclude)
        .try_for_each(|selector| match selector {
            Selector::Cgroup(_) => host::check_cgroup_v2(),
            Selector::Container(_) if config.docker.is_none() => refusal(
                "policy.needs-docker",
                "selects containers",
                "run with `--docker`",
            ),
            Selector::Pod(_) if config.kubernetes.is_none() => refusal(
                "policy.needs-kubernetes",
                "selects pods",
                "run with `--kubernetes`",
            ),
            _ => Ok(()),
        })
}

pub struct Enforcer {
    pub guard: Guard,
    in_force: Prepared,
    /// The executables whose running processes have been searched for.
    adopted: HashSet<u64>,
    /// The generation that was in force at the start: 0, or an earlier guard's.
    inherited: u64,
}

impl Enforcer {
    /// Nothing, or what an earlier guard left, is in force until the first [`apply`](Self::apply).
    pub fn start(config: &Config) -> Result<Self> {
        let settings = Settings {
            state_dir: Some(&config.state_dir),
            persist: config.persist,
            capacities: config.capacities,
        };
        let options = Options::default();
        let nothing = Prepared {
            compiled: tables::compile(&[], &options)?,
            options,
        };
        let guard = Guard::start(settings, &nothing.compiled)?;
        Ok(Self {
            inherited: guard.generation(),
            guard,
            in_force: nothing,
            adopted: HashSet::new(),
        })
    }

    /// On an error, what was in force still is.
    pub fn apply(&mut self, prepared: Prepared, registry: &mut Registry) -> Result<()> {
        let executables = marks::executables(&prepared.compiled);
        let wanted: HashSet<u64> = executables.iter().map(|&(key, _)| key).collect();
        registry.switch(Selectors::new(prepared.compiled.loaded()), |workloads| {
            let facts = executables.into_iter().chain(workloads.iter().copied());
            self.guard.apply(&prepared.compiled, facts)
        })?;
        self.in_force = prepared;
        match running::adopt(&mut self.guard, &(&wanted - &self.adopted)) {
            Ok(()) => self.adopted = wanted,
            Err(error) => tracing::error!(
                "programs that started before their `executable` selector are not guarded: {error:#}"
            ),
        }
        Ok(())
    }

    /// Tells the kernel what has changed among the pods and containers.
    pub fn flush(&mut self, registry: &mut Registry) {
        registry.flush(|key, selection| match selection {
            Some(selection) => self.guard.select(key, selection).is_ok(),
            None => {
                self.guard.forget(key);
                true
            }
        });
    }

    pub fn has_inherited(&self) -> bool {
        self.inherited != 0
    }

    pub fn has_applied(&self) -> bool {
        self.guard.generation() != self.inherited
    }

    pub fn compiled(&self) -> &Compiled {
        &self.in_force.compiled
    }

    pub fn watchdog_major(&self) -> Option<u32> {
        self.in_force.options.watchdog_major
    }

    pub fn summary(&self) -> String {
        let count = |mode| {
            self.compiled()
                .loaded()
                .filter(|(_, policy)| policy.mode == mode)
                .count()
        };
        let (enforced, audited, generation) = (
            count(Mode::Enforce),
            count(Mode::Audit),
            self.guard.generation(),
        );
        format!("policies: {enforced} enforced, {audited} audited (generation {generation})")
    }
}
