//! Finds policy files and reads them, bounded in bytes and in time.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use guard_error::Failure;
use guard_linux::file::require_ordinary;
use guard_policy::{
    check_size,
    input_limits::{MAX_FILE_BYTES, MAX_FILES},
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const STDIN: &str = "-";
/// How long the writer of a pipe, such as `<(kubectl get ...)`, may take.
const PIPE_TIMEOUT: Duration = Duration::from_secs(10);

/// The files that `paths` stand for, with those of each directory sorted by name.
pub(crate) fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Failure> {
    let mut files = Vec::new();
    for path in paths {
        if path != Path::new(STDIN) && path.is_dir() {
            let listed = list(path)?;
            if listed.is_empty() {
                let cause = format!("the directory {} holds no policy", path.display());
                let cure = "add a *.yaml, *.yml or *.json file; subdirectories are not searched";
                return Err(Failure::new("policy.empty", cause, cure));
            }
            files.extend(listed);
        } else {
            files.push(path.clone());
        }
        if files.len() > MAX_FILES {
            let cause = format!("there are more than {MAX_FILES} policy files");
            let cure = "name a directory that holds only policies";
            return Err(Failure::new("policy.too-large", cause, cure));
        }
    }
    Ok(files)
}

pub(crate) fn list(dir: &Path) -> Result<Vec<PathBuf>, Failure> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).map_err(|error| unreadable(dir, &error))? {
        let path = entry.map_err(|error| unreadable(dir, &error))?.path();
        if is_policy_name(&path) && !path.is_dir() {
            files.push(path);
        }
        if files.len() > MAX_FILES {
            break;
        }
    }
    files.sort();
    Ok(files)
}

/// Hidden files are skipped: they are editors' scratch files, or internals of a ConfigMap mount.
pub fn is_policy_name(path: &Path) -> bool {
    let is_hidden = path
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let extension = path.extension().unwrap_or_default();
    !is_hidden
        && ["yaml", "yml", "json"]
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
}

/// The file name that messages show.
pub(crate) fn origin(path: &Path) -> String {
    if path == Path::new(STDIN) {
        "<stdin>".to_owned()
    } else {
        path.display().to_string()
    }
}

/// A file's text. `-` is stdin.
pub(crate) fn read(path: &Path) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    let most = MAX_FILE_BYTES as u64 + 1;
    let outcome = if path == Path::new(STDIN) {
        io::stdin().take(most).read_to_end(&mut bytes).map(drop)
    } else {
        open(path).and_then(|file| read_with_timeout(&file, most, &mut bytes))
    };
    outcome.map_err(|error| unreadable(path, &error))?;
    check_size(&origin(path), bytes.len())?;
    decode(bytes).map_err(|line| {
        let cause = format!("{}:{line}: this is not UTF-8 text", origin(path));
        Failure::new("policy.encoding", cause, "save the file as UTF-8")
    })
}

fn open(path: &Path) -> io::Result<File> {
    require_ordinary(path)?;
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)
}

fn read_with_timeout(file: &File, most: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
    let deadline = Instant::now() + PIPE_TIMEOUT;
    let mut bounded = file.take(most);
    loop {
        match bounded.read_to_end(bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            outcome => return outcome.map(drop),
        }
        let left = deadline
            .checked_duration_since(Instant::now())
            .ok_or(io::ErrorKind::TimedOut)?;
        let left = Timespec::try_from(left).map_err(io::Error::other)?;
        match poll(&mut [PollFd::new(file, PollFlags::IN)], Some(&left)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// UTF-8, or the UTF-16 that PowerShell's `>` writes. The error is the number of the bad line.
fn decode(bytes: Vec<u8>) -> Result<String, usize> {
    let line_after = |text: &[u8]| 1 + text.iter().filter(|&&byte| byte == b'\n').count();
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                line_after(&error.as_bytes()[..error.utf8_error().valid_up_to()])
            });
        }
    };
    let mut text = String::new();
    for letter in char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit)) {
        text.push(letter.map_err(|_| line_after(text.as_bytes()))?);
    }
    Ok(text)
}

fn unreadable(path: &Path, error: &io::Error) -> Failure {
    let cause = format!("cannot read {}: {error}", origin(path));
    let cure = "name a policy file, or a directory of them, that you may read";
    Failure::new("policy.unreadable", cause, cure)
}
