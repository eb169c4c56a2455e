//! The format of cached yes-or-no answers. Each takes one word, so that no write can tear.
//!
//! A word is valid only in the [`Epoch`] in which it was written. So nothing is ever cleared: after
//! a change of policy, the old words no longer match.

use crate::{limits::access::Blocking, matcher::identity::Device};

/// A random number that changes with the policies and selections in force. Read it before them, so
/// that no answer is cached under an epoch newer than its inputs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Epoch(pub u64);

impl Epoch {
    /// The epoch during a change, in which nothing is cached.
    pub const NONE: Self = Self(0);

    pub const fn from_random(number: u64) -> Self {
        // The top bit keeps a valid word from being 0, which is an empty cell.
        Self((number >> 2 | 1 << 63) & !1)
    }
}

/// What a cached answer is about, and the epoch in which it holds.
#[derive(Clone, Copy)]
pub struct CacheKey {
    pub about: u64,
    epoch: Epoch,
}

impl CacheKey {
    /// Whether any policy has a rule for the device.
    #[inline(always)]
    pub const fn device_has_rules(device: Device, blocking: Blocking, epoch: Epoch) -> Self {
        Self::new((device.0 as u64) << 2 | blocking as u64, epoch)
    }

    /// Whether any policy may select a thread of the cgroup that has no marks.
    #[inline(always)]
    pub const fn cgroup_is_selected(cgroup: u64, epoch: Epoch) -> Self {
        Self::new(cgroup, epoch)
    }

    /// Whether no policy has a limit in the block of [`FAST_PATH_BYTES`] that holds a file's byte
    /// count.
    #[inline(always)]
    pub const fn fast_path(bytes: u64, blocking: Blocking, epoch: Epoch) -> Self {
        Self::new((bytes / FAST_PATH_BYTES) << 2 | blocking as u64, epoch)
    }

    #[inline(always)]
    const fn new(about: u64, epoch: Epoch) -> Self {
        Self { about, epoch }
    }

    /// The word to store for this answer.
    #[inline(always)]
    pub fn encode(self, answer: bool) -> u64 {
        match self.epoch {
            Epoch::NONE => u64::MAX,
            _ => self.word(answer),
        }
    }

    /// Whether `word` stores this answer for this key.
    #[inline(always)]
    pub const fn matches(self, answer: bool, word: u64) -> bool {
        word == self.word(answer)
    }

    #[inline(always)]
    const fn word(self, answer: bool) -> u64 {
        self.epoch.0 ^ (self.about << 1 | answer as u64)
    }
}

/// How many bytes small reads may deliver on the fast path before one is evaluated again.
pub const FAST_PATH_BYTES: u64 = 16 << 10;
pub const SMALL_READ: u64 = 4 << 10;

/// The size of `TALLIES`, which counts metered files by a hash of their address.
pub const FILE_COUNT_CELLS: usize = 4096;

#[cfg(test)]
mod tests {
    use super::*;

    const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
    const EPOCH: Epoch = Epoch::from_random(SPREAD);

    fn answer(key: CacheKey, word: u64) -> Option<bool> {
        [false, true].into_iter().find(|&it| key.matches(it, word))
    }

    #[test]
    fn a_word_matches_only_its_own_key() {
        let mut words = vec![0];
        for epoch in [0, SPREAD, u64::MAX].map(Epoch::from_random) {
            for (major, minor) in [(0, 0), (1, 3), (1, 5), (136, 0), (4095, 0xf_ffff)] {
                for blocking in Blocking::ALL {
                    let key =
                        CacheKey::device_has_rules(Device::new(major, minor), blocking, epoch);
                    assert!(words.iter().all(|&word| answer(key, word).is_none()));
                    for given in [false, true] {
                        assert_eq!(answer(key, key.encode(given)), Some(given));
                        words.push(key.encode(given));
                    }
                }
            }
        }
    }

    #[test]
    fn the_fast_path_ends_with_its_block() {
        let clear = |bytes| CacheKey::fast_path(bytes, Blocking::Read, EPOCH);
        let word = clear(FAST_PATH_BYTES).encode(true);
        let answers = [
            FAST_PATH_BYTES - 1,
            2 * FAST_PATH_BYTES - 1,
            2 * FAST_PATH_BYTES,
        ]
        .map(|at| answer(clear(at), word));
        assert_eq!(answers, [None, Some(true), None]);
    }

    #[test]
    fn nothing_is_cached_during_a_change() {
        let during = CacheKey::cgroup_is_selected(9, Epoch::NONE);
        for word in [
            0,
            during.encode(false),
            CacheKey::cgroup_is_selected(9, EPOCH).encode(false),
        ] {
            assert_eq!(answer(during, word), None);
        }
    }
}
