//! The other end of the control socket.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::{fs::OpenOptionsExt, net::UnixStream},
    },
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};

use super::{
    protocol::{Reply, Request},
    state_dir,
};
use crate::{error::Failure, text};

/// How long a stopped or hung guard is waited for.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Client(BufReader<UnixStream>);

impl Client {
    /// `None` when no guard runs on this state folder.
    pub fn try_connect(state_dir: &Path) -> Result<Option<Self>> {
        let folder = File::options()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open(state_dir);
        let stream = match folder
            .and_then(|folder| UnixStream::connect(state_dir::socket_in(&folder)))
        {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
                ) =>
            {
                return Ok(None);
            }
            stream => stream
                .with_context(|| format!("cannot reach the guard in {}", state_dir.display()))?,
        };
        let server = rustix::net::sockopt::socket_peercred(&stream)?.uid;
        if !server.is_root()
            && server != rustix::process::geteuid()
            && !is_unmapped(server.as_raw())
        {
            return Err(Failure::new(
                "guard.untrusted",
                format_args!(
                    "the socket in {} belongs to user {}, not to root",
                    state_dir.display(),
                    server.as_raw()
                ),
                "give `--state-dir` the folder of the real guard",
            )
            .into());
        }
        Ok(Some(Self::over(stream)?))
    }

    pub fn over(stream: UnixStream) -> io::Result<Self> {
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// A guard that has hung up may have left a reason, so errors show in [`receive`](Self::receive).
    pub fn send(&mut self, request: &Request) {
        let _ = self
            .0
            .get_mut()
            .write_all((text::json(request) + "\n").as_bytes());
    }

    /// The next reply. A refusal is an error.
    pub fn receive(&mut self) -> Result<Reply> {
        let mut line = String::new();
        let lost = |cause: &str| {
            Failure::new(
                "guard.disconnected",
                cause,
                "see its log, and `readguard status`",
            )
        };
        match self.0.read_line(&mut line) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(lost("the guard does not answer").into())
            }
            Ok(0) | Err(_) => Err(lost("the guard has stopped").into()),
            Ok(_) => match serde_json::from_str(&line).context("cannot understand the guard")? {
                Reply::Failed(failure) => Err(failure.into()),
                reply => Ok(reply),
            },
        }
    }

    /// Whether a reply has been read from the socket but not yet received.
    pub fn has_buffered(&self) -> bool {
        !self.0.buffer().is_empty()
    }

    pub fn wait_forever(&self) -> io::Result<()> {
        self.0.get_ref().set_read_timeout(None)
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}

/// In a user namespace, the host's root shows as the overflow user.
fn is_unmapped(uid: u32) -> bool {
    let maps_everyone = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    uid == 65534 && !std::fs::read_to_string("/proc/self/uid_map").is_ok_and(maps_everyone)
}
