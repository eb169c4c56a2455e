//! Sets of policies, as bits.

use bytemuck::{Pod, Zeroable};

/// The most policies that an operator may load.
pub const MAX_POLICIES: usize = 256;
/// Words in a set of policies: room for the operator's and the guard's own.
pub const GROUPS: usize = MAX_POLICIES / 64 + 1;
/// The self-test's policy. It is never audited or paused, and it raises no event.
pub const PROBE_POLICY: u32 = 0;

/// A set of policies, by their index in the table in force.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct PolicySet(pub [u64; GROUPS]);

impl PolicySet {
    pub const EMPTY: Self = Self([0; GROUPS]);

    /// Adds a policy; an index past the last group is ignored.
    #[inline(always)]
    pub fn insert(&mut self, policy: u32) {
        // No variable index: the 5.10 verifier allows none on the stack.
        for (group, word) in self.0.iter_mut().enumerate() {
            *word |= u64::from(policy / 64 == group as u32) << (policy % 64);
        }
    }

    pub fn contains(&self, policy: u32) -> bool {
        self.0
            .get(policy as usize / 64)
            .is_some_and(|word| word >> (policy % 64) & 1 != 0)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.iter().fold(0, |all, word| all | word) == 0
    }

    #[inline(always)]
    pub fn add_all(&mut self, other: &Self) {
        for (word, other) in self.0.iter_mut().zip(&other.0) {
            *word |= other;
        }
    }

    #[inline(always)]
    pub fn remove_all(&mut self, other: &Self) {
        for (word, other) in self.0.iter_mut().zip(&other.0) {
            *word &= !other;
        }
    }

    /// The lowest policy, or 0.
    #[inline(always)]
    pub fn first(&self) -> u32 {
        let group = self.0.iter().enumerate().find(|(_, word)| **word != 0);
        group.map_or(0, |(group, &word)| 64 * group as u32 + lowest_bit(word))
    }

    pub fn iter(self) -> impl Iterator<Item = u32> {
        (0..64 * GROUPS as u32).filter(move |&policy| self.contains(policy))
    }
}

/// The index of the lowest set bit, without a branch or a look-up table.
#[inline(always)]
pub(crate) const fn lowest_bit(word: u64) -> u32 {
    (!word & word.wrapping_sub(1)).count_ones()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_holds_the_first_and_last_policy() {
        let mut set = PolicySet::EMPTY;
        for policy in [0, 63, 64, 319, 320] {
            set.insert(policy);
        }
        assert!(set.iter().eq([0, 63, 64, 319]));
    }
}
