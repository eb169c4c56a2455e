//! Tells when so many streams draw on a pool that it would be gone before each was seen to grow.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use guard_common::stream::{BULK, NOISE};

use super::cushion;

/// Fewer streams than this take their first MiBs out of the cushion.
const LEAST_STREAMS: u64 = 8;
/// Streams that were measured this far apart may never have run together.
const TOGETHER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Crowd {
    /// By account: when it was last measured, and the most that it has found left.
    streams: HashMap<u64, (Instant, u64)>,
    /// While no more than this is left. It outlasts the streams that were refused, for those that start late.
    margin: Option<u64>,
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
        let margin = is_crowd.then(|| cushion(room) + count * BULK);
        self.margin = self.margin.max(margin).filter(|&it| left <= it);
    }

    pub fn is_at_margin(&self) -> bool {
        self.margin.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_many_streams_and_a_fall_and_ends_when_room_is_back() {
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

        let (mut crowd, later) = (after(20, 2), now + 5 * TOGETHER);
        crowd.note(21, 9 * BULK, 9 * BULK, later);
        assert!(crowd.is_at_margin(), "for one that starts late");
        crowd.note(22, 40 * BULK, 40 * BULK, later);
        assert!(!crowd.is_at_margin());
    }
}
