//! Loads and compiles policies, with every check that needs no kernel.

use std::path::PathBuf;

use guard_error::Failure;
use guard_linux::host;
use guard_policy::{
    Diagnostics, Loaded,
    model::{Policy, Selector},
    tables,
    tables::{CompileOptions, Compiled},
};

use crate::daemon::config::DaemonConfig;

/// Loads the policy files with `load`. A cluster brings its own policies, so there the built-in
/// default does not apply.
pub fn load_files(
    config: &DaemonConfig,
    load: fn(&[PathBuf]) -> Result<Loaded, Diagnostics>,
) -> Result<Loaded, Diagnostics> {
    if config.kubernetes.is_some() && config.policy_paths.is_empty() {
        return Ok(Loaded {
            policies: Vec::new(),
            warnings: Diagnostics::default(),
        });
    }
    load(&config.policy_paths)
}

pub fn for_host(policies: &[Policy], config: &DaemonConfig) -> Result<Compiled, Failure> {
    let containers = config.docker.is_some() || config.kubernetes.is_some();
    if containers {
        host::require_cgroup_v2()?;
    }
    for policy in policies {
        check_selectors(policy, config)?;
    }
    let options = CompileOptions {
        devices: guard_resolve::devices::inventory(),
        audit_all: config.audit,
        hold: config.hold,
        containers,
    };
    tables::compile(policies, &options)
}

/// Refuses a policy that would load, and then guard less than it says.
fn check_selectors(policy: &Policy, config: &DaemonConfig) -> Result<(), Failure> {
    let refusal = |code, cause: &str, cure: &str| {
        let cause = format!("{}: policy `{}` {cause}", policy.place, policy.name);
        Err(Failure::new(code, cause, cure))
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
    let mut selectors = policy.workloads.iter().chain(&policy.exclude);
    selectors.try_for_each(|selector| match selector {
        Selector::Cgroup(_) => host::require_cgroup_v2(),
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
