//! Changes several files, all or none.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use guard_linux::file;
use rustix::fs::{Access, AtFlags, CWD, accessat};
use tempfile::NamedTempFile;

/// A change for which all is ready. Dropped, it leaves nothing behind.
pub struct Change {
    path: PathBuf,
    step: Step,
    _folders: NewFolders,
}

enum Step {
    Rename(NamedTempFile),
    /// A rename would part a file from its other names.
    Overwrite(File, String),
    Delete,
}

/// Innermost first. Those that have stayed empty are removed again.
#[derive(Default)]
struct NewFolders(Vec<PathBuf>);

impl Drop for NewFolders {
    fn drop(&mut self) {
        self.0
            .iter()
            .for_each(|folder| drop(fs::remove_dir(folder)));
    }
}

impl Change {
    /// For the file that `path` leads to, which keeps its owner and mode. With `is_public`, what is
    /// created can be read by every user, whatever the umask.
    pub fn writing(path: &Path, text: &str, is_public: bool) -> io::Result<Self> {
        // The folder that a dangling link leads to may be a checkout or a mount that is yet to come.
        let usual_folder = folder_of(path)?;
        let missing = usual_folder.ancestors().take_while(|it| !it.exists());
        let folders = NewFolders(missing.map(Path::to_owned).collect());
        (DirBuilder::new().recursive(true).mode(0o755)).create(usual_folder)?;
        let path = match fs::canonicalize(path) {
            Ok(real) => real,
            Err(_) => fs::read_link(path).map_or(path.into(), |target| usual_folder.join(target)),
        };
        // This also shows that the disk has room.
        let mut new =
            (tempfile::Builder::new().prefix(".readguard")).tempfile_in(folder_of(&path)?)?;
        new.write_all(text.as_bytes())?;
        new.as_file().sync_all()?;
        // A rename would also replace a file that has been made read-only.
        let step = match File::options().write(true).open(&path) {
            Ok(old) if old.metadata()?.nlink() > 1 => Step::Overwrite(old, text.to_owned()),
            Ok(old) => {
                let old = old.metadata()?;
                fchown(&new, Some(old.uid()), Some(old.gid()))?;
                new.as_file().set_permissions(old.permissions())?;
                Step::Rename(new)
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            Err(_) if is_public => {
                (folders.0.iter())
                    .try_for_each(|it| fs::set_permissions(it, Permissions::from_mode(0o755)))?;
                (new.as_file()).set_permissions(Permissions::from_mode(0o644))?;
                Step::Rename(new)
            }
            Err(_) => Step::Rename(new),
        };
        Ok(Self {
            path,
            step,
            _folders: folders,
        })
    }

    pub fn deleting(path: &Path) -> io::Result<Self> {
        accessat(CWD, folder_of(path)?, Access::WRITE_OK, AtFlags::EACCESS)?;
        Ok(Self {
            path: path.to_owned(),
            step: Step::Delete,
            _folders: NewFolders::default(),
        })
    }

    pub fn commit(self) -> io::Result<()> {
        match self.step {
            Step::Rename(new) => Ok(new.persist(&self.path).map(drop)?),
            Step::Overwrite(old, text) => {
                old.write_all_at(text.as_bytes(), 0)?;
                old.set_len(text.len() as u64)?;
                old.sync_all()
            }
            Step::Delete => file::unless_gone(fs::remove_file(&self.path)),
        }
    }
}

fn folder_of(path: &Path) -> io::Result<&Path> {
    Ok(path.parent().ok_or(ErrorKind::InvalidInput)?)
}
