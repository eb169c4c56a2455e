//! The user's own policies, which stand in for the built-in one.

use std::{
    fs,
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    slice,
};

use guard_linux::{user::SudoUser, user_dirs};
use guard_policy::{Diagnostics, Loaded};

use crate::{load, policy_files};

#[derive(Clone)]
pub struct UserPolicies {
    pub dir: PathBuf,
}

/// Differs after any change to the policy files.
#[derive(PartialEq)]
pub struct FileVersions(Vec<(PathBuf, Result<[i64; 4], ErrorKind>)>);

impl UserPolicies {
    /// `None` if the user has no home.
    pub fn of(user: Option<&SudoUser>) -> Option<Self> {
        let dir = user_dirs::config(user)?.join("policies");
        Some(Self { dir })
    }

    /// `None` if the user has written none.
    pub fn load(&self) -> Result<Option<Loaded>, Diagnostics> {
        let has_none = match policy_files::list(&self.dir) {
            Ok(files) => files.is_empty(),
            Err(_) => (self.dir.symlink_metadata()).is_err_and(|it| {
                matches!(it.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
            }),
        };
        (!has_none)
            .then(|| load::load_at_start(slice::from_ref(&self.dir)))
            .transpose()
    }

    pub fn versions(&self) -> FileVersions {
        let version = |path: &Path| {
            // A broken link, a missing file and an unreadable one each load differently.
            let file = fs::metadata(path).or_else(|_| fs::symlink_metadata(path));
            let file = file.map_err(|error| error.kind())?;
            let (inode, len) = (file.ino().cast_signed(), file.len().cast_signed());
            Ok([inode, len, file.ctime(), file.ctime_nsec()])
        };
        // A directory that cannot be listed shows a change of its permissions.
        let files = policy_files::list(&self.dir).unwrap_or_else(|_| vec![self.dir.clone()]);
        FileVersions(
            files
                .into_iter()
                .map(|it| (it.clone(), version(&it)))
                .collect(),
        )
    }
}
