//! Folds the repeats of an event into one line a second, with a count.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::{
    RunEvent,
    model::{Event, EventAction, LimitKind, TableKind},
    path,
};

const INTERVAL: Duration = Duration::from_secs(1);
/// Past this many distinct groups, events pass unfolded.
const MAX_GROUPS: usize = 1024;

/// Events with the same key are repeats.
#[derive(PartialEq, Eq, Hash)]
struct GroupKey {
    action: EventAction,
    enforced: Option<bool>,
    uid: Option<u32>,
    run: u64,
    table: Option<TableKind>,
    /// Policy, rule, cgroup and task.
    names: [Option<String>; 4],
    /// In audit mode each file and limit keeps its own line, because `report --suggest` needs them.
    evidence: Option<(String, Option<LimitKind>)>,
}

struct FoldGroup {
    written: Instant,
    /// Boxed, because most groups have none.
    waiting: Option<Box<RunEvent>>,
}

#[derive(Default)]
pub struct Coalescer {
    groups: HashMap<GroupKey, FoldGroup>,
}

impl Coalescer {
    /// Returns the event if it is to be written now.
    pub fn offer(&mut self, mut next: RunEvent, now: Instant) -> Option<RunEvent> {
        let key = GroupKey::of(&next);
        if let Some(group) = self.groups.get_mut(&key) {
            if let Some(RunEvent { event: earlier, .. }) = group.waiting.as_deref() {
                let counts = next.event.count.zip(earlier.count);
                next.event.count = counts.map(|(new, old)| new.saturating_add(old));
                next.event.bytes = next.event.bytes.max(earlier.bytes);
            }
            group.waiting = Some(Box::new(next));
            return None;
        }
        if self.groups.len() < MAX_GROUPS {
            let group = FoldGroup {
                written: now,
                waiting: None,
            };
            self.groups.insert(key, group);
        }
        Some(next)
    }

    /// The lines that have waited for their second. A group with no repeat in that second ends.
    pub fn due(&mut self, now: Instant) -> Vec<RunEvent> {
        let mut lines = Vec::new();
        self.groups.retain(|_, group| {
            if now < group.written + INTERVAL {
                return true;
            }
            group.written = now;
            group.waiting.take().map(|line| lines.push(*line)).is_some()
        });
        lines
    }

    /// The waiting lines that concern one run, or all, whether due or not.
    pub fn flush(&mut self, run: Option<u64>) -> Vec<RunEvent> {
        let ended = self.groups.extract_if(|key, group| {
            let waiting = group.waiting.as_ref();
            run.is_none_or(|run| key.run == run || waiting.is_some_and(|line| line.concerns(run)))
        });
        ended
            .filter_map(|(_, group)| Some(*group.waiting?))
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }
}

impl GroupKey {
    fn of(RunEvent { event, run, .. }: &RunEvent) -> Self {
        Self {
            action: event.action,
            enforced: event.enforced,
            uid: event.uid,
            run: *run,
            table: event.table,
            names: [&event.policy, &event.rule, &event.cgroup, &event.task].map(Clone::clone),
            evidence: (event.enforced == Some(false))
                .then(|| (stable_path(event), event.limit_kind)),
        }
    }
}

fn stable_path(event: &Event) -> String {
    let logged = event.path.as_deref().unwrap_or_default();
    path::stable(logged, event.own == Some(true)).concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(rule: &str, path: &str, enforced: bool) -> RunEvent {
        let event = Event {
            rule: Some(rule.into()),
            path: Some(path.into()),
            enforced: Some(enforced),
            count: Some(1),
            ..Event::default()
        };
        event.into()
    }

    #[test]
    fn a_flood_is_a_line_a_second_and_adds_up() {
        let (mut coalescer, start) = (Coalescer::default(), Instant::now());
        let mut lines = Vec::new();
        for millisecond in 0..3500 {
            let now = start + Duration::from_millis(millisecond);
            lines.extend(coalescer.due(now));
            lines.extend(coalescer.offer(refusal("a", "/dev/zero", true), now));
        }
        assert!(
            coalescer
                .offer(refusal("b", "/dev/zero", true), start)
                .is_some()
        );
        lines.extend(coalescer.flush(None));
        let counts: Vec<_> = lines.iter().filter_map(|line| line.event.count).collect();
        assert_eq!(counts, [1, 999, 1000, 1000, 500]);
        assert!(coalescer.is_empty());
    }

    #[test]
    fn audit_names_every_file_but_not_every_process() {
        let (mut coalescer, now) = (Coalescer::default(), Instant::now());
        for (path, is_new) in [
            ("/proc/1/pagemap", true),
            ("/proc/2/pagemap", true),
            ("/proc/3/task/4/pagemap", false),
            ("/proc/irq/10/smp_affinity", true),
            ("/proc/irq/11/smp_affinity", true),
        ] {
            let written = coalescer.offer(refusal("a", path, false), now);
            assert_eq!(written.is_some(), is_new, "{path}");
        }
    }

    #[test]
    fn a_quiet_group_ends() {
        let (mut coalescer, now) = (Coalescer::default(), Instant::now());
        coalescer.offer(refusal("a", "/dev/zero", true), now);
        assert!(coalescer.due(now + INTERVAL).is_empty() && coalescer.is_empty());
    }
}
