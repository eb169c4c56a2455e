//! Refusals and notices that have not yet been reported to an agent, summed up by rule.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{Event, EventAction};

const MAX_RULES: usize = 8;
/// One for waits, and one for walks.
const MAX_NOTICES: usize = 2;
const MAX_OTHER_PATHS: usize = 2;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Digest {
    pub rules: Vec<RuleRefusals>,
    /// Refusals by the rules for which `rules` had no room.
    pub others: u64,
    /// The events with the action `notice`. They stand apart, since an earlier release's hook could
    /// not read them among the rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub observations: Vec<RuleRefusals>,
    /// What the person should hear about readguard itself. The model is not told.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleRefusals {
    pub first: Arc<Event>,
    pub count: u64,
    /// A few of the refused files, besides that of `first`.
    pub other_paths: Vec<String>,
}

impl Digest {
    /// An audited read went through, so the agent need not know of it.
    pub fn accepts(event: &Event) -> bool {
        use EventAction::{Cap, Deny, Notice};
        matches!(event.action, Deny | Cap | Notice) && event.enforced == Some(true)
    }

    pub fn add(&mut self, event: &Arc<Event>) {
        self.add_rule(RuleRefusals {
            first: Arc::clone(event),
            count: event.count.unwrap_or(1),
            other_paths: Vec::new(),
        });
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.others = self.others.saturating_add(other.others);
        self.notices.extend(other.notices);
        other
            .rules
            .into_iter()
            .chain(other.observations)
            .for_each(|it| self.add_rule(it));
        self
    }

    fn add_rule(&mut self, new: RuleRefusals) {
        let (list, is_notice) = match new.first.action {
            EventAction::Notice => (&mut self.observations, true),
            _ => (&mut self.rules, false),
        };
        let has_room = list.len() < if is_notice { MAX_NOTICES } else { MAX_RULES };
        match list.iter_mut().find(|it| it.is_same_rule(&new)) {
            Some(known) => known.merge(&new),
            None if has_room => list.push(new),
            None if is_notice => {}
            None => self.others = self.others.saturating_add(new.count),
        }
    }
}

impl RuleRefusals {
    fn is_same_rule(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.first, &other.first);
        (&ours.rule, &ours.message, ours.limit_kind, ours.killed)
            == (
                &theirs.rule,
                &theirs.message,
                theirs.limit_kind,
                theirs.killed,
            )
    }

    fn merge(&mut self, new: &Self) {
        self.count = self.count.saturating_add(new.count);
        for path in new.first.path.iter().chain(&new.other_paths) {
            let is_known =
                self.first.path.as_ref() == Some(path) || self.other_paths.contains(path);
            if !is_known && self.other_paths.len() < MAX_OTHER_PATHS {
                self.other_paths.push(path.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_bounded_and_adds_up() {
        let mut digest = Digest::default();
        for serial in 0..1000 {
            digest.add(&Arc::new(Event {
                rule: Some((serial % 10).to_string()),
                path: Some(format!("/proc/{}/pagemap", serial / 20)),
                count: Some(2),
                ..Event::default()
            }));
        }
        let counts: Vec<_> = digest.rules.iter().map(|it| it.count).collect();
        assert_eq!((counts, digest.others), (vec![200; MAX_RULES], 400));
        assert_eq!(
            digest.rules[0].other_paths,
            ["/proc/1/pagemap", "/proc/2/pagemap"]
        );
    }
}
