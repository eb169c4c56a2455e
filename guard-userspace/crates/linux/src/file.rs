//! Coping with files that others may move or delete.

use std::{
    fs,
    io::{self, Read},
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, MetadataExt},
    },
    path::Path,
};

use guard_common::matcher::identity::Root;
use rustix::{
    fs::{AtFlags, FileType, StatxFlags, makedev},
    io::Errno,
};

/// For a file in `/proc`. `fs::read` would ask for its size, which is 0, and then begin with 32 bytes.
pub fn read_generated(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    fs::File::open(path)?
        .take(u64::MAX)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// What is known of a file without asking its server, which may hang.
#[derive(Clone, Copy, Debug)]
pub struct Cached {
    pub kind: FileType,
    pub device: u64,
    pub inode: u64,
    /// The number of a device file.
    pub represents: u64,
    pub size: u64,
    pub blocks: u64,
}

impl Cached {
    pub fn at(folder: impl AsFd, path: impl AsRef<Path>) -> io::Result<Self> {
        Self::of(folder, path, AtFlags::empty())
    }

    pub fn of(folder: impl AsFd, path: impl AsRef<Path>, flags: AtFlags) -> io::Result<Self> {
        let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::SIZE | StatxFlags::BLOCKS;
        match rustix::fs::statx(
            &folder,
            path.as_ref(),
            flags | AtFlags::STATX_DONT_SYNC,
            wanted,
        ) {
            Ok(found) => Ok(Self {
                kind: FileType::from_raw_mode(found.stx_mode.into()),
                device: makedev(found.stx_dev_major, found.stx_dev_minor),
                inode: found.stx_ino,
                represents: makedev(found.stx_rdev_major, found.stx_rdev_minor),
                size: found.stx_size,
                blocks: found.stx_blocks,
            }),
            // Before Linux 4.11.
            Err(Errno::NOSYS) => Ok((&rustix::fs::statat(folder, path.as_ref(), flags)?).into()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// How many bytes it takes up.
    pub fn stored(self) -> u64 {
        self.blocks.saturating_mul(512)
    }
}

impl From<&rustix::fs::Stat> for Cached {
    fn from(found: &rustix::fs::Stat) -> Self {
        Self {
            kind: FileType::from_raw_mode(found.st_mode),
            device: found.st_dev,
            inode: found.st_ino,
            represents: found.st_rdev,
            size: found.st_size as u64,
            blocks: found.st_blocks as u64,
        }
    }
}

/// A file's device and inode.
pub fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path)
        .ok()
        .map(|found| (found.dev(), found.ino()))
}

pub fn is_at(file: &fs::File, path: &Path) -> bool {
    file.metadata()
        .is_ok_and(|held| identity(path) == Some((held.dev(), held.ino())))
}

/// Takes a path that has gone for a success.
pub fn unless_gone(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// Accepts a regular file or a pipe: opening a device, or reading a pseudo-file, can have effects.
pub fn require_ordinary(path: &Path) -> io::Result<()> {
    let kind = fs::metadata(path)?.file_type();
    let is_pseudo = Root::of_magic(rustix::fs::statfs(path)?.f_type as u64).is_some();
    if is_pseudo || !(kind.is_file() || kind.is_fifo()) {
        return Err(io::Error::other("it is not an ordinary file"));
    }
    Ok(())
}
