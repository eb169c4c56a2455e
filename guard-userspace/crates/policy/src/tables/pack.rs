//! Packs the automaton by row displacement: states overlap, each in the others' unused words.

use std::iter;

use guard_common::matcher::table::STATE;

use super::dfa::Dfa;

/// The words that a state can reach: its own, and one for each byte.
const SPAN: usize = 1 + 256;
/// How far behind the last state a gap is still tried. Older gaps are the ones
/// that nothing fitted, and trying them all would take quadratic time.
const LOOK_BACK: usize = 2 * SPAN;

/// Appends the states to `words`, and returns the offset of each.
///
/// States come last in the table, followed by zeros. A step reads whichever word its byte
/// points at, and a record there could be misused for an edge.
pub fn append(dfa: &Dfa, words: &mut Vec<u64>) -> Vec<u32> {
    let base = words.len();
    let (mut used, mut furthest) = (UsedWords::default(), 0_usize);
    let mut offsets = vec![0; dfa.states.len()];
    for (state, offset) in dfa.states.iter().zip(&mut offsets).skip(1) {
        let edges = dfa.edges(state).iter();
        let shape = iter::once(0).chain(edges.map(|edge| 1 + usize::from(edge.0)));
        let at = used.first_fit(furthest.saturating_sub(LOOK_BACK), &shape);
        shape.for_each(|word| used.insert(at + word));
        furthest = furthest.max(at);
        *offset = (base + at) as u32;
    }

    words.resize(base + furthest + SPAN, 0);
    let offset_of = |state: u32| u64::from(offsets[state as usize]);
    for (state, &at) in dfa.states.iter().zip(&offsets).skip(1) {
        words[at as usize] = STATE | u64::from(state.payload) << 32 | offset_of(state.default);
        for &(byte, next) in dfa.edges(state) {
            words[at as usize + 1 + usize::from(byte)] = u64::from(at) << 32 | offset_of(next);
        }
    }
    offsets
}

/// One bit for each word that is in use.
#[derive(Default)]
struct UsedWords(Vec<u64>);

impl UsedWords {
    fn insert(&mut self, word: usize) {
        self.0.resize(self.0.len().max(word / 64 + 1), 0);
        self.0[word / 64] |= 1 << (word % 64);
    }

    /// The bits of the 64 words that start at `word`.
    fn window(&self, word: usize) -> u64 {
        let bits = |index: usize| u128::from(self.0.get(index).copied().unwrap_or(0));
        ((bits(word / 64 + 1) << 64 | bits(word / 64)) >> (word % 64)) as u64
    }

    /// The first place from `start` on where all of `shape` is free. It tries
    /// 64 places at a time.
    fn first_fit(&self, mut start: usize, shape: &(impl Iterator<Item = usize> + Clone)) -> usize {
        loop {
            let free = shape.clone().try_fold(u64::MAX, |free, word| {
                Some(free & !self.window(start + word)).filter(|&free| free != 0)
            });
            match free {
                Some(free) => return start + free.trailing_zeros() as usize,
                None => start += 64,
            }
        }
    }
}
