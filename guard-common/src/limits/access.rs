//! How a file is being used: opened or read, and blocking or not.

const O_ACCMODE: u32 = 3;
const O_NONBLOCK: u32 = 0o4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Open,
    Read,
}

/// What a rule's `when` looks at. A descriptor that is writable or has `O_NONBLOCK` is `No`. For
/// any other, this says whether it is being opened or read.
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
    pub const fn is_only_nonblock(open_flags: u32) -> bool {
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
