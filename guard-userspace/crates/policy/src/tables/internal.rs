//! The policies that the guard adds to the operator's.

use guard_common::limits::verdict::Kind;
use guard_error::Failure;

use crate::{
    builtin,
    model::{Action, Labels, Limits, Manner, Mode, Place, Policy, Rule},
    pattern::Pattern,
};

/// What the probe's policy denies, what it caps, and at how many bytes.
pub mod probe {
    pub const DENIED: &str = "/proc/self/limits";
    pub const CAPPED: &str = "/dev/zero";
    pub const CAP: usize = 4096;
}

/// What start-up runs into on purpose, to prove that an engine enforces.
pub fn probe_policy() -> Result<Policy, Failure> {
    let one_page = Limits::from_iter([(Kind::Bytes, probe::CAP as u64)]);
    // The brackets keep the name from any that an operator can choose.
    let mut probe = empty("(probe)");
    probe.rules = vec![
        rule("probe-deny", probe::DENIED, Action::Deny)?,
        rule("probe-cap", probe::CAPPED, Action::Cap(one_page))?,
    ];
    Ok(probe)
}

/// What a container is held to until its labels are known.
pub fn hold() -> Policy {
    let mut hold = empty("hold");
    hold.include = vec![builtin::baseline()];
    hold
}

fn place() -> Place {
    Place {
        file: Place::BUILT_IN.into(),
        line: 1,
    }
}

fn empty(name: &str) -> Policy {
    Policy {
        name: name.to_owned(),
        mode: Mode::Enforce,
        workloads: Vec::new(),
        exclude: Vec::new(),
        node_selector: Labels::new(),
        task_env: None,
        rules: Vec::new(),
        include: Vec::new(),
        place: place(),
    }
}

fn rule(name: &str, path: &str, action: Action) -> Result<Rule, Failure> {
    let path = Pattern::parse(path).map_err(|it| Failure::new(it.code, it.cause, it.cure))?;
    Ok(Rule {
        name: name.to_owned(),
        paths: vec![path],
        action,
        manner: Manner::default(),
        message: None,
        place: place(),
    })
}
