//! Rules about what a process is doing, whatever the file.
//!
//! No table holds them. Only the watcher of an `exec` or an `attach` applies them.

use std::{cmp::Reverse, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Mode, Policy};
use crate::builtin;

/// What a process rule looks for. It is also the rule's name.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    OutOfMemory,
    SearchFifo,
    AgentFifo,
    BrokenPipe,
    LongWait,
    LongWalk,
}

impl Condition {
    pub const ALL: [Self; 6] = [
        Self::OutOfMemory,
        Self::SearchFifo,
        Self::AgentFifo,
        Self::BrokenPipe,
        Self::LongWait,
        Self::LongWalk,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::OutOfMemory => "out-of-memory",
            Self::SearchFifo => "search-fifo",
            Self::AgentFifo => "agent-fifo",
            Self::BrokenPipe => "broken-pipe",
            Self::LongWait => "long-wait",
            Self::LongWalk => "long-walk",
        }
    }

    /// Its rule refuses nothing, and only tells the model.
    pub fn is_notice(self) -> bool {
        matches!(self, Self::LongWait | Self::LongWalk)
    }

    /// The entry of `processRules` that drops its rule.
    pub fn exception(self) -> String {
        format!(
            "processRules: [{{ name: {}, enabled: false }}]",
            self.name()
        )
    }
}

/// What is `None` is taken from the rule of that name in `baseline`.
#[derive(Clone, Debug, PartialEq)]
pub struct ProcessRule {
    pub condition: Condition,
    pub is_enabled: bool,
    pub mode: Mode,
    /// How long the condition must have lasted. `out-of-memory` has `reserve` instead.
    pub after: Option<Duration>,
    /// How many bytes of memory to keep free. If `baseline` names none, it depends on the limit.
    pub reserve: Option<u64>,
    pub message: Option<String>,
}

impl ProcessRule {
    /// The watcher looks at a process no more often than this.
    pub const MIN_AFTER: Duration = Duration::from_secs(1);

    /// Of several rules for one condition, the one with the lowest rank decides.
    pub fn rank(&self) -> impl Ord + use<> {
        (
            self.mode != Mode::Enforce,
            self.after,
            Reverse(self.reserve),
        )
    }
}

impl Policy {
    /// Its own rule for a condition, or else an included one, with nothing left to look up.
    pub fn process_rule(&self, condition: Condition) -> Option<ProcessRule> {
        let is_wanted = |rule: &&ProcessRule| rule.condition == condition;
        let included = self.include.iter().flat_map(|set| &set.process_rules);
        let rule = self.process_rules.iter().chain(included).find(is_wanted)?;
        let baseline = builtin::baseline();
        let usual = baseline.process_rules.iter().find(is_wanted)?;
        rule.is_enabled.then(|| ProcessRule {
            mode: match self.mode {
                Mode::Enforce => rule.mode,
                Mode::Audit => Mode::Audit,
            },
            after: rule.after.or(usual.after),
            reserve: rule.reserve.or(usual.reserve),
            message: rule.message.clone().or_else(|| usual.message.clone()),
            ..*rule
        })
    }

    pub fn process_rules_in_effect(&self) -> impl Iterator<Item = ProcessRule> {
        (Condition::ALL.into_iter()).filter_map(|it| self.process_rule(it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(spec: &str) -> Policy {
        let text = format!(
            "apiVersion: readguard.dev/v1alpha1\nkind: ReadPolicy\nmetadata: {{name: p}}\nspec: {spec}"
        );
        crate::parse("test", &text).unwrap().policies.remove(0)
    }

    #[test]
    fn both_sets_have_every_rule() {
        for set in builtin::SET_NAMES {
            let policy = policy(&format!("{{include: [{set}]}}"));
            for condition in Condition::ALL {
                let rule = policy.process_rule(condition).unwrap();
                assert_eq!(rule.after.is_none(), condition == Condition::OutOfMemory);
                assert!(rule.message.is_some());
                assert_eq!(serde_json::json!(condition), condition.name());
            }
        }
    }

    #[test]
    fn a_policy_changes_audits_or_drops_a_rule_and_keeps_the_rest_of_it() {
        let usual = policy("{include: [baseline]}");
        let changed = policy(
            "{include: [baseline], processRules: [{name: agent-fifo, after: 1h}, \
             {name: broken-pipe, mode: audit}, {name: long-walk, enabled: false}]}",
        );
        let with = |condition, change: fn(&mut ProcessRule)| {
            let mut rule = usual.process_rule(condition).unwrap();
            change(&mut rule);
            assert_eq!(changed.process_rule(condition), Some(rule));
        };
        with(Condition::AgentFifo, |it| {
            it.after = Some(Duration::from_secs(3600))
        });
        with(Condition::BrokenPipe, |it| it.mode = Mode::Audit);
        with(Condition::OutOfMemory, |_| {});
        assert_eq!(changed.process_rule(Condition::LongWalk), None);
    }

    #[test]
    fn a_policy_has_only_the_rules_that_it_names_or_includes() {
        let policy = policy("{mode: audit, processRules: [{name: search-fifo, mode: enforce}]}");
        let rules = policy.process_rules_in_effect();
        assert_eq!(
            Vec::from_iter(rules.map(|it| (it.condition, it.mode))),
            [(Condition::SearchFifo, Mode::Audit)]
        );
    }
}
