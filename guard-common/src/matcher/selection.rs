//! Works out which policies apply to a process, and which of those are enforced.

use bytemuck::{Pod, Zeroable};

use super::{
    lookup::PolicyTable,
    marks::AUDIT_ONLY,
    policy_set::{GROUPS, PROBE_POLICY, PolicySet},
    table::header,
};

/// The policies that one tag, executable, variable, user, cgroup or pod includes and excludes.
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

    /// Whether it includes or excludes some policies, and all of those are in audit mode.
    #[inline(always)]
    pub fn only_audits(&self, table: &(impl PolicyTable + ?Sized)) -> bool {
        let (mut all, mut enforced) = (0, 0);
        for (group, (include, exclude)) in self.include.0.iter().zip(&self.exclude.0).enumerate() {
            all |= include | exclude;
            enforced |= (include | exclude) & !table.word(header::AUDITED + group as u32);
        }
        all != 0 && enforced == 0
    }
}

/// The key of a [`Selection`] in the `SELECTIONS` map.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct SelectionKey {
    /// The slot of the table that the selection belongs to.
    pub slot: u64,
    /// A key from [`keys`](super::keys).
    pub key: u64,
}

/// The policies that select a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ApplicablePolicies {
    pub selected: PolicySet,
    /// The part of `selected` that refuses; the rest only reports.
    pub enforced: PolicySet,
}

/// How many pod and container ids are kept for one cgroup, innermost first.
pub const MAX_CGROUP_IDS: usize = 4;

/// What follows from a cgroup's path. It is only cached, and can be computed again.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct CgroupInfo {
    /// The keys of the pods and containers in the path, then zeros.
    pub ids: [u64; MAX_CGROUP_IDS],
    /// What the `cgroup` selectors give it.
    pub globs: Selection,
    /// Its run: the key of its container, or else the id of the cgroup that a glob has matched.
    pub run: u64,
}

/// Adds up the selections of a process, to give its [`ApplicablePolicies`].
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct PolicyAccumulator {
    policies: ApplicablePolicies,
    excluded: PolicySet,
}

impl PolicyAccumulator {
    /// Adds what a thread's marks select. `selection_of` looks up one key.
    #[inline(always)]
    pub fn add_marks<'table>(
        &mut self,
        marks: impl IntoIterator<Item = u64>,
        selection_of: impl Fn(u64) -> Option<&'table Selection>,
    ) {
        for mark in marks {
            if mark == 0 {
                break;
            }
            if let Some(selection) = selection_of(mark & !AUDIT_ONLY) {
                self.add_masked(selection, (mark & AUDIT_ONLY).wrapping_sub(1));
            }
        }
    }

    /// Adds one selection. The result is non-zero if that includes any policy.
    #[inline(always)]
    pub fn add(&mut self, selection: &Selection) -> u64 {
        self.add_masked(selection, u64::MAX)
    }

    /// Adds the policy for containers whose labels are not known yet.
    #[inline(always)]
    pub fn add_hold(&mut self, table: &(impl PolicyTable + ?Sized)) {
        let hold = table.word(header::HOLD_POLICY) as u32;
        self.policies.selected.insert(hold);
        self.policies.enforced.insert(hold);
    }

    #[inline(always)]
    fn add_masked(&mut self, selection: &Selection, enforcing: u64) -> u64 {
        let mut included = 0;
        for group in 0..GROUPS {
            let include = selection.include.0[group];
            update(&mut self.policies.selected.0[group], |word| word | include);
            update(&mut self.policies.enforced.0[group], |word| {
                word | include & enforcing
            });
            update(&mut self.excluded.0[group], |word| {
                word | selection.exclude.0[group]
            });
            included |= include;
        }
        included
    }

    /// Applies exclusions, audit mode and the pause. `None` when no policy is left.
    #[inline(always)]
    pub fn finish(
        &mut self,
        table: &(impl PolicyTable + ?Sized),
        paused: bool,
    ) -> Option<&ApplicablePolicies> {
        let running = u64::from(paused).wrapping_sub(1);
        let mut any = 0;
        for group in 0..GROUPS {
            let unpausable = u64::from(group == 0) << PROBE_POLICY;
            let refusing = !table.word(header::AUDITED + group as u32) & (running | unpausable);
            let kept = !self.excluded.0[group];
            any |= update(&mut self.policies.selected.0[group], |word| word & kept);
            update(&mut self.policies.enforced.0[group], |word| {
                word & kept & refusing
            });
        }
        (any != 0).then_some(&self.policies)
    }
}

/// Changes a word in place. With plain accesses, the compiler loads every word at once, and spills
/// them to a second copy on BPF's small stack.
#[inline(always)]
#[expect(unsafe_code, reason = "no safe access is volatile")]
fn update(word: &mut u64, change: impl FnOnce(u64) -> u64) -> u64 {
    let word = core::ptr::from_mut(word);
    // SAFETY: the pointer comes from a reference.
    unsafe {
        let changed = change(word.read_volatile());
        word.write_volatile(changed);
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TAG: u64 = 2;
    const EXCLUDING: u64 = 4;

    fn set(policies: &[u32]) -> PolicySet {
        let mut set = PolicySet::EMPTY;
        policies.iter().for_each(|&policy| set.insert(policy));
        set
    }

    /// The tag brings in the probe's policy and 1, 2 and 70, of which 2 only audits.
    fn applicable(marks: &[u64], paused: bool) -> Option<(Vec<u32>, Vec<u32>)> {
        let mut table = [0; header::LEN as usize];
        table[header::AUDITED as usize] = 1 << 2;
        let (mut tag, mut excluding) = (Selection::default(), Selection::default());
        (tag.include, excluding.exclude) = (set(&[PROBE_POLICY, 1, 2, 70]), set(&[70]));

        let mut policies = PolicyAccumulator::default();
        policies.add_marks(marks.iter().copied(), |key| match key {
            TAG => Some(&tag),
            EXCLUDING => Some(&excluding),
            _ => None,
        });
        let policies = policies.finish(table.as_slice(), paused)?;
        let list = |set: PolicySet| set.iter().collect();
        Some((list(policies.selected), list(policies.enforced)))
    }

    #[test]
    fn audit_mode_and_an_audit_only_mark_select_without_enforcing() {
        let all = vec![0, 1, 2, 70];
        assert_eq!(
            applicable(&[TAG], false),
            Some((all.clone(), vec![0, 1, 70]))
        );
        assert_eq!(applicable(&[TAG | AUDIT_ONLY], false), Some((all, vec![])));
    }

    #[test]
    fn an_exclusion_wins_in_either_order() {
        for marks in [[TAG, EXCLUDING], [EXCLUDING, TAG]] {
            assert_eq!(applicable(&marks, false), Some((vec![0, 1, 2], vec![0, 1])));
        }
        assert_eq!(applicable(&[EXCLUDING, 6], false), None);
    }

    #[test]
    fn a_pause_leaves_only_the_probe_enforced() {
        assert_eq!(applicable(&[TAG], true).unwrap().1, [PROBE_POLICY]);
    }
}
