//! The fields of an open file.

use guard_common::matcher::identity::Device;

use super::{MountedPath, layout, read};

pub const TYPE_MASK: u16 = 0o170_000;
const FIFO: u16 = 0o010_000;
pub const CHARACTER_DEVICE: u16 = 0o020_000;
pub const REGULAR: u16 = 0o100_000;
const SOCKET: u16 = 0o140_000;

/// The address of a `struct file`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct File(pub u64);

impl File {
    #[inline(always)]
    pub fn inode(self) -> u64 {
        read(self.0 + layout!(file_inode))
    }

    #[inline(always)]
    pub fn dentry(self) -> u64 {
        read(self.0 + layout!(file_dentry))
    }

    #[inline(always)]
    pub fn path(self) -> MountedPath {
        MountedPath(self.0 + layout!(file_path))
    }

    #[inline(always)]
    pub fn position(self) -> u64 {
        read(self.0 + layout!(file_position))
    }

    #[inline(always)]
    pub fn device(self) -> Device {
        Device(read(self.inode() + layout!(inode_device)))
    }

    #[inline(always)]
    pub fn flags(self) -> u32 {
        read(self.0 + layout!(file_flags))
    }

    #[inline(always)]
    pub fn is_character_device(self) -> bool {
        self.file_type() == CHARACTER_DEVICE
    }

    #[inline(always)]
    pub fn is_pipe_or_socket(self) -> bool {
        matches!(self.file_type(), FIFO | SOCKET)
    }

    /// The most that one call can move into this file.
    #[inline(always)]
    pub fn capacity(self) -> u64 {
        if self.file_type() != FIFO {
            return u64::MAX;
        }
        let pipe: u64 = read(self.0 + layout!(file_private));
        u64::from(read::<u32>(pipe + layout!(pipe_capacity))) * layout!(page_size)
    }

    #[inline(always)]
    fn file_type(self) -> u16 {
        read::<u16>(self.inode() + layout!(inode_mode)) & TYPE_MASK
    }
}
