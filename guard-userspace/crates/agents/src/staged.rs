//! A write or deletion in two steps, so that several files can be changed all or none.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use guard_linux::file;
use rustix::fs::{Access, AtFlags, CWD, accessat};
use tempfile::NamedTempFile;

/// A change that is ready to commit. If it is dropped instead, it leaves nothing behind.
pub struct StagedChange {
    path: PathBuf,
    step: CommitStep,
    _dirs: NewDirs,
}

enum CommitStep {
    Rename(NamedTempFile),
    /// For a file with hard links, which a rename would break.
    Overwrite(File, String),
    Delete,
}

/// The directories that were created, innermost first. Those that are still empty go on drop.
#[derive(Default)]
struct NewDirs(Vec<PathBuf>);

impl Drop for NewDirs {
    fn drop(&mut self) {
        self.0.iter().for_each(|dir| drop(fs::remove_dir(dir)));
    }
}

impl StagedChange {
    /// Follows a symlink, and keeps the owner and mode. With `is_public`, new files and directories
    /// can be read by every user, whatever the umask.
    pub fn write(path: &Path, text: &str, is_public: bool) -> io::Result<Self> {
        // No directory is made for the target of a dangling link: it may be a future checkout or mount.
        let dir = dir_of(path)?;
        let missing = dir.ancestors().take_while(|it| !it.exists());
        let dirs = NewDirs(missing.map(Path::to_owned).collect());
        (DirBuilder::new().recursive(true).mode(0o755)).create(dir)?;
        let path = match fs::canonicalize(path) {
            Ok(real) => real,
            Err(_) => fs::read_link(path).map_or(path.into(), |target| dir.join(target)),
        };
        // This also shows that the disk has room.
        let mut new =
            (tempfile::Builder::new().prefix(".readguard")).tempfile_in(dir_of(&path)?)?;
        new.write_all(text.as_bytes())?;
        new.as_file().sync_all()?;
        // Opening it for writing honours a read-only mode, which a rename would ignore.
        let step = match File::options().write(true).open(&path) {
            Ok(old) if old.metadata()?.nlink() > 1 => CommitStep::Overwrite(old, text.to_owned()),
            Ok(old) => {
                let old = old.metadata()?;
                fchown(&new, Some(old.uid()), Some(old.gid()))?;
                new.as_file().set_permissions(old.permissions())?;
                CommitStep::Rename(new)
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            Err(_) if is_public => {
                (dirs.0.iter())
                    .try_for_each(|it| fs::set_permissions(it, Permissions::from_mode(0o755)))?;
                (new.as_file()).set_permissions(Permissions::from_mode(0o644))?;
                CommitStep::Rename(new)
            }
            Err(_) => CommitStep::Rename(new),
        };
        Ok(Self {
            path,
            step,
            _dirs: dirs,
        })
    }

    /// Follows a symlink too, since the link is the user's.
    pub fn delete(path: &Path) -> io::Result<Self> {
        let path = &fs::canonicalize(path).unwrap_or_else(|_| path.into());
        accessat(CWD, dir_of(path)?, Access::WRITE_OK, AtFlags::EACCESS)?;
        Ok(Self {
            path: path.to_owned(),
            step: CommitStep::Delete,
            _dirs: NewDirs::default(),
        })
    }

    pub fn commit(self) -> io::Result<()> {
        match self.step {
            CommitStep::Rename(new) => Ok(new.persist(&self.path).map(drop)?),
            CommitStep::Overwrite(old, text) => {
                old.write_all_at(text.as_bytes(), 0)?;
                old.set_len(text.len() as u64)?;
                old.sync_all()
            }
            CommitStep::Delete => file::ignore_not_found(fs::remove_file(&self.path)),
        }
    }
}

fn dir_of(path: &Path) -> io::Result<&Path> {
    Ok(path.parent().ok_or(ErrorKind::InvalidInput)?)
}
