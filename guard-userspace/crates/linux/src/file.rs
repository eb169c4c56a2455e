//! Helpers for files that others may move or delete, or whose server may hang.

use std::{
    fs,
    io::{self, Read},
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, MetadataExt},
    },
    path::Path,
};

use guard_common::matcher::identity::PathRoot;
use rustix::{
    fs::{AtFlags, FileType, StatxFlags, makedev},
    io::Errno,
};

/// Reads a file in `/proc`. `fs::read` would `stat` it, find a size of 0, and start with 32 bytes.
pub fn read_proc(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    // `take` hides the file's size from `read_to_end`.
    (fs::File::open(path)?.take(u64::MAX)).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A file's attributes from the kernel's cache. A plain `stat` can hang on an NFS or FUSE server.
#[derive(Clone, Copy, Debug)]
pub struct CachedStat {
    pub kind: FileType,
    pub device: u64,
    pub inode: u64,
    /// For a device file, its device number.
    pub rdev: u64,
    pub size: u64,
    pub blocks: u64,
}

impl CachedStat {
    pub fn at(dir: impl AsFd, path: impl AsRef<Path>) -> io::Result<Self> {
        Self::of(dir, path, AtFlags::empty())
    }

    pub fn of(dir: impl AsFd, path: impl AsRef<Path>, flags: AtFlags) -> io::Result<Self> {
        let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::SIZE | StatxFlags::BLOCKS;
        let path = path.as_ref();
        match rustix::fs::statx(&dir, path, flags | AtFlags::STATX_DONT_SYNC, wanted) {
            Ok(found) => Ok(Self {
                kind: FileType::from_raw_mode(found.stx_mode.into()),
                device: makedev(found.stx_dev_major, found.stx_dev_minor),
                inode: found.stx_ino,
                rdev: makedev(found.stx_rdev_major, found.stx_rdev_minor),
                size: found.stx_size,
                blocks: found.stx_blocks,
            }),
            // Before Linux 4.11.
            Err(Errno::NOSYS) => Ok((&rustix::fs::statat(dir, path, flags)?).into()),
            Err(errno) => Err(errno.into()),
        }
    }

    pub fn is(&self, other: &Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }

    pub fn allocated_bytes(self) -> u64 {
        self.blocks.saturating_mul(512)
    }
}

impl From<&rustix::fs::Stat> for CachedStat {
    fn from(found: &rustix::fs::Stat) -> Self {
        Self {
            kind: FileType::from_raw_mode(found.st_mode),
            device: found.st_dev,
            inode: found.st_ino,
            rdev: found.st_rdev,
            size: found.st_size as u64,
            blocks: found.st_blocks as u64,
        }
    }
}

/// A file's device and inode.
pub fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|it| (it.dev(), it.ino()))
}

/// Whether `path` still names this open file.
pub fn is_at(file: &fs::File, path: &Path) -> bool {
    file.metadata()
        .is_ok_and(|held| identity(path) == Some((held.dev(), held.ino())))
}

pub fn ignore_not_found(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// Accepts a regular file or a pipe: opening a device, or reading a pseudo-file, can have effects.
pub fn require_ordinary(path: &Path) -> io::Result<()> {
    let kind = fs::metadata(path)?.file_type();
    let is_pseudo = PathRoot::of_magic(rustix::fs::statfs(path)?.f_type as u64).is_some();
    if is_pseudo || !(kind.is_file() || kind.is_fifo()) {
        return Err(io::Error::other("it is not an ordinary file"));
    }
    Ok(())
}
