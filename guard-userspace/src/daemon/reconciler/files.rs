//! The policies that come from files. If this host cannot enforce one of them, the others still
//! load.

use std::collections::BTreeMap;

use guard_error::{Failure, FailureKind};
use guard_policy::model::Policy;
use guard_resolve::selectors;

use super::kernel::KernelOps;

#[derive(Default)]
pub struct FilePolicies {
    /// The latest policies that passed every check that needs no kernel.
    pub loaded: Vec<Policy>,
    /// Those that this host can enforce, and the earlier versions of the rest.
    pub admitted: Vec<Policy>,
    pub refused: BTreeMap<String, Failure>,
}

impl FilePolicies {
    /// Returns the state that results from putting `loaded` in force.
    pub fn updated(&self, loaded: Vec<Policy>, kernel: &mut impl KernelOps) -> Self {
        let mut next = Self::default();
        for policy in &loaded {
            let Err(failure) = check_host(policy, kernel) else {
                next.admitted.push(policy.clone());
                continue;
            };
            let earlier = self.admitted.iter().find(|it| it.name == policy.name);
            if self.refused.get(&policy.name) != Some(&failure) {
                let fallback = earlier.map_or("no version of it is", |_| "its last version stays");
                tracing::error!(
                    "policy {} is refused, and {fallback} in force: {}",
                    policy.name,
                    guard_text::printable(&failure.one_line())
                );
            }
            next.admitted.extend(earlier.cloned());
            next.refused.insert(policy.name.clone(), failure);
        }
        Self { loaded, ..next }
    }
}

/// Refuses a policy only for a permanent failure. A transient one fails the whole change later, and
/// that is retried.
pub fn check_host(policy: &Policy, kernel: &mut impl KernelOps) -> Result<(), Failure> {
    selectors::check_users(policy)?;
    match (kernel.provide_counters(policy.read_counters()))
        .map_err(|error| Failure::from_error(&error))
    {
        Err(failure) if failure.kind() == FailureKind::Host => Err(failure),
        _ => Ok(()),
    }
}
