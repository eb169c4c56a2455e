//! The folder that holds a guard's lock and its control socket.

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

/// A state folder that no other guard is using.
pub struct StateDir {
    path: PathBuf,
    folder: File,
    lock: File,
    /// The device and inode of the socket that was last made.
    socket: Option<(u64, u64)>,
}

impl StateDir {
    /// Takes the folder for a guard, if nobody else could meddle with it.
    pub fn claim(path: &Path) -> Result<Self> {
        let folder = open_folder(path)?;
        check_private(path, &folder.metadata()?)?;
        let claimed = Self::lock(path, folder)?;
        Ok(claimed
            .ok_or_else(|| running(format_args!("a guard is running on {}", path.display())))?)
    }

    /// Keeps guards off the folder, unless one is running on it.
    pub fn reserve(path: &Path) -> Result<Option<Self>> {
        Self::lock(path, open_folder(path)?)
    }

    fn lock(path: &Path, folder: File) -> Result<Option<Self>> {
        // Private, or any user could hold the lock and keep the guard from starting.
        let lock = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .custom_flags(libc::O_NOFOLLOW)
            .open(within(&folder, LOCK))
            .map_err(|error| unusable(path, &error))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self {
                path: path.to_owned(),
                folder,
                lock,
                socket: None,
            })),
            Err(TryLockError::Error(error)) => {
                Err(error).context("cannot lock the state directory")
            }
            Err(TryLockError::WouldBlock) => Ok(None),
        }
    }

    /// Opens the control socket to every user. Each request is judged by its caller.
    pub fn listen(&mut self) -> Result<UnixListener> {
        self.check_private()?;
        let socket = within(&self.folder, SOCKET);
        let _ = fs::remove_file(&socket);
        let listener = UnixListener::bind(&socket).context("cannot create the control socket")?;
        // Only we can write the folder, so the name is still the socket's.
        fs::set_permissions(&socket, Permissions::from_mode(0o666))?;
        self.socket = file::identity(&socket);
        Ok(listener)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn check_private(&self) -> Result<()> {
        Ok(check_private(&self.path, &self.folder.metadata()?)?)
    }

    /// Puts back whatever has been deleted. Returns the new socket, if it had to make one.
    pub fn mend(&mut self) -> Result<Option<UnixListener>> {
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
        let socket = within(&self.folder, SOCKET);
        if self.socket.is_none() || self.socket == file::identity(&socket) {
            let _ = fs::remove_file(socket);
        }
    }
}

pub fn running(cause: impl std::fmt::Display) -> Failure {
    Failure::new(
        "guard.running",
        cause,
        "stop it first, or use another `--state-dir`; `readguard pause` frees readers meanwhile",
    )
}

pub fn has_been_used(path: &Path) -> bool {
    path.join(LOCK).exists()
}

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    // The short way round needs a /proc that shows this process, which a sandbox may lack.
    match SocketAddr::from_pathname(path.join(SOCKET)) {
        Ok(address) => UnixStream::connect_addr(&address),
        Err(_) => {
            let folder = File::options()
                .read(true)
                .custom_flags(libc::O_PATH)
                .open(path)?;
            UnixStream::connect(within(&folder, SOCKET))
        }
    }
}

fn open_folder(path: &Path) -> Result<File, Failure> {
    let created = DirBuilder::new().recursive(true).mode(0o755).create(path);
    (created.and_then(|()| File::open(path))).map_err(|error| unusable(path, &error))
}

fn unusable(path: &Path, error: &io::Error) -> Failure {
    match error.kind() {
        ErrorKind::PermissionDenied => host::no_privilege(),
        _ => Failure::new(
            "guard.state-dir",
            format_args!(
                "cannot use {} as the state directory: {error}",
                path.display()
            ),
            "give `--state-dir` a directory that root owns and only root can write",
        ),
    }
}

/// Whoever can write the folder can pause the guard, or stand in for it.
fn check_private(path: &Path, folder: &fs::Metadata) -> Result<(), Failure> {
    let others = if folder.gid() == 0 { 0o002 } else { 0o022 };
    if host::is_root_or_self(folder.uid()) && folder.mode() & others == 0 {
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

/// A path that stays in the folder, and is short enough for a socket address however deep that lies.
fn within(folder: &File, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(path: &Path) -> Option<String> {
        Some(Failure::from_error(&StateDir::claim(path).err()?).code)
    }

    #[test]
    fn a_folder_that_others_can_write_is_refused_untouched() {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o1777)).unwrap();
        assert_eq!(code(folder.path()).unwrap(), "guard.state-dir");
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        assert_eq!(code(&folder.path().join("own")), None);
    }

    #[tokio::test]
    async fn whatever_is_deleted_is_put_back() {
        let top = tempfile::tempdir().unwrap();
        let path = top.path().join("deep".repeat(40));
        let mut state = StateDir::claim(&path).unwrap();
        let mut listeners = vec![state.listen().unwrap()];
        assert!(state.mend().unwrap().is_none());
        let faults: [fn(&Path) -> io::Result<()>; 4] = [
            |path| fs::remove_file(path.join(SOCKET)),
            |path| fs::remove_file(path.join(LOCK)),
            |path| fs::remove_dir_all(path),
            |path| fs::rename(path, path.with_file_name("moved")),
        ];
        for fault in faults {
            fault(&path).unwrap();
            listeners.push(state.mend().unwrap().unwrap());
            connect(&path).unwrap();
            assert_eq!(code(&path).unwrap(), "guard.running");
        }
    }
}
