//! A compiled policy set: one flat array of 64-bit words.
//!
//! The array opens with the [`header`]. Everything else is reached through
//! offsets, counted in words, and offset 0 always means "none".
//!
//! * An automaton **state** `s` is the word `STATE | payload << 32 | default`.
//!   Its edge on byte `b`, if any, is the word `s << 32 | next` at `s + 1 + b`;
//!   states interleave to fill each other's gaps. Without an edge, a byte leads
//!   to `default`. A path is fed as `/name/name`, from the start state of its
//!   [`Root`]. The payload of the last state is a class for a file, and a
//!   selection for a cgroup, where it is read after every component.
//! * A **class** is one word, `own << 32 | other`: the rulings for a reader
//!   whose own `/proc/PID` folder or terminal it is, and for any other reader.
//!   With [`BY_BLOCKING`] set, it has such a word for each kind of [`Blocking`].
//! * A **ruling** is the [`ruling`] record, and may have an [`annex`].
//! * A **list** holds the [`entry`] records of one group of 64 policies, in
//!   rising order of limit, and ends with a limit of `u64::MAX`.
//! * A **selection** is a [`Selection`](super::subject::Selection): the words
//!   of `include`, then those of `exclude`.

use super::{identity::Root, subject::GROUPS};
use crate::limits::{decision::Blocking, verdict, verdict::Usage};

/// Marks the word that holds a state, as opposed to an edge.
pub const STATE: u64 = 1 << 63;
/// Marks a class on which some rule's `when` bears.
pub const BY_BLOCKING: u64 = 1 << 63;

/// Offsets of the words that open a table.
pub mod header {
    use super::{GROUPS, Root};

    /// The [`Meter`](crate::matcher::identity::Meter) bits that the caps need.
    pub const METERS: u32 = 1;
    /// The `SELECTS_*` bits.
    pub const SELECTS: u32 = 2;
    /// How long an unknown container is held, in nanoseconds; 0 for never.
    pub const HOLD_NS: u32 = 3;
    /// The index of the policy that holds unknown containers.
    pub const HOLD_POLICY: u32 = 4;
    /// The offset of one word for each policy, `task_env << 32 | id`. `task_env`
    /// is the offset of [`TASK_ENV_WORDS`](super::TASK_ENV_WORDS) words that
    /// spell `NAME=`, little-endian and padded with zeros.
    pub const POLICIES: u32 = 5;
    /// Tells this table from every earlier one. Set by the loader.
    pub const GENERATION: u32 = 6;
    /// The set of policies that are in audit mode.
    pub const AUDITED: u32 = 7;
    /// The start state of each root.
    pub const STARTS: u32 = AUDITED + GROUPS as u32;
    /// 256 bits for each root: set for every leaf that some pattern may match.
    pub const LEAF_FILTERS: u32 = STARTS + Root::ALL.len() as u32;
    pub const LEN: u32 = LEAF_FILTERS + 4 * Root::ALL.len() as u32;

    /// Some policy selects by cgroup, container or pod.
    pub const SELECTS_CGROUPS: u64 = 1;
    /// Some policy selects or excludes by executable.
    pub const SELECTS_EXECUTABLES: u64 = 2;
    pub const SELECTS_VARIABLES: u64 = 4;
    pub const SELECTS_USERS: u64 = 8;
}

/// Room for a `taskEnv` name and its `=`.
pub const TASK_ENV_WORDS: u32 = 8;

/// What all policies together say about one class of file.
pub mod ruling {
    use super::GROUPS;

    /// The lowest `maxRetained` among them, or `u64::MAX`.
    pub const LOWEST_RETAINED: u32 = 0;
    /// The set of policies that deny or cap it.
    pub const WATCHERS: u32 = 1;
    /// The list of each group. The first word is `annex << 32 | list`.
    pub const LISTS: u32 = WATCHERS + GROUPS as u32;
    pub const LEN: u32 = LISTS + GROUPS as u32;
}

