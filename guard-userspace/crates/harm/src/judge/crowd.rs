//! Tells when so many streams draw on a pool that it would be gone before each was seen to grow.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use guard_common::limits::stream::{BULK, NOISE};

use super::cushion;

/// Fewer streams than this take their first MiBs out of the cushion.
const LEAST_STREAMS: u64 = 8;
/// Streams that were measured this far apart may never have run together.
const TOGETHER: Duration = Duration::from_secs(1);
/// How long after the others one of a crowd may get its first turn.
const STRAGGLING: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Crowd {
    /// By account: when it was last measured, and the most that it has found left.
    streams: HashMap<u64, (Instant, u64)>,
    /// While no more than this is left, and when it lapses. It outlasts the streams that were refused.
    margin: Option<(u64, Instant)>,
}

impl Crowd {
    pub fn note(&mut self, account: u64, most_left: u64, left: u64, now: Instant) {
        self.streams.insert(account, (now, most_left));
        self.streams.retain(|_, it| now < it.0 + TOGETHER);
        let count = self.streams.len() as u64;
        let room = self.streams.values().map(|it| it.1).fold(left, Ord::max);
        // Short streams that follow one another take nothing in all.
        let is_crowd = count >= LEAST_STREAMS && room - left >= count * NOISE;
        // As many again may be in their first MiB, which is not measured.
        let margin = is_crowd.then(|| (cushion(room) + count * BULK, now + STRAGGLING));
        let holds = |it: &(u64, Instant)| left <= it.0 && now < it.1;
        self.margin = self.margin.filter(holds).max(margin.filter(holds));
    }

    pub fn is_at_margin(&self) -> bool {
        self.margin.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_many_streams_and_a_fall_and_ends_with_room_or_with_time() {
        let now = Instant::now();
        // In MiB, with ten left at the end.
        let after = |count: u64, each: u64| {
            let mut crowd = Crowd::default();
            for account in 1..=count {
                let left = (10 + (count - account) * each) * BULK;
                crowd.note(account, left, left, now);
            }
            crowd
        };
        assert!(!after(7, 2).is_at_margin());
        assert!(!after(100, 0).is_at_margin());

        let holds_after = |seconds: u32, left: u64| {
            let mut crowd = after(20, 2);
            crowd.note(21, left * BULK, left * BULK, now + seconds * TOGETHER);
            crowd.is_at_margin()
        };
        assert!(holds_after(2, 9), "for one that starts late");
        assert!(!holds_after(2, 40) && !holds_after(4, 9));
    }
}
