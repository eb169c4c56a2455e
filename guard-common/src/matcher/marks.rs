//! Marks: how a thread remembers the `tag`, `executable` and `env` selectors that it has matched.

use bytemuck::{Pod, Zeroable};

/// The most `tag`, `executable` and `env` selectors that one thread can carry.
pub const MAX_MARKS: usize = 11;
/// How many of the runs around its own a thread remembers.
pub const OUTER_RUNS: usize = 6;
/// Set in a mark whose policies only report, as under `exec --audit`.
pub const AUDIT_ONLY: u64 = 1;

/// What a thread carries and passes to its descendants. Marks are hashes of names, and not policy
/// numbers, so they stay valid through reloads and restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Marks {
    /// Keys from [`keys`](super::keys), then zeros.
    pub keys: [u64; MAX_MARKS],
    /// The innermost `exec` or start of a selected program, or 0.
    pub run: u64,
    /// The runs around that one, innermost first, then zeros.
    pub outer: [u64; OUTER_RUNS],
}

impl Marks {
    /// Adds a mark, or returns false when there is no room. Nothing removes one.
    #[inline(always)]
    #[must_use]
    pub fn add(&mut self, mark: u64) -> bool {
        for key in &mut self.keys {
            if *key == 0 || *key == mark {
                *key = mark;
                return true;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_repeat_freely_but_never_overflow() {
        let mut marks = Marks::default();
        let all: [u64; MAX_MARKS] = core::array::from_fn(|index| 2 + 2 * index as u64);
        assert!(all.iter().all(|&mark| marks.add(mark) && marks.add(2)));
        assert!(!marks.add(99));
        assert_eq!(marks.keys, all);
    }
}
