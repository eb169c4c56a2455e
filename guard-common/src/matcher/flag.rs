//! The flags of a rule in the table, and of a finding: a refusal, or an audited call.

use super::keys::cell_of;
use crate::limits::usage::Kind;

/// The bits that hold a [`Kind`].
pub const KIND: u32 = Kind::MASK;
pub const ENFORCED: u32 = 1 << 2;
/// The file is in the reader's own `/proc/PID` directory.
pub const OWN: u32 = 1 << 3;
/// The run's quota of open files was used up, or with `THREAD` its quota of threads.
pub const TABLE_FULL: u32 = 1 << 4;
pub const THREAD: u32 = 1 << 5;
pub const QUIET: u32 = 1 << 7;
pub const KILL: u32 = 1 << 8;
/// Only in the table: its rule is in audit mode.
pub const AUDITED_RULE: u32 = 1 << 9;
/// Only in the table: a hash of the [`program`] that its rule exempts, or 0.
pub const PROGRAM: u32 = u32::MAX << 10;

/// The [`PROGRAM`] bits for a thread's name, padded with zeros as the kernel stores it.
#[inline(always)]
pub const fn program([start, end]: [u64; 2]) -> u32 {
    let hash = cell_of(
        start ^ (cell_of(end, 1 << 31) as u64).rotate_left(33),
        1 << 21,
    );
    // The low bit keeps the result from 0, which means that no program is exempt.
    (hash << 1 | 1) << 10
}

/// Whether the finding is of an audited cap, whose file's total is reported on close.
#[inline(always)]
pub fn awaits_total(flags: u32) -> bool {
    flags & (ENFORCED | TABLE_FULL) == 0 && Kind::from_bits(flags) != Kind::Deny
}

/// Orders entries with equal limits: a rule that kills comes first, and a quiet one last.
#[inline(always)]
pub const fn tie_rank(flags: u32) -> u32 {
    !flags & KILL | flags & QUIET
}
