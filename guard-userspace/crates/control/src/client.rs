//! The other end of the control socket.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use guard_error::Failure;
use guard_linux::{host, tree, wait};
use nix::sys::socket::{getsockopt, sockopt};

use crate::{
    protocol::{Reply, Request, VERSION},
    state_dir,
};

/// How long a hung guard is waited for.
const PATIENCE: Duration = Duration::from_secs(30);
const MOMENT: Duration = Duration::from_millis(200);
const LONG_SILENCE: Duration = Duration::from_secs(5);

const MAX_REPLY_BYTES: u64 = 16 << 20;

pub struct Client {
    stream: BufReader<UnixStream>,
    speaks_version_1: bool,
}

impl Client {
    /// `None` when no guard runs on this state folder.
    pub fn try_connect(state_dir: &Path) -> Result<Option<Self>> {
        let Some(mut client) = Self::ungreeted(state_dir)? else {
            return Ok(None);
        };
        client.send(&Request::Hello { version: VERSION });
        client.await_greeting()?;
        match client.receive_unless_closed()? {
            Some(_) => Ok(Some(client)),
            None => Ok(Self::ungreeted(state_dir)?.map(|client| Self {
                speaks_version_1: true,
                ..client
            })),
        }
    }

    /// Sends a greeting and a request, and waits for no answer.
    pub fn leave_word(state_dir: &Path, request: &Request) -> Option<Self> {
        let mut client = Self::ungreeted(state_dir).ok()??;
        client.send(&Request::Hello { version: VERSION });
        client.send(request);
        Some(client)
    }

    /// Never waits long in silence.
    fn await_greeting(&self) -> Result<()> {
        let answers_within =
            |time| wait::until_readable([Some(self.as_fd())], Some(Instant::now() + time))[0];
        if answers_within(MOMENT) {
            return Ok(());
        }
        let pid = getsockopt(self.stream.get_ref(), sockopt::PeerCredentials)?.pid();
        if tree::living(pid).is_some_and(|it| it.state == 'T') {
            bail!(Failure::new(
                "guard.disconnected",
                format_args!("the guard does not answer: its process, {pid}, is stopped"),
                format_args!("let it go on with `sudo kill -CONT {pid}`"),
            ));
        }
        if !answers_within(LONG_SILENCE) {
            tracing::warn!("the guard has yet to answer; it may be starting");
        }
        Ok(())
    }

    /// Whether a guard is there, be it ever so busy.
    pub fn can_connect(state_dir: &Path) -> Result<bool> {
        Ok(Self::ungreeted(state_dir)?.is_some())
    }

    fn ungreeted(state_dir: &Path) -> Result<Option<Self>> {
        let stream = match state_dir::connect(state_dir) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound
                        | io::ErrorKind::NotADirectory
                        | io::ErrorKind::ConnectionRefused
                ) =>
            {
                return Ok(None);
            }
            stream => stream.with_context(|| {
                format!(
                    "cannot look for a guard in {}, as happens inside a sandbox",
                    state_dir.display()
                )
            })?,
        };
        // rustix refuses the credentials of a guard outside our pid namespace, whose pid shows as 0.
        let server = getsockopt(&stream, sockopt::PeerCredentials)?.uid();
        if !host::is_root_or_self(server) && !is_unmapped(server) {
            return Err(Failure::new(
                "guard.untrusted",
                format_args!(
                    "the socket in {} belongs to user {server}, not to root",
                    state_dir.display()
                ),
                "give `--state-dir` the directory of the real guard",
            )
            .into());
        }
        Ok(Some(Self::over(stream)?))
    }

    pub fn over(stream: UnixStream) -> io::Result<Self> {
        Self::patient_for(stream, PATIENCE)
    }

    pub fn patient_for(stream: UnixStream, patience: Duration) -> io::Result<Self> {
        stream.set_read_timeout(Some(patience))?;
        stream.set_write_timeout(Some(patience))?;
        Ok(Self {
            stream: BufReader::new(stream),
            speaks_version_1: false,
        })
    }

    /// Sends a request that version 1 lacks, and returns the first reply.
    pub fn ask(&mut self, request: &Request) -> Result<Reply> {
        if self.speaks_version_1 {
            bail!(Failure::new(
                "guard.protocol",
                "the running guard is of an older release, which cannot answer that",
                "restart the guard from this `readguard`",
            ));
        }
        self.send(request);
        self.receive()
    }

    /// A guard that has hung up may have left a reason, so errors show in [`receive`](Self::receive).
    pub fn send(&mut self, request: &Request) {
        let _ = self
            .stream
            .get_mut()
            .write_all((guard_text::json(request) + "\n").as_bytes());
    }

    /// The next reply. A refusal is an error.
    pub fn receive(&mut self) -> Result<Reply> {
        Ok(self
            .receive_unless_closed()?
            .ok_or_else(|| disconnected("the guard has stopped"))?)
    }

    fn receive_unless_closed(&mut self) -> Result<Option<Reply>> {
        let mut line = String::new();
        match (&mut self.stream)
            .take(MAX_REPLY_BYTES)
            .read_line(&mut line)
        {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(disconnected("the guard does not answer").into())
            }
            Ok(0) | Err(_) => Ok(None),
            Ok(_) => match serde_json::from_str(&line).context("cannot understand the guard")? {
                Reply::Failed(failure) => Err(failure.into()),
                reply => Ok(Some(reply)),
            },
        }
    }

    /// Whether a reply has been read from the socket but not yet received.
    pub fn has_buffered(&self) -> bool {
        !self.stream.buffer().is_empty()
    }

    pub fn wait_forever(&self) -> io::Result<()> {
        self.stream.get_ref().set_read_timeout(None)
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.get_ref().as_fd()
    }
}

fn disconnected(cause: &str) -> Failure {
    Failure::new(
        "guard.disconnected",
        cause,
        "see its log, and `readguard status`",
    )
}

/// In a user namespace, the host's root shows as the overflow user.
fn is_unmapped(uid: u32) -> bool {
    let maps_everyone = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    uid == 65534 && !std::fs::read_to_string("/proc/self/uid_map").is_ok_and(maps_everyone)
}
