//! The `--events` file: whole lines, rotated by size, opened anew if it is taken away, and
//! never through a symlink.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Seek, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use guard_error::Failure;
use guard_linux::file;
use rustix::{
    fs::{self, AtFlags, Mode, OFlags, ResolveFlags},
    io::Errno,
};

use crate::{outlet::Outlet, render};

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    pub max_bytes: u64,
    /// How many rotated files stay, as `FILE.1` (the newest) to `FILE.keep`.
    pub keep: u32,
}

impl Default for Rotation {
    fn default() -> Self {
        Self {
            max_bytes: 16 << 20,
            keep: 4,
        }
    }
}

/// What the log stays with when its folder is moved or unmounted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Anchor {
    /// Where a collector looks for it.
    Path,
    /// A guarded command may well rename the folder that it works in.
    Folder,
}

/// Each `write` must be one line.
pub struct LogFile {
    /// Held open, so that rotation cannot be led elsewhere.
    folder: File,
    /// Where to look for another, should that one be gone.
    folder_path: Option<PathBuf>,
    anchor: Anchor,
    name: OsString,
    file: File,
    rotation: Rotation,
}

impl LogFile {
    /// Writes events to the file, as JSON lines.
    pub fn outlet(path: &Path, rotation: Rotation, anchor: Anchor) -> anyhow::Result<Outlet> {
        let (name, file) = (
            path.display().to_string(),
            Self::open(path, rotation, anchor)?,
        );
        Ok(Outlet::open(&name, file, render::json)?)
    }

    fn open(path: &Path, rotation: Rotation, anchor: Anchor) -> Result<Self, Failure> {
        let open = || -> io::Result<Self> {
            let name = path
                .file_name()
                .ok_or(io::ErrorKind::IsADirectory)?
                .to_owned();
            let parent = path
                .parent()
                .filter(|parent| !parent.as_os_str().is_empty())
                .unwrap_or(Path::new("."));
            let folder = fs::open(parent, FOLDER, Mode::empty())?.into();
            Ok(Self {
                file: append(&folder, &name)?,
                folder,
                folder_path: parent.canonicalize().ok(),
                anchor,
                name,
                rotation,
            })
        };
        open().map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::LOOP) => Failure::new(
                "events.symlink",
                format_args!(
                    "{} is a symlink, which the guard never writes through",
                    path.display()
                ),
                "give `--events` the path of the file itself",
            ),
            _ => Failure::new(
                "events.cannot-open",
                format_args!("cannot open {}: {error}", path.display()),
                "give `--events` a file in a directory that exists and can be written",
            ),
        })
    }

    /// Several runs may share the file, so only the first to find it full moves it aside.
    fn rotate(&mut self) -> io::Result<()> {
        self.file.lock()?;
        let moved = self
            .is_current()
            .and_then(|current| if current { self.move_aside() } else { Ok(()) });
        self.file.unlock()?;
        moved?;
        self.reopen()
    }

    fn reopen(&mut self) -> io::Result<()> {
        self.file = match append(&self.folder, &self.name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.reopen_folder()?;
                append(&self.folder, &self.name)?
            }
            opened => opened?,
        };
        Ok(())
    }

    fn reopen_folder(&mut self) -> io::Result<()> {
        if let Some(path) = &self.folder_path {
            let direct = ResolveFlags::NO_SYMLINKS;
            self.folder = fs::openat2(fs::CWD, path, FOLDER, Mode::empty(), direct)?.into();
        }
        Ok(())
    }

    /// On a full disk, half a line would spoil the next one too.
    fn take_back(&mut self, written: u64) -> io::Result<()> {
        let end = self.file.stream_position()?;
        let start = end.saturating_sub(written);
        if self.file.metadata()?.len() == end {
            return self.file.set_len(start);
        }
        // Another run's line has come after it, and JSON may begin with spaces.
        fs::fcntl_setfl(&self.file, OFlags::empty())?;
        let blanked = self.file.write_all_at(&vec![b' '; written as usize], start);
        fs::fcntl_setfl(&self.file, OFlags::APPEND)?;
        blanked
    }

    fn has_strayed(&self) -> bool {
        self.anchor == Anchor::Path
            && (self.folder_path.as_ref()).is_some_and(|path| !file::is_at(&self.folder, path))
    }

    fn is_current(&self) -> io::Result<bool> {
        let (ours, named) = (
            fs::fstat(&self.file)?,
            fs::statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW),
        );
        Ok(named.is_ok_and(|named| (named.st_dev, named.st_ino) == (ours.st_dev, ours.st_ino)))
    }

    fn move_aside(&self) -> io::Result<()> {
        let numbered = |number: u32| {
            let mut name = self.name.clone();
            if number != 0 {
                name.push(format!(".{number}"));
            }
            name
        };
        for number in (0..self.rotation.keep).rev() {
            match fs::renameat(
                &self.folder,
                numbered(number),
                &self.folder,
                numbered(number + 1),
            ) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(error) => return Err(error.into()),
            }
        }
        if self.rotation.keep == 0 {
            self.file.set_len(0)?;
        }
        Ok(())
    }
}

