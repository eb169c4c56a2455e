//! The policies that the guard adds to the operator's.

use guard_common::limits::usage::Kind;
use guard_error::Failure;

use crate::{
    builtin,
    model::{Action, Policy, Rule, RuleOptions, SourcePlace},
    pattern::Pattern,
};

/// What the probe's policy denies, what it caps, and at how many bytes.
pub mod probe {
    pub const DENIED: &str = "/proc/self/limits";
    pub const CAPPED: &str = "/dev/zero";
    pub const CAP: usize = 4096;
}

/// The policy that the start-up self-test violates on purpose, to show that an engine enforces.
pub fn probe_policy() -> Result<Policy, Failure> {
    // No operator's policy can have this name, because of the brackets.
    let mut probe = empty("(probe)");
    let one_page = Action::with_limits([(Kind::Bytes, probe::CAP as u64)]);
    for (name, path, action) in [
        ("probe-deny", probe::DENIED, Action::Deny),
        ("probe-cap", probe::CAPPED, one_page),
    ] {
        probe.rules.push(Rule {
            name: name.to_owned(),
            paths: vec![Pattern::parse(path)?],
            action,
            options: RuleOptions::default(),
            message: None,
            place: probe.place.clone(),
        });
    }
    Ok(probe)
}

/// The policy that applies to a container until its labels are known.
pub fn hold() -> Policy {
    let mut hold = empty("hold");
    hold.include = vec![builtin::baseline()];
    hold
}

fn empty(name: &str) -> Policy {
    Policy {
        name: name.to_owned(),
        place: SourcePlace {
            file: SourcePlace::BUILT_IN.into(),
            line: 1,
        },
        ..Policy::default()
    }
}
