//! Counts refusals for the metrics, in a bounded number of series.

use std::collections::HashMap;

use guard_events::model::{Event, EventAction};
use prometheus_client::{
    encoding::EncodeLabelSet,
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
    },
    registry::Registry,
};

/// Namespaces come and go without end. Past this many series, new namespaces count as `OTHER`. Past
/// twice as many, so do policies and rules.
const MAX_SERIES: usize = 1000;
/// No namespace, policy or rule can have this name.
const OTHER: &str = "(other)";
/// The `rule` label of a refusal that no rule decided: the run has used up its quota of a table.
const LEAK: &str = "(leak)";

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Series {
    namespace: String,
    policy: String,
    rule: String,
    action: &'static str,
    enforced: bool,
}

#[derive(Default)]
pub struct Refusals {
    series: HashMap<Series, u64>,
    lost: u64,
}

impl Refusals {
    pub fn count(&mut self, event: &Event) {
        let count = event.count.unwrap_or(1);
        let action = match event.action {
            EventAction::Deny => "deny",
            EventAction::Cap => "cap",
            EventAction::Total
            | EventAction::Unseen
            | EventAction::Notice
            | EventAction::Pause
            | EventAction::Resume => {
                return;
            }
            EventAction::Lost => {
                self.lost += count;
                return;
            }
        };
        let mut series = Series {
            namespace: (event.pod.as_ref()).map_or_else(String::new, |pod| pod.namespace.clone()),
            policy: event.policy.clone().unwrap_or_default(),
            rule: match event.table {
                Some(_) => LEAK.into(),
                None => event.rule.clone().unwrap_or_default(),
            },
            action,
            enforced: event.enforced.unwrap_or(true),
        };
        let overflows = |series: &Series, limit| {
            self.series.len() >= limit && !self.series.contains_key(series)
        };
        if overflows(&series, MAX_SERIES) {
            series.namespace = OTHER.into();
        }
        if overflows(&series, 2 * MAX_SERIES) {
            (series.policy, series.rule) = (OTHER.into(), OTHER.into());
        }
        *self.series.entry(series).or_default() += count;
    }

    pub(super) fn register(&self, registry: &mut Registry, unwritten: u64) {
        let family = Family::<Series, Counter>::default();
        for (series, &count) in &self.series {
            family.get_or_create(series).inc_by(count);
        }
        let help = "Opens and reads that a rule refused, or would have";
        registry.register("refusals", help, family);
        let help = "Refusals whose details were dropped";
        let lost = ConstCounter::new(self.lost + unwritten);
        registry.register("events_lost", help, lost);
    }
}

#[cfg(test)]
mod tests {
    use guard_events::model::TableKind;
    use serde_json::json;

    use super::*;
    use crate::metrics::Snapshot;

    fn event(action: &str, namespace: &str, rule: &str) -> Event {
        serde_json::from_value(json!({
            "action": action, "enforced": true, "policy": "p", "rule": rule, "count": 3,
            "pod": {"namespace": namespace, "name": "n", "uid": "u"},
        }))
        .unwrap()
    }

    #[test]
    fn folded_and_lost_events_count_in_full() {
        let mut refusals = Refusals::default();
        for action in ["cap", "cap", "total", "lost"] {
            refusals.count(&event(action, "a", "r\"\n"));
        }
        let text = Snapshot::default().render(&refusals);
        let labels = r#"namespace="a",policy="p",rule="r\"\n",action="cap",enforced="true""#;
        assert!(
            text.contains(&format!("readguard_refusals_total{{{labels}}} 6\n")),
            "{text}"
        );
        assert!(text.contains("readguard_events_lost_total 3\n"));
    }

    #[test]
    fn a_leak_is_not_counted_under_a_rule() {
        let mut refusals = Refusals::default();
        refusals.count(&Event {
            table: Some(TableKind::Files),
            ..event("cap", "a", "zero")
        });
        let text = Snapshot::default().render(&refusals);
        assert!(text.contains(r#"rule="(leak)""#) && !text.contains("zero"));
    }

    #[test]
    fn series_are_bounded_and_still_add_up() {
        let mut refusals = Refusals::default();
        for number in 0..5000 {
            refusals.count(&event("deny", &format!("n{number}"), &format!("r{number}")));
        }
        let text = Snapshot::default().render(&refusals);
        let counts: Vec<u64> = (text.lines())
            .filter(|line| line.starts_with("readguard_refusals_total"))
            .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
            .collect();
        assert_eq!(
            (counts.len(), counts.iter().sum()),
            (2 * MAX_SERIES + 1, 15_000)
        );
    }
}
