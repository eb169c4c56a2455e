//! The `--events` file. It holds only whole lines, rotates by size, is created again if it is
//! moved or deleted, and is never opened through a symlink.

use std::{
    ffi::{OsStr, OsString},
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

use crate::{render, writer::EventWriter};

const DIR_FLAGS: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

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

/// What the log follows when its directory is moved or unmounted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Anchor {
    /// The path, because a log collector looks there.
    Path,
    /// The directory, because a guarded command may rename the one that it works in.
    Dir,
}

/// Each `write` must be one line.
pub struct LogFile {
    /// Held open, so that a symlink put in its place cannot redirect a rotation.
    dir: File,
    /// Where to open the directory again if it is deleted or moved.
    dir_path: Option<PathBuf>,
    anchor: Anchor,
    name: OsString,
    file: File,
    rotation: Rotation,
    mode: Mode,
}

impl LogFile {
    /// Writes events to the file, as JSON lines.
    pub fn writer(path: &Path, rotation: Rotation, anchor: Anchor) -> anyhow::Result<EventWriter> {
        let file = Self::open(path, rotation, anchor)?;
        let name = path.display().to_string();
        Ok(EventWriter::open(&name, file, render::json)?)
    }

    fn open(path: &Path, rotation: Rotation, anchor: Anchor) -> Result<Self, Failure> {
        let opened = Self::open_with(path, rotation, anchor, Mode::from(0o640));
        opened.map_err(|error| match Errno::from_io_error(&error) {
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

    /// A new file can be read only by its owner.
    pub(crate) fn open_private(path: &Path) -> io::Result<Self> {
        Self::open_with(path, Rotation::default(), Anchor::Dir, Mode::from(0o600))
    }

    fn open_with(path: &Path, rotation: Rotation, anchor: Anchor, mode: Mode) -> io::Result<Self> {
        let name = path.file_name().ok_or(io::ErrorKind::IsADirectory)?;
        let parent = path
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        let dir = fs::open(parent, DIR_FLAGS, Mode::empty())?.into();
        Ok(Self {
            file: append(&dir, name, mode)?,
            dir,
            dir_path: parent.canonicalize().ok(),
            anchor,
            name: name.to_owned(),
            rotation,
            mode,
        })
    }

    /// Several runs may share the file, so only the first to find it full renames it.
    fn rotate(&mut self) -> io::Result<()> {
        self.file.lock()?;
        let moved = self
            .is_current()
            .and_then(|current| if current { self.shift_files() } else { Ok(()) });
        self.file.unlock()?;
        moved?;
        self.reopen()
    }

    fn reopen(&mut self) -> io::Result<()> {
        self.file = match append(&self.dir, &self.name, self.mode) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.reopen_dir()?;
                append(&self.dir, &self.name, self.mode)?
            }
            opened => opened?,
        };
        Ok(())
    }

    fn reopen_dir(&mut self) -> io::Result<()> {
        if let Some(path) = &self.dir_path {
            let direct = ResolveFlags::NO_SYMLINKS;
            self.dir = fs::openat2(fs::CWD, path, DIR_FLAGS, Mode::empty(), direct)?.into();
        }
        Ok(())
    }

    /// A full disk can cut a write short. Left there, the half line would corrupt the next one too.
    fn undo_partial_write(&mut self, written: u64) -> io::Result<()> {
        let end = self.file.stream_position()?;
        let start = end.saturating_sub(written);
        if self.file.metadata()?.len() == end {
            return self.file.set_len(start);
        }
        // Another run's line follows, so overwrite ours with spaces, which JSON ignores.
        fs::fcntl_setfl(&self.file, OFlags::empty())?;
        let blanked = self.file.write_all_at(&vec![b' '; written as usize], start);
        fs::fcntl_setfl(&self.file, OFlags::APPEND)?;
        blanked
    }

    fn dir_has_moved(&self) -> bool {
        self.anchor == Anchor::Path
            && (self.dir_path.as_ref()).is_some_and(|path| !file::is_at(&self.dir, path))
    }

    /// Whether the name still leads to the open file.
    fn is_current(&self) -> io::Result<bool> {
        let ours = fs::fstat(&self.file)?;
        let named = fs::statat(&self.dir, &self.name, AtFlags::SYMLINK_NOFOLLOW);
        Ok(named.is_ok_and(|named| (named.st_dev, named.st_ino) == (ours.st_dev, ours.st_ino)))
    }

    fn shift_files(&self) -> io::Result<()> {
        let numbered = |number: u32| {
            let mut name = self.name.clone();
            if number != 0 {
                name.push(format!(".{number}"));
            }
            name
        };
        for number in (0..self.rotation.keep).rev() {
            let renamed =
                fs::renameat(&self.dir, numbered(number), &self.dir, numbered(number + 1));
            file::ignore_not_found(renamed.map_err(Into::into))?;
        }
        if self.rotation.keep == 0 {
            self.file.set_len(0)?;
        }
        Ok(())
    }
}

fn append(dir: &File, name: &OsStr, mode: Mode) -> io::Result<File> {
    // Without NONBLOCK, opening a FIFO that nobody reads would hang.
    let flags = OFlags::WRONLY
        | OFlags::APPEND
        | OFlags::NOFOLLOW
        | OFlags::NOCTTY
        | OFlags::CLOEXEC
        | OFlags::NONBLOCK;
    let file = fs::openat(dir, name, flags | OFlags::CREATE, mode)?;
    fs::fcntl_setfl(&file, OFlags::APPEND)?;
    Ok(file.into())
}

impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.dir_has_moved() {
            self.reopen_dir()?;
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
                self.undo_partial_write(written as u64)?;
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
        let dir = tempfile::tempdir().unwrap();
        let rotation = Rotation {
            max_bytes: 5,
            keep: 2,
        };
        let mut log = LogFile::open(&dir.path().join("log"), rotation, Anchor::Path).unwrap();
        for line in 1..=9 {
            log.write_all(format!("{line}\n").as_bytes()).unwrap();
        }
        let read = |name| std::fs::read_to_string(dir.path().join(name)).unwrap();
        assert_eq!(
            ["log.2", "log.1", "log"].map(read),
            ["5\n6\n", "7\n8\n", "9\n"]
        );
        assert_eq!(dir.path().read_dir().unwrap().count(), 3);
    }

