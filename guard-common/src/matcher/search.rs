//! Searches a file's rules for those of a set of policies, and for the strictest limit reached.

use super::{
    lookup::PolicyTable,
    policy_set::PolicySet,
    table::{entry, extension, file_rules, header},
};
use crate::limits::usage::{Kind, Usage};

/// A limit that has been reached, and the policy that imposes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReachedEntry {
    /// The offset of the [`entry`].
    pub entry: u32,
    pub policy: u32,
}

impl ReachedEntry {
    #[inline(always)]
    pub fn limit(self, table: &(impl PolicyTable + ?Sized)) -> u64 {
        table.word(self.entry + entry::LIMIT)
    }

    #[inline(always)]
    pub fn kind(self, table: &(impl PolicyTable + ?Sized)) -> Kind {
        Kind::from_bits(self.flags(table))
    }

    /// The rule's [`flag`](super::flag)s, with the [`Kind`].
    #[inline(always)]
    pub fn flags(self, table: &(impl PolicyTable + ?Sized)) -> u32 {
        (table.word(self.entry + entry::RULE) >> 32) as u32
    }

    #[inline(always)]
    pub fn rule_id(self, table: &(impl PolicyTable + ?Sized)) -> u32 {
        table.word(self.entry + entry::RULE) as u32
    }

    #[inline(always)]
    pub fn policy_id(self, table: &(impl PolicyTable + ?Sized)) -> u32 {
        self.policy_word(table) as u32
    }

    /// The offset of the policy's `taskEnv`, or 0.
    #[inline(always)]
    pub fn task_env(self, table: &(impl PolicyTable + ?Sized)) -> u32 {
        (self.policy_word(table) >> 32) as u32
    }

    #[inline(always)]
    fn policy_word(self, table: &(impl PolicyTable + ?Sized)) -> u64 {
        table.word(table.word(header::POLICIES) as u32 + self.policy)
    }
}

/// Whether any of `policies` denies or caps a file with these rules.
#[inline(always)]
pub fn is_restricted(
    table: &(impl PolicyTable + ?Sized),
    rules: u32,
    policies: &PolicySet,
) -> bool {
    intersects(table, rules + file_rules::RESTRICTING, policies)
}

/// Like [`is_restricted`], but without the rules that only report.
#[inline(always)]
pub fn may_refuse(table: &(impl PolicyTable + ?Sized), rules: u32, policies: &PolicySet) -> bool {
    let refusing = match table.extension(rules) {
        0 => rules + file_rules::RESTRICTING,
        extension => extension + extension::REFUSING,
    };
    intersects(table, refusing, policies)
}

#[inline(always)]
fn intersects(table: &(impl PolicyTable + ?Sized), set: u32, policies: &PolicySet) -> bool {
    let mut common = 0;
    for (word, at) in policies.0.iter().zip(set..) {
        // Without the hint, the compiler loads all ten words first and spills them to the stack.
        common = core::hint::black_box(common | table.word(at) & word);
    }
    common != 0
}

/// The strictest limit that `usage` has reached among those of `policies`.
/// An entry with any of the flags in `skipped` does not count.
#[inline(always)]
pub fn strictest_reached(
    table: &(impl PolicyTable + ?Sized),
    rules: u32,
    policies: &PolicySet,
    usage: &Usage,
    skipped: u32,
) -> Option<ReachedEntry> {
    let mut strictest = 0;
    for (group, &members) in policies.0.iter().enumerate() {
        let list = rules + file_rules::LISTS + group as u32;
        let found = table.first_reached(list, members, usage, skipped);
        strictest = table.stricter(strictest, found | (64 * group as u64) << 32);
    }
    (strictest as u32 != 0).then_some(ReachedEntry {
        entry: strictest as u32,
        policy: (strictest >> 32) as u32,
    })
}
