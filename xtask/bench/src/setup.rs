//! The set-ups that are compared.

use anyhow::{Result, ensure};

use crate::guard::BenchGuard;

const MOST_POLICIES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum BenchSetup {
    Bare,
    Floor,
    Apparmor,
    Landlock,
    Seccomp,
    Unselected,
    Tag,
    Cgroup,
    /// Like `tag`, where BPF LSM is off.
    Fallback,
    UnselectedPolicies,
    TagPolicies,
    UnselectedCrowd,
    TagCrowd,
}

impl BenchSetup {
    pub fn confines(self) -> bool {
        use BenchSetup::*;
        !matches!(
            self,
            Bare | Floor | Unselected | UnselectedPolicies | UnselectedCrowd
        )
    }

    pub fn start_guard(self) -> Result<Option<BenchGuard>> {
        use BenchSetup::*;
        let policies = match self {
            Bare | Floor | Apparmor | Landlock | Seccomp => return Ok(None),
            UnselectedPolicies | TagPolicies => MOST_POLICIES,
            _ => 1,
        };
        let guard = BenchGuard::start(policies, &[])?;
        let actual = guard.mechanism()?;
        ensure!(
            self != Fallback || actual == "fmod_ret",
            "the guard uses {actual}"
        );
        Ok(Some(guard))
    }
}
