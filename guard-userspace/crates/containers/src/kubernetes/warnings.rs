//! Kubernetes Events for `kubectl describe pod`, at a rate that the API server can bear.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use guard_error::Failure;
use guard_events::{
    model::{Event, EventAction},
    render,
};

use crate::workloads::model::PodRef;

/// A pod gets one warning for each rule in this time.
const REPEAT_INTERVAL: Duration = Duration::from_secs(600);
/// A node posts up to `BURST` warnings at once, and then one each `INTERVAL`.
const BURST: u32 = 25;
const INTERVAL: Duration = Duration::from_secs(10);
/// The API server takes 1,024 bytes.
const MAX_MESSAGE_BYTES: usize = 1000;

#[derive(Debug)]
pub struct PodWarning {
    pub pod: PodRef,
    pub reason: &'static str,
    pub message: String,
    /// Warnings on one pod with the same reason and topic are repeats.
    topic: String,
}

impl PodWarning {
    pub fn of_refusal(pod: PodRef, event: &Event) -> Option<Self> {
        if let Some(table) = event.table {
            let sentence = render::sentence(event);
            let message = sentence.trim_start_matches(&event.time).trim();
            return Some(Self::new(pod, "ShareUsedUp", format!("{table:?}"), message));
        }
        let (policy, rule) = (event.policy.as_ref()?, event.rule.as_ref()?);
        let how = match (event.action, event.limit) {
            (EventAction::Deny, _) => "with EACCES".to_owned(),
            (EventAction::Cap, Some(limit)) => {
                format!("with EFBIG at its limit of {}", guard_text::size(limit))
            }
            (EventAction::Cap, None) => "with EFBIG".to_owned(),
            _ => return None,
        };
        let (reason, verb) = match event.enforced {
            Some(false) => ("ReadAudited", "would have refused"),
            _ => ("ReadRefused", "refused"),
        };
        let path = event.path.as_deref().unwrap_or("a pseudo-file");
        let reader = event.comm.as_deref().unwrap_or("a process");
        let advice = event.message.as_deref().unwrap_or_default();
        let message = format!(
            "Rule {rule} of policy {policy} {verb} a read of {path} by {reader}, {how}. {advice}"
        );
        Some(Self::new(pod, reason, format!("{policy}/{rule}"), &message))
    }

    pub fn of_failure(pod: PodRef, reason: &'static str, failure: &Failure) -> Self {
        Self::new(pod, reason, failure.code.clone(), &failure.one_line())
    }

    fn new(pod: PodRef, reason: &'static str, topic: String, message: &str) -> Self {
        let mut message = guard_text::printable(message.trim_end()).into_owned();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self {
            pod,
            reason,
            message,
            topic,
        }
    }
}

#[derive(Default)]
pub struct WarningLimiter {
    /// Bounded by the rate: `BURST + REPEAT_INTERVAL / INTERVAL` entries.
    posted: HashMap<(String, &'static str, String), Instant>,
    /// When the whole burst is available again.
    refilled: Option<Instant>,
}

impl WarningLimiter {
    pub fn allows(&mut self, warning: &PodWarning, now: Instant) -> bool {
        let refilled = self.refilled.map_or(now, |refilled| refilled.max(now)) + INTERVAL;
        if refilled > now + INTERVAL * BURST {
            return false;
        }
        self.posted
            .retain(|_, posted| now < *posted + REPEAT_INTERVAL);
        let key = (
            warning.pod.uid.clone(),
            warning.reason,
            warning.topic.clone(),
        );
        if self.posted.contains_key(&key) {
            return false;
        }
        self.posted.insert(key, now);
        self.refilled = Some(refilled);
        true
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(number: u32) -> PodRef {
        PodRef {
            namespace: "a".into(),
            name: "b".into(),
            uid: number.to_string(),
        }
    }

    fn refusal(rule: &str, enforced: bool) -> Event {
        serde_json::from_value(json!({
            "action": "cap", "enforced": enforced, "policy": "agents", "rule": rule,
            "path": "/proc/1/pagemap", "comm": "py\n", "limit": 1 << 20,
        }))
        .unwrap()
    }

    fn warning(number: u32, rule: &str, enforced: bool) -> PodWarning {
        PodWarning::of_refusal(pod(number), &refusal(rule, enforced)).unwrap()
    }

    #[test]
    fn a_warning_explains_the_error_in_bounded_text() {
        assert_eq!(
            warning(1, "pagemap", true).message,
            r"Rule pagemap of policy agents refused a read of /proc/1/pagemap by py\n, with EFBIG at its limit of 1 MiB."
        );
        assert_eq!(warning(1, "pagemap", false).reason, "ReadAudited");
        assert!(warning(1, &"é".repeat(2000), true).message.len() <= MAX_MESSAGE_BYTES);
        let total = Event {
            action: EventAction::Total,
            ..refusal("pagemap", false)
        };
        assert!(PodWarning::of_refusal(pod(1), &total).is_none());
    }

    #[test]
    fn a_flood_on_one_rule_hides_no_other() {
        let (mut limiter, now) = (WarningLimiter::default(), Instant::now());
        let flood = warning(1, "zero", true);
        assert_eq!((0..1000).filter(|_| limiter.allows(&flood, now)).count(), 1);
        assert!(limiter.allows(&warning(1, "pagemap", true), now));
        assert!(limiter.allows(&warning(2, "zero", true), now));
        assert!(limiter.allows(&flood, now + REPEAT_INTERVAL));
    }

    #[test]
    fn a_node_keeps_to_its_rate() {
        let (mut limiter, now) = (WarningLimiter::default(), Instant::now());
        let mut allowed = |pods: std::ops::Range<u32>, now| {
            (pods.filter(|&pod| limiter.allows(&warning(pod, "zero", true), now))).count()
        };
        assert_eq!(allowed(0..100, now), BURST as usize);
        assert_eq!(allowed(100..200, now + INTERVAL * 3), 3);
    }
}
