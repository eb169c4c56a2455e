//! Reads a compiled [`table`](super::table): runs its automaton, and searches one list of limits.

use super::{
    flag,
    identity::PathRoot,
    policy_set::lowest_bit,
    table::{BY_BLOCKING, STATE, entry, file_rules, header},
};
use crate::limits::{
    access::Blocking,
    usage::{Kind, Usage},
};

/// Read access to a table, and the matching that is built on it.
///
/// The eBPF side overrides the last two methods, only to run the same code in global functions,
/// which the verifier checks once.
pub trait PolicyTable {
    /// The word at `offset`, or 0 past the end.
    fn word(&self, offset: u32) -> u64;

    /// The [`program`](super::flag::program) bits of the reader's name, or 0.
    #[inline(always)]
    fn readers_program(&self) -> u32 {
        0
    }

    #[inline(always)]
    fn start(&self, root: PathRoot) -> u32 {
        self.word(header::STARTS + root as u32) as u32
    }

    /// False when no pattern can match a file with this filter bit.
    #[inline(always)]
    fn may_match(&self, root: u32, bit: u8) -> bool {
        self.word(header::LEAF_FILTERS + 4 * root + u32::from(bit / 64)) >> (bit % 64) & 1 != 0
    }

    /// The state after one more byte. State 0 matches nothing, and is never left.
    #[inline(always)]
    fn step(&self, state: u32, byte: u8) -> u32 {
        if state == 0 {
            return 0;
        }
        let edge = self.word(state.wrapping_add(1 + u32::from(byte)));
        if edge >> 32 == u64::from(state) {
            edge as u32
        } else {
            self.word(state) as u32
        }
    }

    /// The payload of a state.
    #[inline(always)]
    fn payload(&self, state: u32) -> u32 {
        if state == 0 {
            return 0;
        }
        ((self.word(state) & !STATE) >> 32) as u32
    }

    /// The rules for the file that led to `state`: for its own process, and for any other reader.
    #[inline(always)]
    fn file_rules(&self, state: u32, blocking: impl FnOnce() -> Blocking) -> (u32, u32) {
        let class = self.payload(state);
        let pair = match self.word(class) {
            _ if class == 0 => 0,
            pair if pair & BY_BLOCKING == 0 => pair,
            _ => self.word(class + blocking() as u32) & !BY_BLOCKING,
        };
        ((pair >> 32) as u32, pair as u32)
    }

    /// The offset of the rules' [`extension`](super::table::extension), or 0.
    #[inline(always)]
    fn extension(&self, rules: u32) -> u32 {
        (self.word(rules + file_rules::LISTS) >> 32) as u32
    }

    /// A lowest limit from the rules' [`extension`](super::table::extension), or `u64::MAX`.
    #[inline(always)]
    fn lowest(&self, rules: u32, field: u32) -> u64 {
        match self.extension(rules) {
            0 => u64::MAX,
            extension => self.word(extension + field),
        }
    }

    /// See [`first_reached`].
    #[inline(always)]
    fn first_reached(&self, list: u32, policies: u64, usage: &Usage, skipped: u32) -> u64 {
        let used = |kind| usage.of(kind);
        first_reached(self, list, policies, |at| {
            check_entry(self, at, policies, skipped, usage.bound(), used)
        })
    }

    /// See [`stricter`].
    #[inline(always)]
    fn stricter(&self, first: u64, second: u64) -> u64 {
        stricter(self, first, second)
    }
}

impl PolicyTable for [u64] {
    fn word(&self, offset: u32) -> u64 {
        self.get(offset as usize).copied().unwrap_or(0)
    }
}

/// Of two entries, each given as `policy << 32 | entry` or as 0, the one with the lower limit.
#[inline(always)]
pub fn stricter(table: &(impl PolicyTable + ?Sized), first: u64, second: u64) -> u64 {
    let rank = |reached: u64| {
        let flags = (table.word(reached as u32 + entry::RULE) >> 32) as u32;
        (
            table.word(reached as u32 + entry::LIMIT),
            flag::tie_rank(flags),
        )
    };
    if second as u32 != 0 && (first as u32 == 0 || rank(second) < rank(first)) {
        second
    } else {
        first
    }
}

/// The first entry that one of `policies` imposes and that has been reached, as
/// `policy << 32 | entry`, or 0. `list` is the word that holds the list's offset, and `check` is
/// [`check_entry`]. Limits are sorted, so a reader under all of them costs one comparison.
#[inline(always)]
pub fn first_reached(
    table: &(impl PolicyTable + ?Sized),
    list: u32,
    policies: u64,
    check: impl Fn(u32) -> u32,
) -> u64 {
    let mut at = table.word(list) as u32;
    if at == 0 || policies == 0 {
        return 0;
    }
    for _ in 0..entry::MAX_PER_LIST {
        match check(at) {
            check_result::PASS => at += entry::LEN,
            check_result::REACHED => {
                let imposer = lowest_bit(policies & table.word(at + entry::POLICIES));
                return u64::from(imposer) << 32 | u64::from(at);
            }
            _ => break,
        }
    }
    0
}

/// What one entry means for the scan of its list.
pub mod check_result {
    pub const PASS: u32 = 0;
    pub const REACHED: u32 = 1;
    pub const END: u32 = 2;
}

/// The [`check_result`] of the entry at `at`. `used` is [`Usage::of`], and `bound` is
/// [`Usage::bound`].
#[inline(always)]
pub fn check_entry(
    table: &(impl PolicyTable + ?Sized),
    at: u32,
    policies: u64,
    skipped: u32,
    bound: u64,
    used: impl Fn(Kind) -> u64,
) -> u32 {
    let limit = table.word(at + entry::LIMIT);
    if limit == u64::MAX || limit > bound {
        return check_result::END;
    }
    let flags = (table.word(at + entry::RULE) >> 32) as u32;
    let kind = Kind::from_bits(flags);
    if table.word(at + entry::POLICIES) & policies != 0
        && flags & skipped == 0
        && kind.is_reached(limit, used(kind))
        && (flags & flag::PROGRAM == 0 || flags & flag::PROGRAM != table.readers_program())
    {
        check_result::REACHED
    } else {
        check_result::PASS
    }
}
