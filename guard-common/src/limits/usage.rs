//! The kinds of limit, and how much of each has been used.

use core::mem::offset_of;

use bytemuck::{Pod, Zeroable};

/// 100%, in the hundredths of a per cent in which shares are counted.
pub const WHOLE: u64 = 10_000;
/// The share that policies call `auto`: as much as fits. Only a [`RUNAWAY`] reaches it.
pub const AUTO: u64 = WHOLE;
/// Set in the share that a stream has used, once memory or the disk is down to the margin.
pub const RUNAWAY: u64 = 1 << 62;

/// What a limit measures. A denial is a limit of zero. The values share a word with other flags.
/// Those from `Walked` on are kept in the extension of a file's rules, so their order matters.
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
    /// The bits that its values use.
    pub(crate) const MASK: u32 = 0x43;

    #[inline(always)]
    pub const fn from_bits(bits: u32) -> Self {
        match bits & Self::MASK {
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
    pub(crate) const fn is_reached(self, limit: u64, used: u64) -> bool {
        match self.is_share() && limit != AUTO {
            true => used & !RUNAWAY >= limit,
            false => used >= limit,
        }
    }
}

/// How much of each kind of limit an open file has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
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

    pub fn of(&self, kind: Kind) -> u64 {
        bytemuck::cast_slice(core::slice::from_ref(self))[Self::offset_of(kind) / 8]
    }

    /// The byte offset of the field that [`of`](Self::of) reads.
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

    /// An upper bound of all the fields, computed without a branch.
    #[inline(always)]
    pub const fn bound(&self) -> u64 {
        (self.bytes | self.sequential | self.retained | self.walked)
            | (self.memory | self.disk | self.discarded)
    }
}
