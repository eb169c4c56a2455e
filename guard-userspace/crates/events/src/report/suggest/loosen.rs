//! Works out the strictest action that lets the recorded reads of a file pass.

use guard_common::limits::usage::{AUTO, Kind, WHOLE};
use guard_policy::model::{Action, Limits};

use super::evidence::{Evidence, HARM_LIMITS, MAX_PLAUSIBLE_SEQUENTIAL};

/// Above this, as for a swap file, `maxBytes` alone no longer stops a reader from exhausting memory.
const HARMLESS_BYTES: u64 = 256 << 20;

pub fn loosened(action: Action, evidence: &Evidence) -> Action {
    let mut baseline = evidence.baseline_limits();
    match action {
        Action::Allow => Action::Allow,
        // Events name the strictest rule. No denial was logged, so this one did not apply to the reader.
        Action::Deny if !evidence.was_denied => Action::Deny,
        // A denial logs no size, but an endless file still needs a cap, so it gets `baseline`'s.
        Action::Deny => {
            if baseline.get(Kind::Sequential).is_some() {
                baseline.extend([(Kind::Sequential, MAX_PLAUSIBLE_SEQUENTIAL)]);
            }
            Action::with_limits(with_walk_raised(raised(baseline, evidence)).iter())
        }
        Action::Cap(limits) => {
            let mut new = raised(limits, evidence);
            if new.get(Kind::Sequential) != limits.get(Kind::Sequential) {
                new = with_walk_raised(new);
            }
            if new != limits && new.get(Kind::Bytes) > Some(HARMLESS_BYTES) {
                let is_missing = |&(kind, _): &(Kind, u64)| {
                    matches!(kind, Kind::Retained | Kind::Memory | Kind::Disk)
                        && limits.get(kind).is_none()
                };
                new.extend(baseline.iter().filter(is_missing));
            }
            Action::Cap(new)
        }
    }
}

fn raised(limits: Limits, evidence: &Evidence) -> Limits {
    let raise = |(kind, limit): (Kind, u64)| {
        let used = match kind {
            Kind::Bytes => Some(evidence.bytes),
            // This limit may have been passed too, though only a lower one was logged.
            Kind::Sequential if limit >= evidence.lowest_limit() => Some(evidence.bytes),
            Kind::Walked => evidence.most_walked(),
            _ => evidence.used(kind),
        };
        let Some(used) = used.filter(|&used| used >= limit) else {
            return (kind, limit);
        };
        let is_harm = HARM_LIMITS.iter().any(|harm| harm.0 == kind);
        let ceiling = evidence.baseline_limits().get(kind).filter(|_| is_harm);
        let wanted = with_headroom(kind, used).min(ceiling.unwrap_or(u64::MAX));
        (kind, wanted.max(limit))
    };
    limits.iter().map(raise).collect()
}

/// One file that is read up to `maxSequential` must not use up `maxWalked`.
fn with_walk_raised(mut limits: Limits) -> Limits {
    let both = limits.get(Kind::Walked).zip(limits.get(Kind::Sequential));
    limits.extend(both.map(|(walked, sequential)| (Kind::Walked, walked.max(2 * sequential))));
    limits
}

/// Half as much again, rounded up to a whole per cent, KiB, MiB or GiB.
fn with_headroom(kind: Kind, used: u64) -> u64 {
    let wanted = used.min(i64::MAX as u64 / 2);
    let wanted = wanted + wanted.div_ceil(2);
    if kind.is_share() {
        let per_cent = WHOLE / 100;
        // Past a third, only `auto` leaves room for the copies that an agent makes of a tool's output.
        let share = Some(wanted.next_multiple_of(per_cent)).filter(|&it| it <= WHOLE / 3);
        return share.unwrap_or(AUTO);
    }
    let unit = [1 << 30, 1 << 20].into_iter().find(|&unit| wanted >= unit);
    wanted.next_multiple_of(unit.unwrap_or(1 << 10))
}
