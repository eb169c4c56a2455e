//! The least that an action must give for recorded work to pass.

use guard_common::limits::verdict::{AUTO, Kind, WHOLE};
use guard_policy::model::{Action, Limits};

use super::evidence::{Evidence, HARMS, LONGEST_HONEST_RUN};

/// A higher `maxBytes`, as for a swap file, no longer stops a reader that keeps it all.
const HARMLESS_BYTES: u64 = 256 << 20;

pub fn loosened(action: Action, evidence: &Evidence) -> Action {
    let mut backstop = evidence.baseline_limits();
    match action {
        Action::Allow => Action::Allow,
        // A denial is the strictest finding: had this one applied, it would have been reported.
        Action::Deny if !evidence.was_denied => Action::Deny,
        // No size is known, but an endless file must still not run free.
        Action::Deny => {
            backstop.extend(
                backstop
                    .get(Kind::Sequential)
                    .map(|_| (Kind::Sequential, LONGEST_HONEST_RUN)),
            );
            Action::with_limits(with_room_to_walk(raised(backstop, evidence)).iter())
        }
        Action::Cap(limits) => {
            let mut new = raised(limits, evidence);
            if new.get(Kind::Sequential) != limits.get(Kind::Sequential) {
                new = with_room_to_walk(new);
            }
            if new != limits && new.get(Kind::Bytes) > Some(HARMLESS_BYTES) {
                let is_missing = |&(kind, _): &(Kind, u64)| {
                    matches!(kind, Kind::Retained | Kind::Memory | Kind::Disk)
                        && limits.get(kind).is_none()
                };
                new.extend(backstop.iter().filter(is_missing));
            }
            Action::Cap(new)
        }
    }
}

fn raised(limits: Limits, evidence: &Evidence) -> Limits {
    let raise = |(kind, limit): (Kind, u64)| {
        let used = match kind {
            Kind::Bytes => Some(evidence.bytes),
            // It may have been hidden by a lower limit.
            Kind::Sequential if limit >= evidence.lowest_limit() => Some(evidence.bytes),
            Kind::Walked => evidence.most_walked(),
            _ => evidence.used(kind),
        };
        let Some(used) = used.filter(|&used| used >= limit) else {
            return (kind, limit);
        };
        let is_harm = HARMS.iter().any(|harm| harm.0 == kind);
        let ceiling = evidence.baseline_limits().get(kind).filter(|_| is_harm);
        (
            kind,
            with_headroom(kind, used)
                .min(ceiling.unwrap_or(u64::MAX))
                .max(limit),
        )
    };
    limits.iter().map(raise).collect()
}

/// One file that is streamed to its limit must not use up the walk.
fn with_room_to_walk(mut limits: Limits) -> Limits {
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
        // Past a third, only `auto` leaves room for the copies that a harness makes.
        let share = Some(wanted.next_multiple_of(per_cent)).filter(|&it| it <= WHOLE / 3);
        return share.unwrap_or(AUTO);
    }
    let unit = [1 << 30, 1 << 20].into_iter().find(|&unit| wanted >= unit);
    wanted.next_multiple_of(unit.unwrap_or(1 << 10))
}
