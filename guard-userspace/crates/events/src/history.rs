//! A user's history: the events of their stand-alone runs that name no `--events` file.

use std::{
    env,
    fs::{DirBuilder, File},
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use guard_linux::{user::SudoUser, user_dirs};

use crate::{
    log_file::{LogFile, Rotation},
    model::Event,
    render,
    writer::EventWriter,
};

const FILE_NAME: &str = "events.jsonl";
/// Far more than rotation lets a file hold. It bounds the memory that one line can take.
const MAX_FILE_BYTES: u64 = 1 << 30;

pub struct History {
    dir: PathBuf,
    /// The user behind sudo, with whose rights it is written.
    user: Option<SudoUser>,
}

impl History {
    /// `None` if the user has no home.
    pub fn of(user: Option<&SudoUser>) -> Option<Self> {
        Some(Self {
            dir: user_dirs::state(user)?,
            user: user.cloned(),
        })
    }

    /// Like [`of`](Self::of), but also `None` if the user wants no history.
    pub fn to_record(user: Option<&SudoUser>) -> Option<Self> {
        Self::of(user).filter(|_| env::var_os("READGUARD_HISTORY").is_none_or(|it| it != "0"))
    }

    /// Oldest first. A link is left out, since root may be reading this for the user behind sudo.
    pub fn files(&self) -> Vec<PathBuf> {
        let rotated = (1..=Rotation::default().keep).rev();
        let names = rotated.map(|number| format!("{FILE_NAME}.{number}"));
        let paths = (names.chain([FILE_NAME.into()])).map(|name| self.dir.join(name));
        paths
            .filter(|path| path.symlink_metadata().is_ok_and(|it| it.is_file()))
            .collect()
    }

    /// Oldest first. A line that is no event is skipped.
    pub fn events(&self) -> io::Result<impl Iterator<Item = Event> + use<>> {
        let files: io::Result<Vec<_>> = self.files().into_iter().map(File::open).collect();
        let lines = |file: File| {
            BufReader::new(file.take(MAX_FILE_BYTES))
                .split(b'\n')
                .map_while(Result::ok)
        };
        Ok(files?
            .into_iter()
            .flat_map(lines)
            .filter_map(|it| serde_json::from_slice(&it).ok()))
    }

    pub fn into_writer(self) -> io::Result<EventWriter> {
        let name = self.dir.join(FILE_NAME).display().to_string();
        EventWriter::open_quietly(&name, self, render::json)
    }

    /// Lines are rare, so the file is opened for each. A run then keeps no home directory busy.
    fn append(&self, line: &[u8]) -> io::Result<usize> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.dir)?;
        LogFile::open_private(&self.dir.join(FILE_NAME))?.write(line)
    }
}

impl Write for History {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        SudoUser::run_as_or_self(self.user.as_ref(), || Ok(self.append(line)))
            .map_err(io::Error::other)?
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
