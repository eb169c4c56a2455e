//! Coping with files that others may move or delete.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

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
