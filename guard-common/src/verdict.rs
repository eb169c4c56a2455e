//! Finds which limit, if any, a reader has reached.

use crate::{
    subject::{PolicySet, lowest_bit},
    table::{Table, entry, header, ruling},
};

/// What a limit measures. A denial is a limit of zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u32)]
pub enum Kind {
    Deny,
    Bytes,
    Sequential,
    Retained,
}

impl Kind {
    #[inline(always)]
    pub const fn from_bits(bits: u32) -> Self {
        match bits & 3 {
            0 => Self::Deny,
            1 => Self::Bytes,
            2 => Self::Sequential,
            _ => Self::Retained,
        }
    }
}

/// How much of each kind of limit an open file has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub bytes: u64,
    pub sequential: u64,
    pub retained: u64,
}

impl Usage {
    pub const EXHAUSTED: Self = Self {
        bytes: u64::MAX,
        sequential: u64::MAX,
        retained: u64::MAX,
    };

    #[inline(always)]
    pub const fn of(&self, kind: Kind) -> u64 {
        match kind {
            Kind::Deny | Kind::Bytes => self.bytes,
            Kind::Sequential => self.sequential,
            Kind::Retained => self.retained,
        }
    }
}

/// A limit that has been reached, and the policy that imposes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Finding {
    /// The offset of the [`entry`].
    pub entry: u32,
    pub policy: u32,
}

impl Finding {
    #[inline(always)]
    pub fn limit(self, table: &(impl Table + ?Sized)) -> u64 {
        table.word(self.entry + entry::LIMIT)
    }

    #[inline(always)]
    pub fn kind(self, table: &(impl Table + ?Sized)) -> Kind {
        Kind::from_bits((table.word(self.entry + entry::RULE) >> 32) as u32)
    }

    #[inline(always)]
    pub fn rule_id(self, table: &(impl Table + ?Sized)) -> u32 {
        table.word(self.entry + entry::RULE) as u32
    }

    #[inline(always)]
    pub fn policy_id(self, table: &(impl Table + ?Sized)) -> u32 {
        self.policy_word(table) as u32
    }

    /// The offset of the policy's `taskEnv`, or 0.
    #[inline(always)]
    pub fn task_env(self, table: &(impl Table + ?Sized)) -> u32 {
        (self.policy_word(table) >> 32) as u32
    }

    #[inline(always)]
    fn policy_word(self, table: &(impl Table + ?Sized)) -> u64 {
        table.word(table.word(header::POLICIES) as u32 + self.policy)
    }
}

/// Whether any of `policies` denies or caps files under this ruling.
#[inline(always)]
pub fn is_watched(table: &(impl Table + ?Sized), ruling: u32, policies: &PolicySet) -> bool {
    let mut watchers = 0;
    for (group, word) in policies.0.iter().enumerate() {
        watchers |= word & table.word(ruling + ruling::WATCHERS + group as u32);
    }
    watchers != 0
}

/// The strictest limit that `usage` has reached among those of `policies`.
#[inline(always)]
pub fn decide(
    table: &(impl Table + ?Sized),
    ruling: u32,
    policies: &PolicySet,
    usage: &Usage,
) -> Option<Finding> {
    let mut strictest = 0;
    for (group, &members) in policies.0.iter().enumerate() {
        let found = table.first_reached(ruling + ruling::LISTS + group as u32, members, usage);
        strictest = table.stricter(strictest, found | (64 * group as u64) << 32);
    }
    (strictest as u32 != 0).then_some(Finding {
        entry: strictest as u32,
        policy: (strictest >> 32) as u32,
    })
}

/// Of two findings, each `policy << 32 | entry`, the one with the lower limit.
#[inline(always)]
pub fn stricter(table: &(impl Table + ?Sized), first: u64, second: u64) -> u64 {
    let limit = |finding: u64| table.word(finding as u32 + entry::LIMIT);
    if second as u32 != 0 && (first as u32 == 0 || limit(second) < limit(first)) {
        second
    } else {
        first
    }
}

/// The first entry that one of `policies` imposes and that has been reached, as
/// `policy << 32 | entry`, or 0. `list` is the word that holds the list's offset,
/// and `judge` is [`judge_entry`]. A list rises, so a reader under every limit
/// costs one look.
#[inline(always)]
pub fn first_reached(
    table: &(impl Table + ?Sized),
    list: u32,
    policies: u64,
    judge: impl Fn(u32) -> u32,
) -> u64 {
    let mut at = table.word(list) as u32;
    if at == 0 || policies == 0 {
        return 0;
    }
    for _ in 0..entry::MAX_PER_LIST {
        match judge(at) {
            judgement::PASS => at += entry::LEN,
            judgement::REACHED => {
                let imposer = lowest_bit(policies & table.word(at + entry::POLICIES));
                return u64::from(imposer) << 32 | u64::from(at);
            }
            _ => break,
        }
    }
    0
}

/// What one entry means for the scan of its list.
pub mod judgement {
    pub const PASS: u32 = 0;
    pub const REACHED: u32 = 1;
    pub const END: u32 = 2;
}

/// The [`judgement`] for the entry at `at`.
#[inline(always)]
pub fn judge_entry(table: &(impl Table + ?Sized), at: u32, policies: u64, usage: &Usage) -> u32 {
    let limit = table.word(at + entry::LIMIT);
    if limit == u64::MAX || limit > usage.bytes.max(usage.sequential).max(usage.retained) {
        return judgement::END;
    }
    let kind = Kind::from_bits((table.word(at + entry::RULE) >> 32) as u32);
    if table.word(at + entry::POLICIES) & policies != 0 && usage.of(kind) >= limit {
        judgement::REACHED
    } else {
        judgement::PASS
    }
}
