//! Which policies apply to a process.

use bytemuck::{Pod, Zeroable};

use super::table::{Table, header};

/// The most policies that an operator may load.
pub const MAX_POLICIES: usize = 256;
/// Words in a set of policies: room for the operator's and the guard's own.
pub const GROUPS: usize = MAX_POLICIES / 64 + 1;
/// The policy with which the guard proves that it enforces. It is never
/// audited or paused, and it raises no event.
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

/// What one fact about a process (a tag, an executable, a cgroup, a pod)
/// means for the policies in force.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Selection {
    pub include: PolicySet,
    pub exclude: PolicySet,
}

impl Selection {
    #[inline(always)]
    pub fn add_all(&mut self, other: &Self) {
        self.include.add_all(&other.include);
        self.exclude.add_all(&other.exclude);
    }

    /// Whether it bears on some policies, and all of them are in audit mode.
    #[inline(always)]
    pub fn only_audits(&self, table: &(impl Table + ?Sized)) -> bool {
        let (mut all, mut enforced) = (0, 0);
        for (group, (include, exclude)) in self.include.0.iter().zip(&self.exclude.0).enumerate() {
            all |= include | exclude;
            enforced |= (include | exclude) & !table.word(header::AUDITED + group as u32);
        }
        all != 0 && enforced == 0
    }
}

/// The key of a [`Selection`]: a fact, under the table in one slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct SelectionKey {
    pub slot: u64,
    /// A key from [`names`](super::names).
    pub fact: u64,
}

/// The policies that select a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Subject {
    pub selected: PolicySet,
    /// The part of `selected` that refuses; the rest only reports.
    pub enforced: PolicySet,
}

/// The most `tag`, `executable` and `env` selectors that one thread can carry.
pub const MAX_MARKS: usize = 11;
/// How many of the runs around its own a thread remembers.
pub const OUTER_RUNS: usize = 6;
/// Set in a mark whose policies only report, as under `exec --audit`.
pub const SOFT: u64 = 1;

/// What a thread carries and hands to its descendants. Marks are names, not
/// policies, so they outlive reloads and restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Marks {
    /// Keys from [`names`](super::names), then zeros.
    pub facts: [u64; MAX_MARKS],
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
        for fact in &mut self.facts {
            if *fact == 0 || *fact == mark {
                *fact = mark;
                return true;
            }
        }
        false
    }
}

/// How many pod and container ids are kept for one cgroup, innermost first.
pub const MAX_CGROUP_IDS: usize = 4;

/// What a cgroup's path says about it. A cache entry: it can be worked out again.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct CgroupFacts {
    pub ids: [u64; MAX_CGROUP_IDS],
    pub globs: Selection,
    /// Stands for its container, or else for the cgroup that a glob has matched.
    pub run: u64,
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

    #[test]
    fn marks_repeat_freely_but_never_overflow() {
        let mut marks = Marks::default();
        let all: [u64; MAX_MARKS] = core::array::from_fn(|index| 2 + 2 * index as u64);
        assert!(all.iter().all(|&mark| marks.add(mark) && marks.add(2)));
        assert!(!marks.add(99));
        assert_eq!(marks.facts, all);
    }
}
