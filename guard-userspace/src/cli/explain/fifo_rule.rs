//! The process rules that may end or report a wait on a FIFO.

use std::fmt;

use guard_policy::model::{Condition, Mode, Policy};
use serde::Serialize;

/// Each rule, and what it does.
const EFFECTS: [(Condition, &str); 3] = [
    (
        Condition::SearchFifo,
        "a search that comes upon it is denied it",
    ),
    (Condition::AgentFifo, "an agent's own process is denied it"),
    (Condition::LongWait, "the model is told of any other wait"),
];

#[derive(Serialize)]
pub struct FifoRule {
    policy: String,
    rule: Condition,
    enforced: bool,
    after: String,
    #[serde(skip)]
    effect: &'static str,
}

impl FifoRule {
    pub fn all_of(policies: &[Policy]) -> Vec<Self> {
        let of = |policy: &Policy, (condition, effect)| {
            let rule = policy.process_rule(condition)?;
            Some(Self {
                policy: policy.name.clone(),
                rule: condition,
                enforced: rule.mode == Mode::Enforce,
                after: humantime::format_duration(rule.after?).to_string(),
                effect,
            })
        };
        let of_policy = |policy| EFFECTS.into_iter().filter_map(move |it| of(policy, it));
        policies.iter().flat_map(of_policy).collect()
    }
}

impl fmt::Display for FifoRule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            policy,
            after,
            effect,
            ..
        } = self;
        let (rule, mode) = (
            self.rule.name(),
            if self.enforced { "" } else { ", in audit mode" },
        );
        write!(
            out,
            "after {after}, {effect} (`{rule}` of policy `{policy}`{mode})"
        )
    }
}
