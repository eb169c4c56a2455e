//! Works out which policies select a process, and which of them refuse.

use bytemuck::{Pod, Zeroable};

use super::{
    subject::{GROUPS, PROBE_POLICY, PolicySet, SOFT, Selection, Subject},
    table::{Table, header},
};

/// What the facts about a process add up to so far.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Gathered {
    subject: Subject,
    excluded: PolicySet,
}

impl Gathered {
    /// Adds tags and executables. `selection_of` looks one of them up.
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
            if let Some(selection) = selection_of(mark & !SOFT) {
                self.add_masked(selection, (mark & SOFT).wrapping_sub(1));
            }
        }
    }

    /// Adds what a cgroup, pod or container selects. The result is non-zero if
    /// that includes any policy.
    #[inline(always)]
    pub fn add(&mut self, selection: &Selection) -> u64 {
        self.add_masked(selection, u64::MAX)
    }

    /// Adds the policy for containers whose labels are not known yet.
    #[inline(always)]
    pub fn add_hold(&mut self, table: &(impl Table + ?Sized)) {
        let hold = table.word(header::HOLD_POLICY) as u32;
        self.subject.selected.insert(hold);
        self.subject.enforced.insert(hold);
    }

    #[inline(always)]
    fn add_masked(&mut self, selection: &Selection, enforcing: u64) -> u64 {
        let mut included = 0;
        for group in 0..GROUPS {
            let include = selection.include.0[group];
            update(&mut self.subject.selected.0[group], |word| word | include);
            update(&mut self.subject.enforced.0[group], |word| {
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
    pub fn settle(&mut self, table: &(impl Table + ?Sized), paused: bool) -> Option<&Subject> {
        let running = u64::from(paused).wrapping_sub(1);
        let mut any = 0;
        for group in 0..GROUPS {
            let unpausable = u64::from(group == 0) << PROBE_POLICY;
            let refusing = !table.word(header::AUDITED + group as u32) & (running | unpausable);
            let kept = !self.excluded.0[group];
            any |= update(&mut self.subject.selected.0[group], |word| word & kept);
            update(&mut self.subject.enforced.0[group], |word| {
                word & kept & refusing
            });
        }
        (any != 0).then_some(&self.subject)
    }
}

/// Changes a word where it lies. Left to itself, the compiler would load every
/// word at once, and spill each to a second copy on BPF's small stack.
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
    fn settle(facts: &[u64], paused: bool) -> Option<(Vec<u32>, Vec<u32>)> {
        let mut table = [0; header::LEN as usize];
        table[header::AUDITED as usize] = 1 << 2;
        let (mut tag, mut excluding) = (Selection::default(), Selection::default());
        (tag.include, excluding.exclude) = (set(&[PROBE_POLICY, 1, 2, 70]), set(&[70]));

        let mut gathered = Gathered::default();
        gathered.add_marks(facts.iter().copied(), |fact| match fact {
            TAG => Some(&tag),
            EXCLUDING => Some(&excluding),
            _ => None,
        });
        let subject = gathered.settle(table.as_slice(), paused)?;
        let list = |set: PolicySet| set.iter().collect();
        Some((list(subject.selected), list(subject.enforced)))
    }

    #[test]
    fn audit_mode_and_a_soft_mark_select_without_enforcing() {
        let all = vec![0, 1, 2, 70];
        assert_eq!(settle(&[TAG], false), Some((all.clone(), vec![0, 1, 70])));
        assert_eq!(settle(&[TAG | SOFT], false), Some((all, vec![])));
    }

    #[test]
    fn an_exclusion_wins_in_either_order() {
        for facts in [[TAG, EXCLUDING], [EXCLUDING, TAG]] {
            assert_eq!(settle(&facts, false), Some((vec![0, 1, 2], vec![0, 1])));
        }
        assert_eq!(settle(&[EXCLUDING, 6], false), None);
    }

    #[test]
    fn a_pause_leaves_only_the_probe_enforced() {
        assert_eq!(settle(&[TAG], true).unwrap().1, [PROBE_POLICY]);
    }
}
