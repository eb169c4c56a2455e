//! Open files.

use guard_common::identity::{Device, Root};

use super::{Integer, MountedPath, layout, read};

const TYPE_MASK: u16 = 0o170_000;
const FIFO: u16 = 0o010_000;
const CHARACTER_DEVICE: u16 = 0o020_000;
const REGULAR: u16 = 0o100_000;
const SOCKET: u16 = 0o140_000;
const FMODE_READ: u32 = 1;

/// A hook's own `struct file` argument. The verifier knows its type and allows
/// direct loads, which is what makes ordinary files nearly free.
#[derive(Clone, Copy)]
pub struct HookedFile(*const u8);

impl HookedFile {
    #[inline(always)]
    pub fn new(file: *const u8) -> Self {
        Self(file)
    }

    /// Where the file lives, if it is a pseudo-file.
    #[inline(always)]
    pub fn root(self) -> Option<Root> {
        let inode = load::<u64>(self.0, layout!(file_inode)) as *const u8;
        match load::<u16>(inode, layout!(inode_mode)) & TYPE_MASK {
            REGULAR => {
                let superblock = load::<u64>(inode, layout!(inode_superblock)) as *const u8;
                Root::of_magic(load(superblock, layout!(superblock_magic)))
            }
            CHARACTER_DEVICE => Some(Root::Device),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn is_readable(self) -> bool {
        load::<u32>(self.0, layout!(file_mode)) & FMODE_READ != 0
    }
}

#[inline(always)]
fn load<T: Integer>(object: *const u8, offset: u64) -> T {
    // SAFETY: the verifier checks the offset against the object's type, and the
    // kernel turns a faulting load into zero.
    unsafe { object.add(offset as usize).cast::<T>().read() }
}

/// The address of a `struct file`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct File(pub u64);

impl File {
    /// The file of a `struct kiocb`, and the address of the request's position.
    #[inline(always)]
    pub fn of_request(kiocb: u64) -> (Self, u64) {
        (
            Self(read(kiocb + layout!(kiocb_file))),
            kiocb + layout!(kiocb_position),
        )
    }

    #[inline(always)]
    pub fn inode(self) -> u64 {
        read(self.0 + layout!(file_inode))
    }

    #[inline(always)]
    pub fn dentry(self) -> u64 {
        read(self.0 + layout!(file_path) + layout!(path_dentry))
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
    pub fn filesystem(self) -> Option<Root> {
        let superblock: u64 = read(self.inode() + layout!(inode_superblock));
        Root::of_magic(read(superblock + layout!(superblock_magic)))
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
