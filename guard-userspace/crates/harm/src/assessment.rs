//! Reduces the verdicts on one harm's pools to the [`Measurement`] that reads are judged by.

use guard_common::limits::{
    stream::{BULK, MeasureRequest, Measurement, NO_END, PLACE_BYTES},
    usage::{AUTO, WHOLE},
};

use crate::judge::{Blame, MAX_STRIDE, MIN_STRIDE, PoolVerdict};

/// One harm of one stream. The fields without comments are those of a [`Measurement`].
#[derive(Default)]
pub struct Assessment {
    used: u64,
    /// Whether each byte that is read counts as one more byte of harm.
    is_counted: bool,
    /// How many more bytes the stream may deliver before it is a runaway.
    allowance: Option<u64>,
    room: u64,
    left: u64,
    /// How much the harm has grown since the stream was first measured.
    grown: u64,
    place: Vec<u8>,
    /// How many bytes the stream may deliver before it is measured again.
    pub stride: u64,
}

impl Assessment {
    pub fn harmless() -> Self {
        Self {
            stride: MAX_STRIDE,
            ..Self::default()
        }
    }

    /// `first` is what the stream had delivered when it was first measured.
    pub fn of_discarding(is_discarding: bool, streamed: u64, first: u64, limit: u64) -> Self {
        let distance = limit.checked_sub(streamed).unwrap_or(u64::MAX);
        Self {
            used: if is_discarding { streamed } else { 0 },
            is_counted: is_discarding,
            grown: streamed.saturating_sub(first),
            stride: (distance / 2).min(streamed / 2).clamp(BULK, MAX_STRIDE),
            ..Self::default()
        }
    }

    /// Assesses the pool that is nearest to `limit`. `place` names a pool, given its index.
    pub fn of_verdicts(
        verdicts: &[PoolVerdict],
        limit: u64,
        place: impl FnOnce(usize) -> Vec<u8>,
    ) -> Self {
        let stride = (verdicts.iter().map(|it| it.stride)).fold(MAX_STRIDE, Ord::min);
        let blamed =
            || (verdicts.iter().enumerate()).filter_map(|(at, it)| Some((at, it.left, it.blame?)));
        // How many more bytes the stream can deliver before it reaches the limit.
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
            return Self::harmless().limit_stride(stride);
        };
        let allowance = blamed().map(|it| it.2.allowance).min();
        let is_counted = blame.is_countable() || allowance == Some(0);
        Self {
            // Any share trips when all the room is used.
            used: blame.used + if blame.is_last_chance { left } else { 0 },
            is_counted,
            allowance: allowance.filter(|_| is_counted),
            room: left + blame.used,
            left,
            grown: blame.used,
            place: place(index),
            stride,
        }
        // Measurements get closer together as the limit gets nearer.
        .limit_stride(distance(left, blame) / 4)
    }

    pub fn limit_stride(mut self, stride: u64) -> Self {
        self.stride = self.stride.min(stride.max(MIN_STRIDE));
        self
    }

    /// `seconds` is the time since the stream was first measured.
    pub fn into_measurement(
        self,
        request: &MeasureRequest,
        stride: u64,
        seconds: f64,
    ) -> Measurement {
        let stop_at = self.allowance.map(|it| request.bytes.saturating_add(it));
        Measurement {
            started_ns: request.started_ns,
            used: self.used,
            at_bytes: request.bytes,
            grows_until: stop_at.unwrap_or(if self.is_counted { NO_END } else { 0 }),
            next_at: request.bytes + stride,
            room: self.room,
            left: self.left,
            rate: (self.grown as f64 / seconds.max(1e-4)) as u64,
            place: shortened(&self.place),
        }
    }
}

/// Fits a path into a NUL-terminated array. The end is kept, since it names the file.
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
    use guard_common::limits::{stream::Harm, usage::RUNAWAY};

    use super::*;

    const MIB: u64 = 1 << 20;

    /// In MiB.
    fn verdict(used: u64, left: u64, allowance: u64) -> PoolVerdict {
        PoolVerdict {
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

    fn measurement(verdicts: &[PoolVerdict], limit: u64) -> Measurement {
        let assessment = Assessment::of_verdicts(verdicts, limit, |index| vec![b'0' + index as u8]);
        let request = MeasureRequest {
            bytes: 500 * MIB,
            ..MeasureRequest::default()
        };
        let stride = assessment.stride;
        assessment.into_measurement(&request, stride, 1.0)
    }

    #[test]
    fn the_nearest_pool_decides_and_is_named() {
        let measurement = measurement(&[verdict(100, 900, 800), verdict(100, 60, 40)], AUTO);
        assert_eq!(
            (measurement.place[0], measurement.next_at),
            (b'1', 510 * MIB)
        );
        let level = |request| measurement.level(Harm::Memory, 520 * MIB, request * MIB);
        assert_eq!((level(19) & RUNAWAY, level(20) & RUNAWAY), (0, RUNAWAY));
    }

    #[test]
    fn measurements_get_closer_together_near_a_share() {
        let stride =
            |used| (measurement(&[verdict(used, 10_000 - used, 5000)], 3000).next_at / MIB) - 500;
        assert_eq!([100, 2800, 2999].map(stride), [100, 50, 0]);
    }

    #[test]
    fn any_share_trips_at_the_last_chance() {
        let mut last = verdict(1, 3, 0);
        last.blame
            .iter_mut()
            .for_each(|it| it.is_last_chance = true);
        let level = measurement(&[last], 9000).level(Harm::Memory, 500 * MIB, 0);
        assert_eq!(level, RUNAWAY | (WHOLE - 1));
    }

    #[test]
    fn a_long_name_keeps_its_end_and_its_terminator() {
        let name = format!("{}/end", "/subdir".repeat(40));
        let kept = guard_text::decode_c_str(&shortened(name.as_bytes())).unwrap();
        assert!(kept.starts_with("...") && kept.ends_with("/end") && kept.len() < PLACE_BYTES);
    }
}
