//! The folder that holds a guard's lock and its control socket.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::ErrorKind,
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tokio::net::UnixListener;

use crate::{error::Failure, sys::host};

pub const DEFAULT: &str = "/run/readguard";
/// The code for a folder that another guard has claimed.
pub const RUNNING: &str = "guard.running";
const LOCK: &str = "lock";
const SOCKET: &str = "control.sock";

/// A state folder that no other guard is using.
pub struct StateDir {
    folder: File,
    _lock: File,
}

impl StateDir {
    pub fn claim(path: &Path) -> Result<Self> {
        let created = DirBuilder::new().recursive(true).mode(0o755).create(path);
        let opened = created.and_then(|()| File::open(path)).and_then(|folder| {
            warn_if_shared(path, &folder.metadata()?);
            // Private, or any user could hold the lock and keep the guard from starting.
            let lock = File::options()
                .append(true)
                .create(true)
                .mode(0o600)
                .custom_flags(libc::O_NOFOLLOW)
                .open(path.join(LOCK))?;
            Ok((folder, lock))
        });
        let (folder, lock) = opened.map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => host::no_privilege(),
            _ => Failure::new(
                "guard.state-dir",
                format_args!("cannot use {} as the state folder: {error}", path.display()),
                "give `--state-dir` a folder that root owns and only root can write",
            ),
        })?;
        match lock.try_lock() {
            Ok(()) => Ok(Self {
                folder,
                _lock: lock,
            }),
            Err(TryLockError::Error(error)) => Err(error).context("cannot lock the state folder"),
            Err(TryLockError::WouldBlock) => Err(Failure::new(
                RUNNING,
                format_args!("a guard is running on {}", path.display()),
                "stop it first, or use another `--state-dir`",
            )
            .into()),
        }
    }

    /// Opens the control socket to every user. Each request is judged by its caller.
    pub fn listen(&self) -> Result<UnixListener> {
        let socket = socket_in(&self.folder);
        let _ = fs::remove_file(&socket);
        let listener = UnixListener::bind(&socket).context("cannot create the control socket")?;
        fs::set_permissions(&socket, Permissions::from_mode(0o666))?;
        Ok(listener)
    }
}

impl Drop for StateDir {
    fn drop(&mut self) {
        let _ = fs::remove_file(socket_in(&self.folder));
    }
}

pub fn has_been_used(path: &Path) -> bool {
    path.join(LOCK).exists()
}

/// Whoever can write the folder can pause the guard, or stand in for it.
fn warn_if_shared(path: &Path, folder: &fs::Metadata) {
    let is_ours = folder.uid() == 0 || folder.uid() == rustix::process::geteuid().as_raw();
    if !is_ours || folder.mode() & 0o002 != 0 {
        tracing::warn!(
            "another user can write {}, and so pause this guard when it restarts",
            path.display()
        );
    }
}

/// The socket's path, short enough for a socket address however deep the folder lies.
pub fn socket_in(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into()
}
