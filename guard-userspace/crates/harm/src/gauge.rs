//! Turns what was found about one harm into the [`Gauge`] that reads are judged by.

use guard_common::limits::{
    stream::{BULK, FOLLOWS, Gauge, Notice, PLACE_BYTES},
    verdict::{AUTO, WHOLE},
};

use crate::judge::{Blame, Verdict};

const LEAST_STRIDE: u64 = 256 << 10;
const LONGEST_STRIDE: u64 = 256 << 20;

/// Its fields are those of a [`Gauge`].
pub struct Measure {
    used: u64,
    follows: bool,
    /// How many more bytes the stream may deliver before it is a runaway.
    allowance: Option<u64>,
    room: u64,
    left: u64,
    /// How much the harm has grown since the stream was first measured.
    grown: u64,
    place: Vec<u8>,
    pub stride: u64,
}

impl Default for Measure {
    fn default() -> Self {
        Self {
            used: 0,
            follows: false,
            allowance: None,
            room: 0,
            left: 0,
            grown: 0,
            place: Vec::new(),
            stride: LONGEST_STRIDE,
        }
    }
}

/// A young stream has yet to show what becomes of it.
pub fn first_strides(streamed: u64) -> u64 {
    (streamed / 2).max(LEAST_STRIDE)
}

impl Measure {
    /// `first` is what the stream had delivered when it was first measured.
    pub fn of_discarding(is_discarding: bool, streamed: u64, first: u64, limit: u64) -> Self {
        let distance = limit.checked_sub(streamed).unwrap_or(u64::MAX);
        Self {
            used: if is_discarding { streamed } else { 0 },
            follows: is_discarding,
            grown: streamed.saturating_sub(first),
            stride: (distance / 2).min(streamed / 2).clamp(BULK, LONGEST_STRIDE),
            ..Self::default()
        }
    }

    /// For the pool that is nearest to `limit`. `place` names it, given its index.
    pub fn of_verdicts(
        verdicts: &[Verdict],
        limit: u64,
        place: impl FnOnce(usize) -> Vec<u8>,
    ) -> Self {
        let stride = verdicts
            .iter()
            .map(|it| it.stride)
            .min()
            .unwrap_or(LONGEST_STRIDE);
        let blamed =
            || (verdicts.iter().enumerate()).filter_map(|(at, it)| Some((at, it.left, it.blame?)));
        // In the stream's own bytes.
        let distance = |left: u64, blame: Blame| match limit {
            AUTO => blame.allowance,
            _ if blame.is_last_chance => 0,
            _ => {
                let rest = ((left + blame.used) / WHOLE * limit).saturating_sub(blame.used);
                (rest as f64 / blame.joint_slope) as u64
            }
        };
        let Some((index, left, blame)) = blamed().min_by_key(|it| (distance(it.1, it.2), it.1))
        else {
            return Self::default().within(stride);
        };
        let allowance = blamed().map(|it| it.2.allowance).min();
        let room = left + blame.used;
        let follows = blame.is_countable() || allowance == Some(0);
        Self {
            used: if blame.is_last_chance {
                room
            } else {
                blame.used
            },
            follows,
            allowance: allowance.filter(|_| follows),
            room,
            left,
            grown: blame.used,
            place: place(index),
            stride,
        }
        .within((distance(left, blame) / 4).max(LEAST_STRIDE))
    }

    pub fn within(self, stride: u64) -> Self {
        Self {
            stride: self.stride.min(stride),
            ..self
        }
    }

    /// `seconds` have passed since the stream was first measured.
    pub fn into_gauge(self, notice: &Notice, stride: u64, seconds: f64) -> Gauge {
        let stop_at = self.allowance.map(|it| notice.bytes.saturating_add(it));
        Gauge {
            started_ns: notice.started_ns,
            used: self.used,
            at_bytes: notice.bytes,
            follows: stop_at.unwrap_or(if self.follows { FOLLOWS } else { 0 }),
            next_at: notice.bytes + stride,
            room: self.room,
            left: self.left,
            rate: (self.grown as f64 / seconds.max(1e-4)) as u64,
            place: shortened(&self.place),
        }
    }
}

/// A name's end says the most.
fn shortened(name: &[u8]) -> [u8; PLACE_BYTES] {
    const CUT: &[u8] = b"...";
    let kept = match name.len().checked_sub(PLACE_BYTES) {
        Some(excess) => [CUT, &name[excess + CUT.len() + 1..]].concat(),
        None => name.to_vec(),
    };
    std::array::from_fn(|at| kept.get(at).copied().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use guard_common::limits::{stream::Harm, verdict::RUNAWAY};

    use super::*;

    const MIB: u64 = 1 << 20;

    /// In MiB.
    fn verdict(used: u64, left: u64, allowance: u64) -> Verdict {
        Verdict {
            blame: Some(Blame {
                used: used * MIB,
                allowance: allowance * MIB,
                slope: 1.0,
                joint_slope: 1.0,
                is_last_chance: false,
            }),
            left: left * MIB,
            stride: 100 * MIB,
        }
    }

    fn gauge(verdicts: &[Verdict], limit: u64) -> Gauge {
        let measure = Measure::of_verdicts(verdicts, limit, |index| vec![b'0' + index as u8]);
        let notice = Notice {
            bytes: 500 * MIB,
            ..Notice::default()
        };
        let stride = measure.stride;
        measure.into_gauge(&notice, stride, 1.0)
    }

    #[test]
    fn the_nearest_pool_decides_and_is_named() {
        let gauge = gauge(&[verdict(100, 900, 800), verdict(100, 60, 40)], AUTO);
        assert_eq!((gauge.place[0], gauge.next_at), (b'1', 510 * MIB));
        let level = |request| gauge.level(Harm::Memory, 520 * MIB, request * MIB);
        assert_eq!((level(19) & RUNAWAY, level(20) & RUNAWAY), (0, RUNAWAY));
    }

    #[test]
    fn measurements_crowd_together_near_a_share() {
        let stride =
            |used| (gauge(&[verdict(used, 10_000 - used, 5000)], 3000).next_at / MIB) - 500;
        assert_eq!([100, 2800, 2999].map(stride), [100, 50, 0]);
    }

    #[test]
    fn any_share_trips_at_the_last_chance() {
        let mut last = verdict(1, 3, 0);
        last.blame
            .iter_mut()
            .for_each(|it| it.is_last_chance = true);
        let level = gauge(&[last], 9000).level(Harm::Memory, 500 * MIB, 0);
        assert_eq!(level, RUNAWAY | (WHOLE - 1));
    }

    #[test]
    fn a_long_name_keeps_its_end_and_its_terminator() {
        let name = format!("{}/end", "/folder".repeat(40));
        let kept = guard_text::terminated(&shortened(name.as_bytes())).unwrap();
        assert!(kept.starts_with("...") && kept.ends_with("/end") && kept.len() < PLACE_BYTES);
    }
}
