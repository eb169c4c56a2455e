//! Refusals that an agent has yet to hear of, summed up by rule.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{Action, Event};

const MAX_RULES: usize = 8;
const MAX_OTHER_PATHS: usize = 2;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Digest {
    pub rules: Vec<Repeats>,
    /// Refusals by further rules.
    pub others: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Repeats {
    pub first: Arc<Event>,
    pub count: u64,
    /// A few of the other files.
    pub other_paths: Vec<String>,
}

impl Digest {
    /// What is only audited changes nothing for the agent.
    pub fn takes(event: &Event) -> bool {
        matches!(event.action, Action::Deny | Action::Cap) && event.enforced == Some(true)
    }

    pub fn add(&mut self, event: &Arc<Event>) {
        self.add_repeats(Repeats {
            first: Arc::clone(event),
            count: event.count.unwrap_or(1),
            other_paths: Vec::new(),
        });
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.others = self.others.saturating_add(other.others);
        other.rules.into_iter().for_each(|it| self.add_repeats(it));
        self
    }

    fn add_repeats(&mut self, new: Repeats) {
        let has_room = self.rules.len() < MAX_RULES;
        match self.rules.iter_mut().find(|it| it.is_like(&new)) {
            Some(known) => known.absorb(&new),
            None if has_room => self.rules.push(new),
            None => self.others = self.others.saturating_add(new.count),
        }
    }
}

impl Repeats {
    fn is_like(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.first, &other.first);
        (&ours.rule, &ours.message, ours.limit_kind)
            == (&theirs.rule, &theirs.message, theirs.limit_kind)
    }

    fn absorb(&mut self, new: &Self) {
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
