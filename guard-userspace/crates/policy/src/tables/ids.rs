//! Ids for policies and rules that stay the same across reloads, so that
//! an event names the right rule even after the table has been replaced.

use std::collections::HashMap;

use guard_common::matcher::keys::NameHash;
use guard_error::Failure;

use crate::model::{Policy, Rule, SourcePlace};

/// Never zero.
pub fn policy_id(policy: &Policy) -> u32 {
    narrow(NameHash::of(policy.name.as_bytes()))
}

/// Never zero. The message is hashed too, since a rule may reuse a built-in one's name.
pub fn rule_id(rule: &Rule) -> u32 {
    let message = rule.message.as_deref().unwrap_or_default().bytes();
    narrow(message.fold(NameHash::of(rule.name.as_bytes()).push(0), NameHash::push))
}

fn narrow(hash: NameHash) -> u32 {
    ((hash.0 ^ hash.0 >> 32) as u32).max(1)
}

/// Refuses names with the same id, which events could not tell apart.
pub fn check_distinct(policies: &[Policy]) -> Result<(), Failure> {
    let mut seen = HashMap::new();
    let mut rules_seen = HashMap::new();
    for policy in policies {
        if let Some(one) = seen.insert(policy_id(policy), policy) {
            return Err(clash(
                (&one.name, &one.place),
                (&policy.name, &policy.place),
            ));
        }
        rules_seen.clear();
        for rule in &policy.rules {
            let earlier = rules_seen.insert(rule_id(rule), rule);
            if let Some(one) = earlier.filter(|earlier| earlier.name != rule.name) {
                return Err(clash((&one.name, &one.place), (&rule.name, &rule.place)));
            }
        }
    }
    Ok(())
}

fn clash(one: (&str, &SourcePlace), two: (&str, &SourcePlace)) -> Failure {
    Failure::new(
        "policy.duplicate-name",
        format_args!(
            "`{}` ({}) and `{}` ({}) would have the same id in events",
            one.0, one.1, two.0, two.1
        ),
        "rename one of them",
    )
}