    #[test]
    fn a_partial_write_is_undone_and_other_writers_lines_stay() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("log");
        let open = || LogFile::open(&path, Rotation::default(), Anchor::Path).unwrap();
        let (mut ours, mut theirs) = (open(), open());
        for between in ["", "[1]\n"] {
            ours.file.write_all(b"[2").unwrap();
            theirs.file.write_all(between.as_bytes()).unwrap();
            ours.undo_partial_write(2).unwrap();
        }
        ours.write_all(b"[3]\n").unwrap();
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "  [1]\n[3]\n");
    }

    #[test]
    fn writers_that_share_a_file_rotate_it_once() {
        let dir = tempfile::tempdir().unwrap();
        let open = || {
            LogFile::open(
                &dir.path().join("log"),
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
        let read = |name| std::fs::read_to_string(dir.path().join(name)).unwrap();
        assert_eq!(["log.1", "log"].map(read), ["0\n1\n2\n", "3\n4\n5\n"]);
    }

    #[test]
    fn a_file_or_dir_that_is_taken_away_is_opened_again() {
        let top = tempfile::tempdir().unwrap();
        let (dir, path) = (top.path().join("logs"), top.path().join("logs/log"));
        std::fs::create_dir(&dir).unwrap();
        let mut log = LogFile::open(&path, Rotation::default(), Anchor::Path).unwrap();
        let mut write = |line: &str| {
            log.write_all(line.as_bytes())?;
            std::fs::read_to_string(&path)
        };
        assert_eq!(write("1\n").unwrap(), "1\n");
        std::fs::rename(&path, dir.join("old")).unwrap();
        assert_eq!(write("2\n").unwrap(), "2\n");
        std::fs::remove_file(&path).unwrap();
        assert_eq!(write("3\n").unwrap(), "3\n");

        std::fs::remove_dir_all(&dir).unwrap();
        std::os::unix::fs::symlink(top.path(), &dir).unwrap();
        assert!(write("4\n").is_err() && !top.path().join("log").exists());
        std::fs::remove_file(&dir).unwrap();
        std::fs::create_dir(&dir).unwrap();
        assert_eq!(write("5\n").unwrap(), "5\n");
    }

    #[test]
    fn a_log_stays_with_its_anchor_when_its_dir_is_moved() {
        let top = tempfile::tempdir().unwrap();
        let [dir, moved] = ["logs", "moved"].map(|name| top.path().join(name));
        std::fs::create_dir(&dir).unwrap();
        let [mut at_path, mut in_dir] = [Anchor::Path, Anchor::Dir]
            .map(|anchor| LogFile::open(&dir.join("log"), Rotation::default(), anchor).unwrap());
        std::fs::rename(&dir, &moved).unwrap();
        assert!(at_path.write_all(b"nowhere\n").is_err());
        std::fs::create_dir(&dir).unwrap();
        at_path.write_all(b"path\n").unwrap();
        in_dir.write_all(b"dir\n").unwrap();
        let read = |dir: PathBuf| std::fs::read_to_string(dir.join("log")).unwrap();
        assert_eq!([dir, moved].map(read), ["path\n", "dir\n"]);
    }

    #[test]
    fn a_symlink_is_refused_even_when_it_dangles() {
        let dir = tempfile::tempdir().unwrap();
        let (link, target) = (dir.path().join("log"), dir.path().join("target"));
        std::os::unix::fs::symlink(&target, &link).unwrap();
        let refusal = LogFile::open(&link, Rotation::default(), Anchor::Path)
            .err()
            .unwrap();
        assert_eq!(refusal.code, "events.symlink");
        assert!(!target.exists());
    }
}