fn append(folder: &File, name: &OsString) -> io::Result<File> {
    // Without NONBLOCK, opening a FIFO that nobody reads would hang.
    let flags = OFlags::WRONLY
        | OFlags::APPEND
        | OFlags::NOFOLLOW
        | OFlags::NOCTTY
        | OFlags::CLOEXEC
        | OFlags::NONBLOCK;
    let file = fs::openat(folder, name, flags | OFlags::CREATE, Mode::from(0o640))?;
    fs::fcntl_setfl(&file, OFlags::APPEND)?;
    Ok(file.into())
}

impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.has_strayed() {
            self.reopen_folder()?;
        }
        if !self.is_current()? {
            self.reopen()?;
        }
        let len = self.file.metadata()?.len();
        if len != 0 && len + line.len() as u64 > self.rotation.max_bytes {
            self.rotate()?;
        }
        match self.file.write(line)? {
            written if written < line.len() && self.file.metadata()?.is_file() => {
                self.take_back(written as u64)?;
                Err(Errno::NOSPC.into())
            }
            written => Ok(written),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotation_keeps_the_newest_whole_lines() {
        let folder = tempfile::tempdir().unwrap();
        let rotation = Rotation {
            max_bytes: 5,
            keep: 2,
        };
        let mut log = LogFile::open(&folder.path().join("log"), rotation, Anchor::Path).unwrap();
        for line in 1..=9 {
            log.write_all(format!("{line}\n").as_bytes()).unwrap();
        }
        let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!(
            ["log.2", "log.1", "log"].map(read),
            ["5\n6\n", "7\n8\n", "9\n"]
        );
        assert_eq!(folder.path().read_dir().unwrap().count(), 3);
    }

    #[test]
    fn half_a_line_is_taken_back_and_no_other_writers_line_with_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let open = || LogFile::open(&path, Rotation::default(), Anchor::Path).unwrap();
        let (mut ours, mut theirs) = (open(), open());
        for between in ["", "[1]\n"] {
            ours.file.write_all(b"[2").unwrap();
            theirs.file.write_all(between.as_bytes()).unwrap();
            ours.take_back(2).unwrap();
        }
        ours.write_all(b"[3]\n").unwrap();
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "  [1]\n[3]\n");
    }

    #[test]
    fn writers_that_share_a_file_rotate_it_once() {
        let folder = tempfile::tempdir().unwrap();
        let open = || {
            LogFile::open(
                &folder.path().join("log"),
                Rotation {
                    max_bytes: 6,
                    keep: 1,
                },
                Anchor::Path,
            )
            .unwrap()
        };
        let mut writers = [open(), open(), open()];
        for line in 0..6 {
            writers[line % 3]
                .write_all(format!("{line}\n").as_bytes())
                .unwrap();
        }
        let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!(["log.1", "log"].map(read), ["0\n1\n2\n", "3\n4\n5\n"]);
    }

    #[test]
    fn a_file_or_folder_that_is_taken_away_is_opened_anew() {
        let top = tempfile::tempdir().unwrap();
        let (folder, path) = (top.path().join("logs"), top.path().join("logs/log"));
        std::fs::create_dir(&folder).unwrap();
        let mut log = LogFile::open(&path, Rotation::default(), Anchor::Path).unwrap();
        let mut write = |line: &str| {
            log.write_all(line.as_bytes())?;
            std::fs::read_to_string(&path)
        };
        assert_eq!(write("1\n").unwrap(), "1\n");
        std::fs::rename(&path, folder.join("old")).unwrap();
        assert_eq!(write("2\n").unwrap(), "2\n");
        std::fs::remove_file(&path).unwrap();
        assert_eq!(write("3\n").unwrap(), "3\n");

        std::fs::remove_dir_all(&folder).unwrap();
        std::os::unix::fs::symlink(top.path(), &folder).unwrap();
        assert!(write("4\n").is_err() && !top.path().join("log").exists());
        std::fs::remove_file(&folder).unwrap();
        std::fs::create_dir(&folder).unwrap();
        assert_eq!(write("5\n").unwrap(), "5\n");
    }

    #[test]
    fn a_log_stays_with_its_anchor_when_its_folder_is_moved() {
        let top = tempfile::tempdir().unwrap();
        let [folder, moved] = ["logs", "moved"].map(|name| top.path().join(name));
        std::fs::create_dir(&folder).unwrap();
        let [mut at_path, mut in_folder] = [Anchor::Path, Anchor::Folder]
            .map(|anchor| LogFile::open(&folder.join("log"), Rotation::default(), anchor).unwrap());
        std::fs::rename(&folder, &moved).unwrap();
        assert!(at_path.write_all(b"nowhere\n").is_err());
        std::fs::create_dir(&folder).unwrap();
        at_path.write_all(b"path\n").unwrap();
        in_folder.write_all(b"folder\n").unwrap();
        let read = |folder: PathBuf| std::fs::read_to_string(folder.join("log")).unwrap();
        assert_eq!([folder, moved].map(read), ["path\n", "folder\n"]);
    }

    #[test]
    fn a_symlink_is_refused_even_when_it_dangles() {
        let folder = tempfile::tempdir().unwrap();
        let (link, target) = (folder.path().join("log"), folder.path().join("target"));
        std::os::unix::fs::symlink(&target, &link).unwrap();
        let refusal = LogFile::open(&link, Rotation::default(), Anchor::Path)
            .err()
            .unwrap();
        assert_eq!(refusal.code, "events.symlink");
        assert!(!target.exists());
    }
}
