//! Answers that are dear to work out, each kept in one word, so that none can tear.
//!
//! A word holds its answer only in one [`Epoch`]. So nothing is ever cleared:
//! after a change, the old answers are simply not asked for.

use crate::{limits::decision::Blocking, matcher::identity::Device};

/// 2^64 over the golden ratio, whose multiples stay furthest from each other.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// One of `len` cells, which must be a power of two.
#[inline(always)]
pub const fn cell_of(key: u64, len: usize) -> u32 {
    (key.wrapping_mul(SPREAD) >> (64 - len.ilog2())) as u32
}

/// A random number that stands for the policies and the selections in force.
/// It must be read before them, so that no answer is older than its epoch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Epoch(pub u64);

impl Epoch {
    /// While they are being changed. No answer is kept.
    pub const NONE: Self = Self(0);

    pub const fn from_random(number: u64) -> Self {
        // The top bit keeps every word from zero.
        Self((number >> 2 | 1 << 63) & !1)
    }
}

/// A question whose answer is yes or no.
#[derive(Clone, Copy)]
pub struct Question {
    pub about: u64,
    epoch: Epoch,
}

impl Question {
    /// Whether any policy has a rule for the device.
    #[inline(always)]
    pub const fn is_ruled(device: Device, blocking: Blocking, epoch: Epoch) -> Self {
        Self::new((device.0 as u64) << 2 | blocking as u64, epoch)
    }

    /// Whether any policy may select a thread of the cgroup that has no marks.
    #[inline(always)]
    pub const fn is_selected(cgroup: u64, epoch: Epoch) -> Self {
        Self::new(cgroup, epoch)
    }

    /// Whether the [`STRETCH`] in which a file's count lies is clear of every policy's limits.
    #[inline(always)]
    pub const fn is_clear(bytes: u64, blocking: Blocking, epoch: Epoch) -> Self {
        Self::new((bytes / STRETCH) << 2 | blocking as u64, epoch)
    }

    #[inline(always)]
    const fn new(about: u64, epoch: Epoch) -> Self {
        Self { about, epoch }
    }

    /// The word that keeps this answer.
    #[inline(always)]
    pub fn keep(self, answer: bool) -> u64 {
        match self.epoch {
            Epoch::NONE => u64::MAX,
            _ => self.word(answer),
        }
    }

    /// Whether `word` keeps this answer to this very question.
    #[inline(always)]
    pub const fn is_answered(self, answer: bool, word: u64) -> bool {
        word == self.word(answer)
    }

    #[inline(always)]
    const fn word(self, answer: bool) -> u64 {
        self.epoch.0 ^ (self.about << 1 | answer as u64)
    }
}

/// How many bytes small reads may deliver before they are judged again.
pub const STRETCH: u64 = 16 << 10;
pub const SMALL_READ: u64 = 4 << 10;

/// The cells that count the metered files by their address, so that no other file is looked up.
pub const TALLY_CELLS: usize = 4096;

#[cfg(test)]
mod tests {
    use super::*;

    const EPOCH: Epoch = Epoch::from_random(SPREAD);

    fn answer(question: Question, word: u64) -> Option<bool> {
        [false, true]
            .into_iter()
            .find(|&it| question.is_answered(it, word))
    }

    #[test]
    fn a_word_answers_only_its_own_question() {
        let mut words = vec![0];
        for epoch in [0, SPREAD, u64::MAX].map(Epoch::from_random) {
            for (major, minor) in [(0, 0), (1, 3), (1, 5), (136, 0), (4095, 0xf_ffff)] {
                for blocking in Blocking::ALL {
                    let question = Question::is_ruled(Device::new(major, minor), blocking, epoch);
                    assert!(words.iter().all(|&word| answer(question, word).is_none()));
                    for given in [false, true] {
                        assert_eq!(answer(question, question.keep(given)), Some(given));
                        words.push(question.keep(given));
                    }
                }
            }
        }
    }

    #[test]
    fn a_clearance_ends_with_its_stretch() {
        let clear = |bytes| Question::is_clear(bytes, Blocking::Read, EPOCH);
        let word = clear(STRETCH).keep(true);
        let answers = [STRETCH - 1, 2 * STRETCH - 1, 2 * STRETCH].map(|at| answer(clear(at), word));
        assert_eq!(answers, [None, Some(true), None]);
    }

    #[test]
    fn nothing_is_answered_during_a_change() {
        let during = Question::is_selected(9, Epoch::NONE);
        for word in [
            0,
            during.keep(false),
            Question::is_selected(9, EPOCH).keep(false),
        ] {
            assert_eq!(answer(during, word), None);
        }
    }
}
