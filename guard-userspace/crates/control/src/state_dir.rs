//! The state directory, which holds a guard's lock and its control socket.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, ErrorKind},
    os::{
        fd::AsRawFd,
        unix::{
            fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
            net::{SocketAddr, UnixStream},
        },
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use guard_error::Failure;
use guard_linux::{file, host};
use tokio::net::UnixListener;

pub const DEFAULT: &str = "/run/readguard";
const LOCK: &str = "lock";
const SOCKET: &str = "control.sock";

/// A locked state directory, which no other guard is using.
pub struct StateDir {
    path: PathBuf,
    dir: File,
    lock: File,
    /// The device and inode of the socket that was last made.
    socket: Option<(u64, u64)>,
}

impl StateDir {
    /// Locks the directory for a guard. Fails if a guard is running on it, or another user can
    /// write to it.
    pub fn claim(path: &Path) -> Result<Self> {
        let dir = open_dir(path)?;
        check_private(path, &dir.metadata()?)?;
        let cause = format!("a guard is running on {}", path.display());
        Ok(Self::lock(path, dir)?.ok_or_else(|| already_running(cause))?)
    }

    /// Locks the directory, so that no guard can start on it. `None` if one is running.
    pub fn reserve(path: &Path) -> Result<Option<Self>> {
        Self::lock(path, open_dir(path)?)
    }

    fn lock(path: &Path, dir: File) -> Result<Option<Self>> {
        // The file is private, or any user could hold the lock and keep the guard from starting.
        let lock = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .custom_flags(libc::O_NOFOLLOW)
            .open(short_path(&dir, LOCK))
            .map_err(|error| unusable(path, &error))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self {
                path: path.to_owned(),
                dir,
                lock,
                socket: None,
            })),
            Err(TryLockError::Error(error)) => {
                Err(error).context("cannot lock the state directory")
            }
            Err(TryLockError::WouldBlock) => Ok(None),
        }
    }

    /// Opens the control socket to every user. Each request is checked against its client's uid.
    pub fn listen(&mut self) -> Result<UnixListener> {
        self.check_private()?;
        let socket = short_path(&self.dir, SOCKET);
        let _ = fs::remove_file(&socket);
        let listener = UnixListener::bind(&socket).context("cannot create the control socket")?;
        // Only we can write to the directory, so nobody has replaced the socket with a symlink.
        fs::set_permissions(&socket, Permissions::from_mode(0o666))?;
        self.socket = file::identity(&socket);
        Ok(listener)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn check_private(&self) -> Result<()> {
        Ok(check_private(&self.path, &self.dir.metadata()?)?)
    }

    /// Puts back whatever has been deleted. Returns the new socket, if it had to make one.
    pub fn repair(&mut self) -> Result<Option<UnixListener>> {
        if !file::is_at(&self.lock, &self.path.join(LOCK)) {
            *self = Self::claim(&self.path)?;
        }
        if self.socket.is_some() && self.socket == file::identity(&self.path.join(SOCKET)) {
            return Ok(None);
        }
        self.listen().map(Some)
    }
}

impl Drop for StateDir {
    fn drop(&mut self) {
        let socket = short_path(&self.dir, SOCKET);
        if self.socket.is_none() || self.socket == file::identity(&socket) {
            let _ = fs::remove_file(socket);
        }
    }
}

pub fn already_running(cause: impl std::fmt::Display) -> Failure {
    Failure::new(
        "guard.running",
        cause,
        "stop it first, or use another `--state-dir`; `readguard pause` frees readers meanwhile",
    )
}

pub fn has_been_used(path: &Path) -> bool {
    path.join(LOCK).exists()
}

pub(crate) fn connect(path: &Path) -> io::Result<UnixStream> {
    // `short_path` needs a /proc that shows this process, which a sandbox may lack. So it is used
    // only for a path that is too long.
    match SocketAddr::from_pathname(path.join(SOCKET)) {
        Ok(address) => UnixStream::connect_addr(&address),
        Err(_) => {
            let dir = File::options()
                .read(true)
                .custom_flags(libc::O_PATH)
                .open(path)?;
            UnixStream::connect(short_path(&dir, SOCKET))
        }
    }
}

fn open_dir(path: &Path) -> Result<File, Failure> {
    let created = DirBuilder::new().recursive(true).mode(0o755).create(path);
    (created.and_then(|()| File::open(path))).map_err(|error| unusable(path, &error))
}

fn unusable(path: &Path, error: &io::Error) -> Failure {
    let path = path.display();
    match error.kind() {
        ErrorKind::PermissionDenied => guard_error::host::no_privilege(),
        _ => Failure::new(
            "guard.state-dir",
            format_args!("cannot use {path} as the state directory: {error}"),
            "give `--state-dir` a directory that root owns and only root can write",
        ),
    }
}

/// Whoever can write to the directory can pause the guard, or pose as it.
fn check_private(path: &Path, dir: &fs::Metadata) -> Result<(), Failure> {
    let others = if dir.gid() == 0 { 0o002 } else { 0o022 };
    if host::is_root_or_self(dir.uid()) && dir.mode() & others == 0 {
        return Ok(());
    }
    let path = path.display();
    Err(Failure::new(
        "guard.state-dir",
        format_args!(
            "another user can write {path}, and so could pause the guard or stand in for it"
        ),
        "give `--state-dir` a directory of its own, which root owns and only root can write",
    ))
}

/// A path through the open directory. It survives a rename, and always fits in a socket address.
fn short_path(dir: &File, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", dir.as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(path: &Path) -> Option<String> {
        Some(Failure::from_error(&StateDir::claim(path).err()?).code)
    }

    #[test]
    fn a_directory_that_others_can_write_is_refused_untouched() {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o1777)).unwrap();
        assert_eq!(code(dir.path()).unwrap(), "guard.state-dir");
        assert_eq!(dir.path().read_dir().unwrap().count(), 0);
        assert_eq!(code(&dir.path().join("own")), None);
    }

    #[tokio::test]
    async fn whatever_is_deleted_is_put_back() {
        let top = tempfile::tempdir().unwrap();
        let path = top.path().join("deep".repeat(40));
        let mut state = StateDir::claim(&path).unwrap();
        let mut listeners = vec![state.listen().unwrap()];
        assert!(state.repair().unwrap().is_none());
        let faults: [fn(&Path) -> io::Result<()>; 4] = [
            |path| fs::remove_file(path.join(SOCKET)),
            |path| fs::remove_file(path.join(LOCK)),
            |path| fs::remove_dir_all(path),
            |path| fs::rename(path, path.with_file_name("moved")),
        ];
        for fault in faults {
            fault(&path).unwrap();
            listeners.push(state.repair().unwrap().unwrap());
            connect(&path).unwrap();
            assert_eq!(code(&path).unwrap(), "guard.running");
        }
    }
}
