//! Finds which limit, if any, a reader has reached.

use core::mem::offset_of;

use crate::{
    abi::record::flag,
    matcher::{
        subject::{PolicySet, lowest_bit},
        table::{Table, annex, entry, header, ruling},
    },
};

/// A share is counted in hundredths of a per cent.
pub const WHOLE: u64 = 10_000;
/// The share that policies spell `auto`: as much as fits. Only a [`RUNAWAY`] reaches it.
pub const AUTO: u64 = WHOLE;
/// Set beside the share that a stream has used, once it has taken all that fits.
pub const RUNAWAY: u64 = 1 << 62;

/// What a limit measures. A denial is a limit of zero. The values leave room for the [`flag`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u32)]
pub enum Kind {
    Deny,
    Bytes,
    Sequential,
    Retained,
    Walked = 0x40,
    Memory,
    Disk,
    Discarded,
}

impl Kind {
    #[inline(always)]
    pub const fn from_bits(bits: u32) -> Self {
        match bits & flag::KIND {
            0 => Self::Deny,
            1 => Self::Bytes,
            2 => Self::Sequential,
            3 => Self::Retained,
            0x40 => Self::Walked,
            0x41 => Self::Memory,
            0x42 => Self::Disk,
            _ => Self::Discarded,
        }
    }

    /// Whether its limits are parts of [`WHOLE`], and not bytes.
    #[inline(always)]
    pub const fn is_share(self) -> bool {
        matches!(self, Self::Memory | Self::Disk)
    }

    #[inline(always)]
    pub const fn is_reached(self, limit: u64, used: u64) -> bool {
        match self.is_share() && limit != AUTO {
            true => used & !RUNAWAY >= limit,
            false => used >= limit,
        }
    }
}

/// How much of each kind of limit an open file has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Usage {
    pub bytes: u64,
    pub sequential: u64,
    pub retained: u64,
    pub walked: u64,
    pub memory: u64,
    pub disk: u64,
    pub discarded: u64,
}

impl Usage {
    pub const EXHAUSTED: Self = Self {
        bytes: u64::MAX,
        sequential: u64::MAX,
        retained: u64::MAX,
        walked: u64::MAX,
        memory: u64::MAX,
        disk: u64::MAX,
        discarded: u64::MAX,
    };

    pub const fn of(&self, kind: Kind) -> u64 {
        match kind {
            Kind::Deny | Kind::Bytes => self.bytes,
            Kind::Sequential => self.sequential,
            Kind::Retained => self.retained,
            Kind::Walked => self.walked,
            Kind::Memory => self.memory,
            Kind::Disk => self.disk,
            Kind::Discarded => self.discarded,
        }
    }

    /// Where the field lies that [`of`](Self::of) reads.
    #[inline(always)]
    pub const fn offset_of(kind: Kind) -> usize {
        match kind {
            Kind::Deny | Kind::Bytes => offset_of!(Self, bytes),
            Kind::Sequential => offset_of!(Self, sequential),
            Kind::Retained => offset_of!(Self, retained),
            Kind::Walked => offset_of!(Self, walked),
            Kind::Memory => offset_of!(Self, memory),
            Kind::Disk => offset_of!(Self, disk),
            Kind::Discarded => offset_of!(Self, discarded),
        }
    }

    /// No less than the highest field, and found without a branch.
    #[inline(always)]
    pub const fn bound(&self) -> u64 {
        (self.bytes | self.sequential | self.retained | self.walked)
            | (self.memory | self.disk | self.discarded)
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
        Kind::from_bits(self.flags(table))
    }

    /// The [`flag`]s that its rule asks for, with the [`Kind`].
    #[inline(always)]
    pub fn flags(self, table: &(impl Table + ?Sized)) -> u32 {
        (table.word(self.entry + entry::RULE) >> 32) as u32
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
    meets(table, ruling + ruling::WATCHERS, policies)
}

/// Like [`is_watched`], but without the rules that only report.
#[inline(always)]
pub fn may_refuse(table: &(impl Table + ?Sized), ruling: u32, policies: &PolicySet) -> bool {
    let refusers = match table.annex(ruling) {
        0 => ruling + ruling::WATCHERS,
        annex => annex + annex::REFUSERS,
    };
    meets(table, refusers, policies)
}

#[inline(always)]
fn meets(table: &(impl Table + ?Sized), set: u32, policies: &PolicySet) -> bool {
    let mut common = 0;
    for (word, at) in policies.0.iter().zip(set..) {
        // Or else the compiler would load all five of each first, and spill them to BPF's small stack.
        common = core::hint::black_box(common | table.word(at) & word);
    }
    common != 0
}

/// The strictest limit that `usage` has reached among those of `policies`.
/// An entry with any of the flags in `skipped` does not count.
#[inline(always)]
pub fn decide(
    table: &(impl Table + ?Sized),
    ruling: u32,
    policies: &PolicySet,
    usage: &Usage,
    skipped: u32,
) -> Option<Finding> {
    let mut strictest = 0;
    for (group, &members) in policies.0.iter().enumerate() {
        let list = ruling + ruling::LISTS + group as u32;
        let found = table.first_reached(list, members, usage, skipped);
        strictest = table.stricter(strictest, found | (64 * group as u64) << 32);
    }
    (strictest as u32 != 0).then_some(Finding {
        entry: strictest as u32,
        policy: (strictest >> 32) as u32,
    })
}

/// Orders entries with one limit: first the one that kills, and last the quiet one.
#[inline(always)]
pub const fn mildness(flags: u32) -> u32 {
    !flags & flag::KILL | flags & flag::QUIET
}

/// Of two findings, each `policy << 32 | entry`, the one with the lower limit.
#[inline(always)]
pub fn stricter(table: &(impl Table + ?Sized), first: u64, second: u64) -> u64 {
    let rank = |finding: u64| {
        let flags = (table.word(finding as u32 + entry::RULE) >> 32) as u32;
        (table.word(finding as u32 + entry::LIMIT), mildness(flags))
    };
    if second as u32 != 0 && (first as u32 == 0 || rank(second) < rank(first)) {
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

/// The [`judgement`] for the entry at `at`. `used` is [`Usage::of`], and `bound` is [`Usage::bound`].
#[inline(always)]
pub fn judge_entry(
    table: &(impl Table + ?Sized),
    at: u32,
    policies: u64,
    skipped: u32,
    bound: u64,
    used: impl Fn(Kind) -> u64,
) -> u32 {
    let limit = table.word(at + entry::LIMIT);
    if limit == u64::MAX || limit > bound {
        return judgement::END;
    }
    let flags = (table.word(at + entry::RULE) >> 32) as u32;
    let kind = Kind::from_bits(flags);
    if table.word(at + entry::POLICIES) & policies != 0
        && flags & skipped == 0
        && kind.is_reached(limit, used(kind))
        && (flags & flag::PROGRAM == 0 || flags & flag::PROGRAM != table.readers_program())
    {
        judgement::REACHED
    } else {
        judgement::PASS
    }
}
