//! What becomes of one open or read: the limit that stops it, its error, and
//! whether it is news. Every engine gathers the facts and then asks here.

use super::{
    budget::OpenFile,
    verdict,
    verdict::{Finding, Kind, Usage},
};
use crate::{
    abi::record::flag,
    matcher::{subject::Subject, table::Table},
};

const EACCES: i32 = 13;
const ENFILE: i32 = 23;
const EFBIG: i32 = 27;
const O_ACCMODE: u32 = 3;
const O_NONBLOCK: u32 = 0o4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Open,
    Read,
}

/// Whether the descriptor is read-only and lacks `O_NONBLOCK`, and if so, what is done with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub enum Blocking {
    No,
    Open,
    Read,
}

impl Blocking {
    pub const ALL: [Self; 3] = [Self::No, Self::Open, Self::Read];

    #[inline(always)]
    pub const fn from_bits(bits: u64) -> Self {
        match bits {
            0 => Self::No,
            1 => Self::Open,
            _ => Self::Read,
        }
    }

    /// Whether only `O_NONBLOCK` keeps a descriptor with these flags from blocking.
    #[inline(always)]
    pub const fn is_switched_off(open_flags: u32) -> bool {
        open_flags & (O_ACCMODE | O_NONBLOCK) == O_NONBLOCK
    }

    #[inline(always)]
    pub const fn of(open_flags: u32, access: Access) -> Self {
        match access {
            _ if open_flags & (O_ACCMODE | O_NONBLOCK) != 0 => Self::No,
            Access::Open => Self::Open,
            Access::Read => Self::Read,
        }
    }
}

/// A finding and its [`flag`]s in one word, which is never 0, so that a BPF
/// function can return it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision(pub u64);

impl Decision {
    /// The strictest limit reached that refuses, or else the strictest that
    /// only reports. `usage` is `None` when there was no room to meter the file,
    /// which then counts as exhausted, so that it never runs free.
    #[inline(always)]
    pub fn of(
        table: &(impl Table + ?Sized),
        ruling: u32,
        subject: &Subject,
        usage: Option<Usage>,
    ) -> Option<Self> {
        let (usage, flags) = usage.map_or((Usage::EXHAUSTED, flag::TABLE_FULL), |usage| (usage, 0));
        let strictest = verdict::decide(table, ruling, &subject.selected, &usage, 0)?;
        Some(
            match verdict::decide(table, ruling, &subject.enforced, &usage, flag::AUDITED_RULE) {
                Some(refusal) => Self::new(refusal, flags | flag::ENFORCED),
                None => Self::new(strictest, flags),
            },
        )
    }

    #[inline(always)]
    fn new(finding: Finding, flags: u32) -> Self {
        Self(u64::from(flags) << 48 | u64::from(finding.policy) << 32 | u64::from(finding.entry))
    }

    #[inline(always)]
    pub fn finding(self) -> Finding {
        Finding {
            entry: self.0 as u32,
            policy: u32::from((self.0 >> 32) as u16),
        }
    }

    /// Its [`flag`]s, with the [`Kind`] of the limit.
    #[inline(always)]
    pub fn flags(self, table: &(impl Table + ?Sized)) -> u32 {
        let (own, rules) = ((self.0 >> 48) as u32, self.finding().flags(table));
        let heeded = if own & flag::TABLE_FULL != 0 && rules & flag::KIND != 0 {
            // The cap itself has not been reached.
            0
        } else if self.is_enforced() {
            flag::QUIET | flag::KILL
        } else {
            flag::QUIET
        };
        own | rules & (flag::KIND | heeded)
    }

    #[inline(always)]
    pub fn kills(self, table: &(impl Table + ?Sized)) -> bool {
        self.flags(table) & flag::KILL != 0
    }

    #[inline(always)]
    pub fn is_enforced(self) -> bool {
        (self.0 >> 48) as u32 & flag::ENFORCED != 0
    }

    /// The error that the call fails with, or 0 if it goes ahead.
    #[inline(always)]
    pub fn errno(self, table: &(impl Table + ?Sized)) -> i32 {
        if !self.is_enforced() {
            0
        } else if self.finding().kind(table) == Kind::Deny {
            EACCES
        } else if (self.0 >> 48) as u32 & flag::TABLE_FULL != 0 {
            ENFILE
        } else {
            EFBIG
        }
    }

    /// Keeps the file tripped, and says whether to report this. Every refusal is
    /// reported, and an audit finding once for each open file and rule.
    #[inline(always)]
    pub fn note(self, table: &(impl Table + ?Sized), open: &OpenFile, position: u64) -> bool {
        open.latch(position);
        if self.is_enforced() {
            open.stream.note_refusal(open.bytes.get());
        }
        let finding = self.finding();
        let id = u64::from(finding.policy_id(table)) << 32 | u64::from(finding.rule_id(table));
        self.is_enforced() || open.is_news(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matcher::{
        subject::PolicySet,
        table::{header, ruling},
    };

    const RULING: u32 = header::LEN;
    const LIST: u32 = RULING + ruling::LEN;

    /// Policy 1 denies, policy 2 caps at 10 bytes, and policy 3 at 20, where it kills.
    /// Policy 4 has a rule in audit mode that would kill at 30.
    fn table() -> Vec<u64> {
        let mut words = vec![0; LIST as usize];
        words[(RULING + ruling::LISTS) as usize] = LIST.into();
        let bytes = (Kind::Bytes as u64) << 32;
        let kill = bytes | u64::from(flag::KILL) << 32;
        words.extend([0, 1 << 1, 1, 10, 1 << 2, bytes | 2, 20, 1 << 3, kill | 3]);
        words.extend([30, 1 << 4, kill | u64::from(flag::AUDITED_RULE) << 32 | 4]);
        words.push(u64::MAX);
        words
    }

    fn decide(selected: u64, enforced: u64, bytes: Option<u64>) -> Option<Decision> {
        let set = |word| PolicySet([word, 0, 0, 0, 0]);
        let subject = Subject {
            selected: set(selected),
            enforced: set(enforced),
        };
        let usage = bytes.map(|bytes| Usage {
            bytes,
            ..Usage::default()
        });
        Decision::of(table().as_slice(), RULING, &subject, usage)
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
        let told = |bytes| {
            let decision = decide(0b1100, 0b1000, Some(bytes)).unwrap();
            (decision.finding().policy, decision.errno(&*table()))
        };
        assert_eq!([told(10), told(20)], [(2, 0), (3, EFBIG)]);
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
