//! Warnings for `kubectl describe pod`, at a rate that the API server can bear.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use guard_error::Failure;
use guard_events::{
    model::{Action, Event},
    render,
};

use crate::workloads::model::PodRef;

/// A pod hears of one rule once in this time.
const REPEAT: Duration = Duration::from_secs(600);
/// A node posts up to `BURST` notices at once, and then one each `INTERVAL`.
const BURST: u32 = 25;
const INTERVAL: Duration = Duration::from_secs(10);
/// The API server takes 1,024 bytes.
const MESSAGE_BYTES: usize = 1000;

#[derive(Debug)]
pub struct Notice {
    pub pod: PodRef,
    pub reason: &'static str,
    pub message: String,
    /// Notices on one pod with the same reason and topic are repeats.
    topic: String,
}

impl Notice {
    pub fn of_refusal(pod: PodRef, event: &Event) -> Option<Self> {
        if let Some(table) = event.table {
            let sentence = render::sentence(event);
            let message = sentence.trim_start_matches(&event.time).trim();
            return Some(Self::new(pod, "ShareUsedUp", format!("{table:?}"), message));
        }
        let (policy, rule) = (event.policy.as_ref()?, event.rule.as_ref()?);
        let how = match (event.action, event.limit) {
            (Action::Total | Action::Lost | Action::Unseen | Action::Pause | Action::Resume, _) => {
                return None;
            }
            (Action::Deny, _) => "with EACCES".to_owned(),
            (Action::Cap, Some(limit)) => {
                format!("with EFBIG at its limit of {}", guard_text::size(limit))
            }
            (Action::Cap, None) => "with EFBIG".to_owned(),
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
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        Self {
            pod,
            reason,
            message,
            topic,
        }
    }
}

#[derive(Default)]
pub struct Limiter {
    /// Bounded by the rate: `BURST + REPEAT / INTERVAL` entries.
    posted: HashMap<(String, &'static str, String), Instant>,
    /// When the whole burst is available again.
    refilled: Option<Instant>,
}

impl Limiter {
    pub fn admits(&mut self, notice: &Notice, now: Instant) -> bool {
        let refilled = self.refilled.map_or(now, |refilled| refilled.max(now)) + INTERVAL;
        if refilled > now + INTERVAL * BURST {
            return false;
        }
        self.posted.retain(|_, posted| now < *posted + REPEAT);
        let key = (notice.pod.uid.clone(), notice.reason, notice.topic.clone());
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

    fn notice(number: u32, rule: &str, enforced: bool) -> Notice {
        Notice::of_refusal(pod(number), &refusal(rule, enforced)).unwrap()
    }

    #[test]
    fn a_notice_explains_the_error_in_bounded_text() {
        assert_eq!(
            notice(1, "pagemap", true).message,
            r"Rule pagemap of policy agents refused a read of /proc/1/pagemap by py\n, with EFBIG at its limit of 1 MiB."
        );
        assert_eq!(notice(1, "pagemap", false).reason, "ReadAudited");
        assert!(notice(1, &"é".repeat(2000), true).message.len() <= MESSAGE_BYTES);
        let total = Event {
            action: Action::Total,
            ..refusal("pagemap", false)
        };
        assert!(Notice::of_refusal(pod(1), &total).is_none());
    }

    #[test]
    fn a_flood_on_one_rule_hides_no_other() {
        let (mut limiter, now) = (Limiter::default(), Instant::now());
        let flood = notice(1, "zero", true);
        assert_eq!((0..1000).filter(|_| limiter.admits(&flood, now)).count(), 1);
        assert!(limiter.admits(&notice(1, "pagemap", true), now));
        assert!(limiter.admits(&notice(2, "zero", true), now));
        assert!(limiter.admits(&flood, now + REPEAT));
    }

    #[test]
    fn a_node_keeps_to_its_rate() {
        let (mut limiter, now) = (Limiter::default(), Instant::now());
        let mut admitted = |pods: std::ops::Range<u32>, now| {
            (pods.filter(|&pod| limiter.admits(&notice(pod, "zero", true), now))).count()
        };
        assert_eq!(admitted(0..100, now), BURST as usize);
        assert_eq!(admitted(100..200, now + INTERVAL * 3), 3);
    }
}