/// What a ruling needs if it has a limit by harm or on a walk, or a rule that only reports.
pub mod annex {
    use super::GROUPS;

    /// The lowest limit of each [`Harm`](crate::limits::stream::Harm), or `u64::MAX`.
    pub const LOWEST_HARMS: u32 = 0;
    /// The lowest `maxWalked`, or `u64::MAX`.
    pub const LOWEST_WALKED: u32 = 3;
    /// The set of policies with a rule that does more than report.
    pub const REFUSERS: u32 = 4;
    pub const LEN: u32 = REFUSERS + GROUPS as u32;
}

/// One limit of one rule, shared by the policies that have it in common.
pub mod entry {
    /// In bytes, or a share; 0 for a denial.
    pub const LIMIT: u32 = 0;
    /// The policies of this group that impose it.
    pub const POLICIES: u32 = 1;
    /// `flags << 32 | rule id`, with the rule's [`flag`](crate::abi::record::flag)s.
    pub const RULE: u32 = 2;
    pub const LEN: u32 = 3;
    /// A policy gives a class at most one limit of each of seven kinds, and
    /// as many that only report.
    pub const MAX_PER_LIST: u32 = 2 * 7 * 64;
}

/// Read access to a table, and the matching built on it.
///
/// The kernel overrides the looping methods only to route them through
/// functions that the verifier checks once; those call back into this crate.
pub trait Table {
    /// The word at `offset`, or 0 past the end.
    fn word(&self, offset: u32) -> u64;

    /// The [`program`](crate::abi::record::flag::program) of the reader that is being judged, or 0.
    #[inline(always)]
    fn readers_program(&self) -> u32 {
        0
    }

    #[inline(always)]
    fn start(&self, root: Root) -> u32 {
        self.word(header::STARTS + root as u32) as u32
    }

    /// False when no pattern can match a file with this filter bit.
    #[inline(always)]
    fn may_match(&self, root: u32, bit: u8) -> bool {
        self.word(header::LEAF_FILTERS + 4 * root + u32::from(bit / 64)) >> (bit % 64) & 1 != 0
    }

    /// The state after one more byte. State 0 matches nothing, for good.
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

    /// The rulings for the file that led to `state`: own reader, other reader.
    #[inline(always)]
    fn rulings(&self, state: u32, blocking: impl FnOnce() -> Blocking) -> (u32, u32) {
        let class = self.payload(state);
        let rulings = match self.word(class) {
            _ if class == 0 => 0,
            rulings if rulings & BY_BLOCKING == 0 => rulings,
            _ => self.word(class + blocking() as u32) & !BY_BLOCKING,
        };
        ((rulings >> 32) as u32, rulings as u32)
    }

    /// The offset of a ruling's [`annex`], or 0.
    #[inline(always)]
    fn annex(&self, ruling: u32) -> u32 {
        (self.word(ruling + ruling::LISTS) >> 32) as u32
    }

    /// One of the lowest limits in a ruling's [`annex`], or `u64::MAX`.
    #[inline(always)]
    fn lowest(&self, ruling: u32, field: u32) -> u64 {
        match self.annex(ruling) {
            0 => u64::MAX,
            annex => self.word(annex + field),
        }
    }

    /// See [`verdict::first_reached`].
    #[inline(always)]
    fn first_reached(&self, list: u32, policies: u64, usage: &Usage, skipped: u32) -> u64 {
        let used = |kind| usage.of(kind);
        verdict::first_reached(self, list, policies, |at| {
            verdict::judge_entry(self, at, policies, skipped, usage.bound(), used)
        })
    }

    /// See [`verdict::stricter`].
    #[inline(always)]
    fn stricter(&self, first: u64, second: u64) -> u64 {
        verdict::stricter(self, first, second)
    }
}

impl Table for [u64] {
    fn word(&self, offset: u32) -> u64 {
        self.get(offset as usize).copied().unwrap_or(0)
    }
}
