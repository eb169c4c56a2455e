//! Changes several files, all or none.

use std::{io, path::PathBuf};

use guard_error::Failure;

use crate::staged::StagedChange;

/// `None` stands for a file that does not exist.
pub struct FileChange {
    pub path: PathBuf,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl FileChange {
    pub fn is_needed(&self) -> bool {
        self.before != self.after
    }

    /// With `is_public`, every user can read a new file.
    pub fn apply_all<'a>(
        changes: impl IntoIterator<Item = &'a Self>,
        is_public: bool,
    ) -> Result<(), Failure> {
        let (mut ready, mut applied) = (Vec::new(), Vec::new());
        for change in changes.into_iter().filter(|it| it.is_needed()) {
            let staged = change.stage(change.after.as_deref(), is_public);
            ready.push((change, staged.map_err(|error| change.unwritable(&error))?));
        }
        for (change, staged) in ready {
            // A failed write in place may have changed the file, so it is restored too.
            applied.push(change);
            if let Err(error) = staged.commit() {
                for it in applied {
                    let _ =
                        (it.stage(it.before.as_deref(), is_public)).and_then(StagedChange::commit);
                }
                return Err(change.unwritable(&error));
            }
        }
        Ok(())
    }

    fn stage(&self, text: Option<&str>, is_public: bool) -> io::Result<StagedChange> {
        match text {
            Some(text) => StagedChange::write(&self.path, text, is_public),
            None => StagedChange::delete(&self.path),
        }
    }

    fn unwritable(&self, error: &io::Error) -> Failure {
        let cure = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "make room on that disk",
            _ => "make it writable, or name the other agents; a file in /etc needs sudo",
        };
        Failure::new(
            "hook.cannot-write",
            format_args!("cannot write {}: {error}", self.path.display()),
            format_args!("{cure}; nothing was changed"),
        )
    }
}
