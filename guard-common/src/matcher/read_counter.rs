//! The ways in which the bytes that a file delivers are counted.

/// A family of files whose delivered bytes are counted on the same kernel functions. Programs are
/// attached only for the families that some `cap` rule covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum ReadCounter {
    /// `/dev/zero` and `/dev/full`.
    Zero,
    /// `/dev/random` and `/dev/urandom`.
    Random,
    /// `/proc/*/pagemap`.
    Pagemap,
    /// `/proc/kpagecount`, `kpageflags` and `kpagecgroup`.
    PageFrames,
    /// The seq files of proc, which are most of its files.
    Seq,
    /// Every file of sysfs and of the cgroup filesystem.
    Kernfs,
    /// `/proc/sys/**`.
    Sysctl,
    /// `/proc/*/mem`, `environ` and `cmdline`.
    ProcessMemory,
    /// The files of tracefs. They need no program, since they are counted by their position.
    Tracing,
}

impl ReadCounter {
    pub const ALL: [Self; 9] = [
        Self::Zero,
        Self::Random,
        Self::Pagemap,
        Self::PageFrames,
        Self::Seq,
        Self::Kernfs,
        Self::Sysctl,
        Self::ProcessMemory,
        Self::Tracing,
    ];

    /// Its bit in a set of counters.
    pub const fn bit(self) -> u64 {
        1 << self as u32
    }
}
