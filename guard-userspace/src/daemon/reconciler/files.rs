//! The policies from files. One that this host cannot keep fails alone.

use std::collections::BTreeMap;

use guard_error::{Blame, Failure};
use guard_policy::model::Policy;
use guard_resolve::selectors;

use super::Kernel;

#[derive(Default)]
pub struct Files {
    /// The last that passed every check that needs no kernel.
    pub written: Vec<Policy>,
    /// Those of them that the kernel can keep, and earlier versions of the rest.
    pub admitted: Vec<Policy>,
    pub refused: BTreeMap<String, Failure>,
}

impl Files {
    /// What these would become if `written` were put in force.
    pub fn succeeded_by(&self, written: Vec<Policy>, kernel: &mut impl Kernel) -> Self {
        let mut next = Self::default();
        for policy in &written {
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
        Self { written, ..next }
    }
}

/// Only a lasting obstacle counts against a policy. A passing one fails the switch, which is retried.
pub fn check_host(policy: &Policy, kernel: &mut impl Kernel) -> Result<(), Failure> {
    selectors::check_users(policy)?;
    match (kernel.provide_meters(policy.meters())).map_err(|error| Failure::from_error(&error)) {
        Err(failure) if failure.blame() == Blame::Host => Err(failure),
        _ => Ok(()),
    }
}
