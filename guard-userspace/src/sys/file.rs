//! Telling whether a path still leads to a file that we hold.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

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
