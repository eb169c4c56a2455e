//! Identifies a pseudo-file by its filesystem or its device number, whatever path led to it.

/// The deepest path, in components, that is matched inside a filesystem or
/// the cgroup tree.
pub const MAX_DEPTH: u32 = 64;

/// The tree that a path is in. Each has its own start state in the automaton, and a path is matched
/// from the root of its own filesystem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u32)]
pub enum PathRoot {
    Proc,
    Sys,
    Tracing,
    Debug,
    Security,
    AppArmor,
    CgroupFiles,
    /// Character devices, matched by [`device_chunk`].
    Device,
    /// Not files: the cgroups that `cgroup` selectors name.
    Cgroup,
}

impl PathRoot {
    pub const ALL: [Self; 9] = [
        Self::Proc,
        Self::Sys,
        Self::Tracing,
        Self::Debug,
        Self::Security,
        Self::AppArmor,
        Self::CgroupFiles,
        Self::Device,
        Self::Cgroup,
    ];

    /// The pseudo-filesystem with this superblock magic.
    #[inline(always)]
    pub const fn of_magic(magic: u64) -> Option<Self> {
        match magic {
            0x9fa0 => Some(Self::Proc),
            0x6265_6572 => Some(Self::Sys),
            0x7472_6163 => Some(Self::Tracing),
            0x6462_6720 => Some(Self::Debug),
            0x7363_6673 => Some(Self::Security),
            0x5a3c_69f0 => Some(Self::AppArmor),
            0x6367_7270 => Some(Self::CgroupFiles),
            _ => None,
        }
    }

    /// Where it is usually mounted, and so how policies name its files.
    pub const fn mount_point(self) -> &'static str {
        match self {
            Self::Proc => "/proc",
            Self::Sys => "/sys",
            Self::Tracing => "/sys/kernel/tracing",
            Self::Debug => "/sys/kernel/debug",
            Self::Security => "/sys/kernel/security",
            Self::AppArmor => "/sys/kernel/security/apparmor/policy",
            Self::CgroupFiles => "/sys/fs/cgroup",
            Self::Device => "/dev",
            Self::Cgroup => "",
        }
    }
}

/// A device number as the kernel stores it: 12 bits of major, 20 of minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Device(pub u32);

impl Device {
    #[inline(always)]
    pub const fn new(major: u32, minor: u32) -> Self {
        Self(major << 20 | minor & 0xf_ffff)
    }

    #[inline(always)]
    pub const fn major(self) -> u32 {
        self.0 >> 20
    }

    #[inline(always)]
    pub const fn minor(self) -> u32 {
        self.0 & 0xf_ffff
    }

    /// `zero`, `full`, `random` or `urandom`.
    #[inline(always)]
    pub const fn is_endless(self) -> bool {
        self.major() == 1 && matches!(self.minor(), 5 | 7 | 8 | 9)
    }
}

/// Encodes a device as an eight-letter name for the automaton. Each four bits give a letter from
/// `@` to `O`: three for the major number, then five for the minor.
#[inline(always)]
pub const fn device_chunk(device: Device) -> u64 {
    let mut chunk = 0;
    let mut nibble = 0;
    while nibble < 8 {
        chunk = chunk << 8 | 0x40 | (device.0 >> (4 * nibble) & 0xf) as u64;
        nibble += 1;
    }
    chunk
}

/// A file's bit in the prefilter, which rules out most pseudo-files before the automaton runs.
#[inline(always)]
pub const fn leaf_bit(first_byte: u8, name_len: u32) -> u8 {
    first_byte.wrapping_add((name_len as u8).wrapping_mul(37))
}

/// A device's bit in the prefilter.
#[inline(always)]
pub const fn device_bit(device: Device) -> u8 {
    device.major() as u8
}

/// Whether a file of proc is `pagemap` or `kpage*`. These return all that a read asks for, where a
/// seq file returns about a page. `name` is the name's first eight bytes, little-endian.
#[inline(always)]
pub const fn is_page_table(name: u64) -> bool {
    name == u64::from_le_bytes(*b"pagemap\0") || name << 24 == u64::from_le_bytes(*b"\0\0\0kpage")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_is_encoded_major_first() {
        assert_eq!(&device_chunk(Device::new(1, 5)).to_le_bytes(), b"@@A@@@@E");
        assert_eq!(
            &device_chunk(Device::new(0xf3, 0x1_0002)).to_le_bytes(),
            b"@OCA@@@B"
        );
    }
}
