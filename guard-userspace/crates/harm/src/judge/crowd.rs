//! Detects a crowd: so many streams on one pool that it would run out before each was seen to grow.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use guard_common::limits::stream::{BULK, NOISE};

use super::cushion::cushion;

/// With fewer streams, the cushion covers the first, unmeasured MiB of each.
const MIN_STREAMS: u64 = 8;
/// Streams that were measured this far apart may never have run together.
const CONCURRENT_WITHIN: Duration = Duration::from_secs(1);
/// How long after the others a member of a crowd may first be scheduled.
const LATE_START: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct CrowdDetector {
    /// By stream: when it was last measured, and the most that was left during its life.
    streams: HashMap<u64, (Instant, u64)>,
    /// The margin that has been reached, and its expiry. It outlasts the streams that were refused.
    margin: Option<(u64, Instant)>,
}

impl CrowdDetector {
    pub fn record(&mut self, stream: u64, most_left: u64, left: u64, now: Instant) {
        self.streams.insert(stream, (now, most_left));
        self.streams.retain(|_, it| now < it.0 + CONCURRENT_WITHIN);
        let count = self.streams.len() as u64;
        let room = self.streams.values().map(|it| it.1).fold(left, Ord::max);
        // Short streams that follow one another take nothing in total, and are no crowd.
        let is_crowd = count >= MIN_STREAMS && room - left >= count * NOISE;
        // As many again may be in their first MiB, which is not measured.
        let margin = is_crowd.then(|| (cushion(room) + count * BULK, now + LATE_START));
        let applies = |it: &(u64, Instant)| left <= it.0 && now < it.1;
        self.margin = self.margin.filter(applies).max(margin.filter(applies));
    }

    pub fn is_at_margin(&self) -> bool {
        self.margin.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_needs_many_streams_and_a_fall_and_ends_with_room_or_time() {
        let now = Instant::now();
        // In MiB, with ten left at the end.
        let after = |count: u64, each: u64| {
            let mut crowd = CrowdDetector::default();
            for stream in 1..=count {
                let left = (10 + (count - stream) * each) * BULK;
                crowd.record(stream, left, left, now);
            }
            crowd
        };
        assert!(!after(7, 2).is_at_margin());
        assert!(!after(100, 0).is_at_margin());

        let applies_after = |seconds: u32, left: u64| {
            let mut crowd = after(20, 2);
            crowd.record(
                21,
                left * BULK,
                left * BULK,
                now + seconds * CONCURRENT_WITHIN,
            );
            crowd.is_at_margin()
        };
        assert!(applies_after(2, 9), "for one that starts late");
        assert!(!applies_after(2, 40) && !applies_after(4, 9));
    }
}
