//! A compiled set of policies: one flat array of 64-bit words.
//!
//! The array opens with the [`header`]. Everything else is reached through offsets, counted in
//! words, and offset 0 always means "none".
//!
//! * An automaton **state** `s` is the word `STATE | payload << 32 | default`. Its edge on byte
//!   `b`, if any, is the word `s << 32 | next` at `s + 1 + b`; states interleave to fill each
//!   other's gaps. Without an edge, a byte leads to `default`. A path is fed as `/name/name`, from
//!   the start state of its [`PathRoot`]. The payload of the last state is a class for a file, and
//!   a selection for a cgroup, where it is read after every component.
//! * A **class** is one word, `own << 32 | other`: the [`file_rules`] for a reader whose own
//!   `/proc/PID` directory or terminal the file is, and for any other reader. With [`BY_BLOCKING`]
//!   set, it has such a word for each kind of [`Blocking`](crate::limits::access::Blocking).
//! * **File rules** point to one list for each group of 64 policies, and may have an [`extension`].
//! * A **list** holds [`entry`] records in rising order of limit, and ends with a limit of
//!   `u64::MAX`.
//! * A **selection** is a [`Selection`](super::selection::Selection): the words of `include`, then
//!   those of `exclude`.

use super::{identity::PathRoot, policy_set::GROUPS};

/// Marks the word that holds a state, as opposed to an edge.
pub const STATE: u64 = 1 << 63;
/// Marks a class whose rules depend on some rule's `when`.
pub const BY_BLOCKING: u64 = 1 << 63;

/// Offsets of the words that open a table.
pub mod header {
    use super::{GROUPS, PathRoot};

    /// The [`ReadCounter`](crate::matcher::read_counter::ReadCounter) bits that the caps need.
    pub const READ_COUNTERS: u32 = 1;
    /// The `SELECTS_*` bits.
    pub const SELECTS: u32 = 2;
    /// How long an unknown container is held, in nanoseconds; 0 for never.
    pub const HOLD_NS: u32 = 3;
    /// The index of the policy that holds unknown containers.
    pub const HOLD_POLICY: u32 = 4;
    /// The offset of one word for each policy, `task_env << 32 | id`. `task_env` is the offset of
    /// [`TASK_ENV_WORDS`](super::TASK_ENV_WORDS) words that hold `NAME=`, little-endian and padded
    /// with zeros.
    pub const POLICIES: u32 = 5;
    /// Tells this table from every earlier one. Set by the loader.
    pub const GENERATION: u32 = 6;
    /// The set of policies that are in audit mode.
    pub const AUDITED: u32 = 7;
    /// The start state of each root.
    pub const STARTS: u32 = AUDITED + GROUPS as u32;
    /// The prefilter, 256 bits for each root: set for every leaf that some pattern may match.
    pub const LEAF_FILTERS: u32 = STARTS + PathRoot::ALL.len() as u32;
    pub const LEN: u32 = LEAF_FILTERS + 4 * PathRoot::ALL.len() as u32;

    /// Some policy selects by cgroup, container or pod.
    pub const SELECTS_CGROUPS: u64 = 1;
    /// Some policy selects or excludes by executable.
    pub const SELECTS_EXECUTABLES: u64 = 2;
    pub const SELECTS_VARIABLES: u64 = 4;
    pub const SELECTS_USERS: u64 = 8;
}

/// Room for a `taskEnv` name and its `=`.
pub const TASK_ENV_WORDS: u32 = 8;

/// Offsets in the record of what all policies together say about one class of file.
pub mod file_rules {
    use super::GROUPS;

    /// The lowest `maxRetained` among them, or `u64::MAX`.
    pub const LOWEST_RETAINED: u32 = 0;
    /// The set of policies that deny or cap it.
    pub const RESTRICTING: u32 = 1;
    /// The list of each group. The first word is `extension << 32 | list`.
    pub const LISTS: u32 = RESTRICTING + GROUPS as u32;
    pub const LEN: u32 = LISTS + GROUPS as u32;
}

/// More fields of [`file_rules`], present if there is a limit by harm or on a walk, or an audited
/// rule.
pub mod extension {
    use super::GROUPS;

    /// The lowest limit of each [`Harm`](crate::limits::stream::Harm), or `u64::MAX`.
    pub const LOWEST_HARMS: u32 = 0;
    /// The lowest `maxWalked`, or `u64::MAX`.
    pub const LOWEST_WALKED: u32 = 3;
    /// The set of policies with a rule that is not in audit mode.
    pub const REFUSING: u32 = 4;
    pub const LEN: u32 = REFUSING + GROUPS as u32;
}

/// Offsets in the record of one limit of one rule, shared by the policies that have it in common.
pub mod entry {
    /// In bytes, or a share; 0 for a denial.
    pub const LIMIT: u32 = 0;
    /// The policies of this group that impose it.
    pub const POLICIES: u32 = 1;
    /// `flags << 32 | rule id`, with the rule's [`flag`](crate::matcher::flag)s.
    pub const RULE: u32 = 2;
    pub const LEN: u32 = 3;
    /// A policy gives a class at most one limit of each of seven kinds, and
    /// as many that only report.
    pub(crate) const MAX_PER_LIST: u32 = 2 * 7 * 64;
}
