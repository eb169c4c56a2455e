//! What becomes of one open or read: the limit that stops it, its errno, and whether to report it.

use crate::{
    limits::{
        open_file::OpenFile,
        usage::{Kind, Usage},
    },
    matcher::{
        flag,
        lookup::PolicyTable,
        search::{self, ReachedEntry},
        selection::ApplicablePolicies,
    },
};

const EACCES: i32 = 13;
const ENFILE: i32 = 23;
const EFBIG: i32 = 27;

/// A [`ReachedEntry`] and its [`flag`]s in one word, so that a BPF function can return it. Never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision(pub u64);

impl Decision {
    /// The strictest enforced limit that has been reached, or else the strictest audited one.
    /// `usage` is `None` if there was no room to meter the file. It then counts as past every
    /// limit, so that it is never read unchecked.
    #[inline(always)]
    pub fn of(
        table: &(impl PolicyTable + ?Sized),
        rules: u32,
        policies: &ApplicablePolicies,
        usage: Option<Usage>,
    ) -> Option<Self> {
        let (usage, flags) = usage.map_or((Usage::EXHAUSTED, flag::TABLE_FULL), |usage| (usage, 0));
        let strictest = search::strictest_reached(table, rules, &policies.selected, &usage, 0)?;
        let enforced = &policies.enforced;
        let refusal = search::strictest_reached(table, rules, enforced, &usage, flag::AUDITED_RULE);
        Some(match refusal {
            Some(refusal) => Self::new(refusal, flags | flag::ENFORCED),
            None => Self::new(strictest, flags),
        })
    }

    #[inline(always)]
    fn new(reached: ReachedEntry, flags: u32) -> Self {
        Self(u64::from(flags) << 48 | u64::from(reached.policy) << 32 | u64::from(reached.entry))
    }

    #[inline(always)]
    pub fn reached(self) -> ReachedEntry {
        ReachedEntry {
            entry: self.0 as u32,
            policy: u32::from((self.0 >> 32) as u16),
        }
    }

    /// Its [`flag`]s, with the [`Kind`] of the limit.
    #[inline(always)]
    pub fn flags(self, table: &(impl PolicyTable + ?Sized)) -> u32 {
        let (own, rules) = ((self.0 >> 48) as u32, self.reached().flags(table));
        let applied = if own & flag::TABLE_FULL != 0 && rules & flag::KIND != 0 {
            // The cap itself has not been reached, so its `quiet` and `kill` do not apply.
            0
        } else if self.is_enforced() {
            flag::QUIET | flag::KILL
        } else {
            flag::QUIET
        };
        own | rules & (flag::KIND | applied)
    }

    #[inline(always)]
    pub fn kills(self, table: &(impl PolicyTable + ?Sized)) -> bool {
        self.flags(table) & flag::KILL != 0
    }

    #[inline(always)]
    pub fn is_enforced(self) -> bool {
        (self.0 >> 48) as u32 & flag::ENFORCED != 0
    }

    /// The error that the call fails with, or 0 if it goes ahead.
    #[inline(always)]
    pub fn errno(self, table: &(impl PolicyTable + ?Sized)) -> i32 {
        if !self.is_enforced() {
            0
        } else if self.reached().kind(table) == Kind::Deny {
            EACCES
        } else if (self.0 >> 48) as u32 & flag::TABLE_FULL != 0 {
            ENFILE
        } else {
            EFBIG
        }
    }

    /// Keeps the file tripped, and returns whether to report the decision. Every refusal is
    /// reported, but an audit finding only once for each open file and rule.
    #[inline(always)]
    pub fn note(self, table: &(impl PolicyTable + ?Sized), open: &OpenFile, position: u64) -> bool {
        open.latch(position);
        if self.is_enforced() {
            open.stream.note_refusal(open.bytes.get());
        }
        let reached = self.reached();
        let id = u64::from(reached.policy_id(table)) << 32 | u64::from(reached.rule_id(table));
        self.is_enforced() || open.is_unreported(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matcher::{
        policy_set::PolicySet,
        table::{file_rules, header},
    };

    const RULES: u32 = header::LEN;
    const LIST: u32 = RULES + file_rules::LEN;

    /// Policy 1 denies, policy 2 caps at 10 bytes, and policy 3 at 20, where it kills.
    /// Policy 4 has a rule in audit mode that would kill at 30.
    fn table() -> Vec<u64> {
        let mut words = vec![0; LIST as usize];
        words[(RULES + file_rules::LISTS) as usize] = LIST.into();
        let bytes = (Kind::Bytes as u64) << 32;
        let kill = bytes | u64::from(flag::KILL) << 32;
        words.extend([0, 1 << 1, 1, 10, 1 << 2, bytes | 2, 20, 1 << 3, kill | 3]);
        words.extend([30, 1 << 4, kill | u64::from(flag::AUDITED_RULE) << 32 | 4]);
        words.push(u64::MAX);
        words
    }

    fn decide(selected: u64, enforced: u64, bytes: Option<u64>) -> Option<Decision> {
        let set = |word| PolicySet([word, 0, 0, 0, 0]);
        let policies = ApplicablePolicies {
            selected: set(selected),
            enforced: set(enforced),
        };
        let usage = bytes.map(|bytes| Usage {
            bytes,
            ..Usage::default()
        });
        Decision::of(table().as_slice(), RULES, &policies, usage)
    }

    #[test]
    fn each_kind_of_refusal_has_its_error() {
        let errno = |policies, bytes| Some(decide(policies, policies, bytes)?.errno(&*table()));
        assert_eq!(errno(0b0010, Some(0)), Some(EACCES));
        assert_eq!(errno(0b0010, None), Some(EACCES));
        assert_eq!(errno(0b0100, Some(9)), None);
        assert_eq!(errno(0b0100, Some(10)), Some(EFBIG));
        assert_eq!(errno(0b0100, None), Some(ENFILE));
    }

    #[test]
    fn an_audited_limit_never_hides_an_enforced_one() {
        let outcome = |bytes| {
            let decision = decide(0b1100, 0b1000, Some(bytes)).unwrap();
            (decision.reached().policy, decision.errno(&*table()))
        };
        assert_eq!([outcome(10), outcome(20)], [(2, 0), (3, EFBIG)]);
    }

    #[test]
    fn only_a_limit_that_is_enforced_and_really_reached_kills() {
        let outcome = |selected, enforced, bytes| {
            let decision = decide(selected, enforced, bytes).unwrap();
            (decision.errno(&*table()), decision.kills(&*table()))
        };
        assert_eq!(outcome(0b1000, 0b1000, Some(20)), (EFBIG, true));
        assert_eq!(outcome(0b1000, 0, Some(20)), (0, false));
        assert_eq!(outcome(0b1000, 0b1000, None), (ENFILE, false));
        assert_eq!(outcome(0b1_0000, 0b1_0000, Some(30)), (0, false));
    }

    #[test]
    fn only_a_refusal_is_reported_again() {
        for (enforced, again) in [(0b0100, true), (0, false)] {
            let (decision, open) = (decide(0b0100, enforced, Some(10)), OpenFile::default());
            let note = || decision.unwrap().note(&*table(), &open, 0);
            assert_eq!([note(), note()], [true, again]);
        }
    }
}
